"""A model over commits."""

from fastapi import Response

from tilegate.report.html import filters
from tilegate.report.html.drawing.trend import Series, series
from tilegate.store.history.models import Measures, Unknown
from tilegate.store.history.questions import ModelFilter

from .page_helpers import Choice, Visitor, page_router

router = page_router()

MAX_MODELS = 400
MAX_PASSES = 40
COMMITS = 50


@router.get("/trends")
def models_page(visit: Visitor, project: Choice = None, find: Choice = None) -> Response:
    models = visit.queries.models(visit.scope(project), find, MAX_MODELS + 1)
    projects = visit.queries.projects(visit.who.projects)
    shown = {"models": models[:MAX_MODELS], "more": len(models) > MAX_MODELS}
    return visit.page("models", project=project, projects=projects, find=find, **shown)


@router.get("/trend")
def trend_page(
    visit: Visitor,
    project: Choice = None,
    name: Choice = None,
    target: Choice = None,
    branch: Choice = None,
    like: Choice = None,
) -> Response:
    if not (project and name):
        return models_page(visit, project)
    visit.who.require(project)
    wanted = ModelFilter(project=project, name=name, target=target, branch=branch)
    targets, branches = visit.queries.places(project, name)
    pickers = {"wanted": wanted, "like": like, "targets": targets, "branches": branches}
    try:
        points = visit.store.history.trend(wanted, COMMITS, like).points
    except Unknown:
        if not targets:
            raise
        return visit.page("trend", points=[], **pickers)  # the pickers can name a pair that never ran
    # A job that failed stopped part of the way, so its figures would only look like an improvement.
    measures = [point.measures if point.verdict == "passed" else None for point in points]
    return visit.page(
        "trend",
        points=points,
        onset=visit.store.history.first_bad_commit(wanted),
        charts=_charts(measures),
        passes=_passes(measures),
        injected=visit.queries.injected(point.job_id for point in points if point.verdict == "failed"),
        **pickers,
    )


def _charts(measures: list[Measures | None]) -> list[Series]:
    """Chart what a job's page shows: the first input set's cycles and traffic, and the peaks of all the sets."""
    firsts = [each.input_sets[0] if each and each.input_sets else None for each in measures]
    several = any(each and each.input_sets[1:] for each in measures)
    first, every = (", first input set", ", all input sets") if several else ("", "")
    cycles = [each.cycles if each else None for each in firsts]
    traffic = [each.ddr_bytes if each else None for each in firsts]
    charts = [
        series(f"Estimated cycles{first}", cycles, filters.compact),
        series(f"DDR traffic{first}", traffic, filters.size, binary=True),
        series("Largest numeric error", [each.max_abs_error if each else None for each in measures], filters.error),
    ]
    for tier in dict.fromkeys(tier for each in measures if each for tier, peak in each.peak_bytes.items() if peak):
        peaks = [each.peak_bytes.get(tier) if each else None for each in measures]
        charts.append(series(f"Peak of {tier}{every}", peaks, filters.size, binary=True))
    return [chart for chart in charts if chart.points]


def _passes(measures: list[Measures | None]) -> list[Series]:
    names = dict.fromkeys(name for each in reversed(measures) if each for name in each.pass_seconds)
    times = [
        series(name, [each.pass_seconds.get(name) if each else None for each in measures], filters.duration)
        for name in names
    ]
    return sorted(times, key=lambda each: -each.points[-1].value)[:MAX_PASSES]
