"""What is recorded of a result, held to the report and to the compiler's own text."""

import re
from functools import cache
from itertools import combinations

import onnx
import pytest

import tilegate
from tests.support.processes import EXAMPLES
from tests.support.showcase import RACE
from tilegate.driver.capture import buffers, lanes
from tilegate.driver.capture import details as capture
from tilegate.report.details.archive import Details
from tilegate.report.html import single_file as saving
from tilegate.report.html.job import JobPages
from tilegate.report.html.links import ServiceLinks
from tilegate.report.html.passes import Focus, Fold, PassPage, Shown
from tilegate.report.html.single_file import single_file


@cache
def checked(inject=None, seed=0):
    return tilegate.check(EXAMPLES / "attention.onnx", dims={"seq": 200}, inject=inject, seed=seed)


def breaking(inject, rule):
    """At some sites a fault does no harm."""
    results = (checked(inject, seed) for seed in range(20))
    return next(each for each in results if each.report.blame and each.report.blame.rule == rule)


def details_of(result):
    details = Details(capture.capture(result))
    assert details.index.gaps == {}
    return details


def pages_of(result):
    return JobPages(ServiceLinks("/job"), result.report.passes, result.report, details_of(result))


def test_the_text_of_each_pass_is_kept_whole_and_equal_functions_once():
    details = details_of(checked())
    for kept, stage in zip(details.index.stages, checked().record.stages, strict=True):
        assert "\n".join(map(details.text, kept.functions.values())) == stage.snapshot.text()
    numbers = [number for stage in details.index.stages for number in stage.functions.values()]
    assert len({details.text(number) for number in numbers}) == len(set(numbers)) < len(numbers)


def test_the_timeline_adds_up_to_the_report():
    details, [run] = details_of(checked()), checked().report.runs
    timeline = details.index.timeline
    assert [each.cycles for each in timeline.kernels] == sorted((each.cycles for each in run.kernels), reverse=True)
    whole = details.schedule(timeline.whole)
    assert timeline.cycles == run.cycles == pytest.approx(whole.end, abs=1)
    stalls = (each for each in whole.slices if whole.tasks[each.task].kind == "stall")
    stalled = sum((each.end - each.start) * len(whole.lanes[each.lane][0]) for each in stalls)
    assert stalled == pytest.approx(sum(run.stall_cycles.values()), rel=1e-3)
    cores = checked().record.request.config.target.cores
    for pipe, columns in timeline.load.items():
        mean = sum(busy for busy, _ in columns) / len(columns)
        assert mean == pytest.approx(run.busy_cycles[pipe] / run.cycles / cores, abs=1e-3)


def clashes(details):
    maps = (details.memory(number) for number in range(len(details.index.footprints)))
    pairs = (pair for each in maps for blocks in each.tiers.values() for pair in combinations(blocks, 2))
    return [(a, b) for a, b in pairs if a.start < b.end and b.start < a.end and a.born < b.dies and b.born < a.dies]


def test_buffers_overlap_on_the_map_only_where_a_finding_says_so():
    details, [run] = details_of(checked()), checked().report.runs
    assert clashes(details) == [] and details.index.footprints[0].peaks["DDR"] == run.arena_bytes
    assert max(each.peaks.get("UB", 0) for each in details.index.footprints) >= run.peak_bytes["UB"] > 0
    broken = details_of(breaking("live-buffers-overlap@allocate", "live-tiles-apart"))
    assert any(a.blamed and b.blamed for a, b in clashes(broken))


@pytest.mark.parametrize("limit", [lanes.MAX_SLICES, 12])
@pytest.mark.parametrize(("inject", "rule"), [(RACE, "pipe-race"), ("barrier-dropped@insert-sync", "core-race")])
def test_a_race_joins_its_two_instructions_even_in_a_schedule_that_is_cut(inject, rule, limit, monkeypatch):
    monkeypatch.setattr(lanes, "MAX_SLICES", limit)
    job = pages_of(breaking(inject, rule))
    schedule = job.details.schedule(job.timeline.race)
    for side, access in zip(
        (schedule.races[0].second, schedule.races[0].first), job.fault.finding.accesses, strict=True
    ):
        assert schedule.tasks[side.task][2:] == (access.function, access.op)
        assert schedule.lanes[side.lane] == ([access.core], access.pipe)
        assert schedule.start <= side.start < side.end <= schedule.end + 0.1
    assert len(schedule.slices) <= limit and bool(schedule.left_out) == (limit == 12)


def test_a_part_that_cannot_be_recorded_costs_only_itself(monkeypatch):
    monkeypatch.setattr(buffers, "lifetimes", lambda *_: 1 / 0)
    monkeypatch.setattr(capture, "MAX_CHARACTERS", 100)
    content = capture.capture(checked())
    index, page = Details(content).index, single_file("m", checked().report, content).decode()
    assert len(index.stages) == 1 and index.timeline is not None
    assert "ZeroDivisionError" in page and "only the first 100 characters" in page


def test_a_file_holds_the_costliest_kernels_map_though_another_is_fuller(monkeypatch):
    monkeypatch.setattr(saving, "MAX_FIGURES", 1)
    result = tilegate.check(EXAMPLES / "mlp.onnx")
    job = pages_of(result)
    fullest, costliest = job.footprints[job.maps[0]].function, job.timeline.kernels[0].name
    page = single_file("m", result.report, capture.capture(result)).decode()
    assert re.findall(r"On one core, in <code>@(\w+)", page) == [fullest, costliest]


def test_a_page_with_no_room_still_shows_the_fault_and_leads_to_the_rest():
    job = pages_of(breaking(RACE, "pipe-race"))
    page = PassPage(job, job.fault.position, budget=1)
    [function] = page.shown
    assert [part.notes[0].finding for part in function.parts if isinstance(part, Shown) and part.notes] == [
        job.fault.finding
    ]
    assert page.changed_left_out > 0 and any(isinstance(part, Fold) and not part.unchanged for part in function.parts)
    lines, start = [], 0
    while start is not None:
        parts = PassPage(job, job.fault.position, Focus(function.name, start), budget=3000).shown[0].parts
        lines += [part.row.line.code for part in parts if isinstance(part, Shown) and part.row.kind != "removed"]
        start = parts[-1].start if isinstance(parts[-1], Fold) else None
    text = job.details.text(job.details.index.stages[-1].functions[function.name])
    assert lines == [line.partition("  #")[0] for line in text.splitlines()]


def test_an_onnx_trace_has_its_finding_on_the_nodes_line(tmp_path):
    model = onnx.load(EXAMPLES / "mlp.onnx")
    onnx.save(model, tmp_path / "0-input.onnx")
    model.graph.node[1].op_type = "Sigmoid"
    onnx.save(model, tmp_path / "1-rewrite.onnx")
    [function] = PassPage(pages_of(tilegate.trace(tmp_path)), 1).shown
    [marked] = [part for part in function.parts if isinstance(part, Shown) and part.notes and part.row.kind == "added"]
    assert "<mark><b>Sigmoid</b>" in marked.html and (function.added, function.removed) == (1, 1)
    assert [node.label for node in marked.notes[0].drawing.nodes][-3:] == ["Gemm#0", "Sigmoid#1", "Gemm#2"]
