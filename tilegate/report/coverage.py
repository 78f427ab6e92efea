"""What a check did not reach or could not witness, in the words that the renderings share."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilegate.report.model import Coverage, HostOp, Report, Unreached
from tilegate.report.text import counted, some

SHOWN_GAPS = 8
SHOWN_PLACES = 3


@dataclass(frozen=True)
class Gap:
    """One case that no input took, with every place where it was missed."""

    case: str
    kind: str | None  # of op, or None for a dimension or an input
    places: Sequence[str]

    def __str__(self) -> str:
        places = some(self.places, SHOWN_PLACES)
        return f"{self.kind}: {self.case}, at {places}" if self.kind else f"{places}: {self.case}"


def gaps(coverage: Coverage) -> list[Gap]:
    """Group the unreached cases by kind of op. The report lists the interface and the branches first, and so do we."""
    places: defaultdict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for each in coverage.unreached:
        is_of_an_op = bool(each.function or each.origin)
        places[each.case, each.subject.partition("#")[0] if is_of_an_op else None][_place(each)] = None
    return [Gap(case, kind, list(names)) for (case, kind), names in places.items()]


def unlisted(coverage: Coverage) -> int:
    """Count the unreached cases that the report has no room to list."""
    return coverage.cases - coverage.reached - len(coverage.unreached)


def reach(coverage: Coverage) -> str:
    if not coverage.cases:
        return "no cases to reach"
    return f"{coverage.reached:,} of {counted(coverage.cases, 'case')} reached"


def spending(coverage: Coverage) -> str:
    probes = counted(len(coverage.probes), "probe")
    return f"{probes} of a budget of {coverage.budget:,}" if coverage.budget else "no probes"


def unwitnessed(report: Report) -> list[HostOp]:
    """List the hosted ops that no second implementation agreed with. A report with no coverage never asked one."""
    return [op for op in report.placement.host if op.witness is None] if report.coverage else []


def hosted(report: Report) -> list[tuple[HostOp, str]]:
    """List the hosted ops, the unwitnessed first, each with a few words on its witness."""
    if report.coverage is None:
        return [(op, "") for op in report.placement.host]
    ranked = sorted(report.placement.host, key=lambda op: op.witness is not None)
    return [(op, f"{op.witness} agrees" if op.witness else "unwitnessed") for op in ranked]


def gap_lines(coverage: Coverage) -> Iterator[str]:
    found = gaps(coverage)
    yield from map(str, found[:SHOWN_GAPS])
    if found[SHOWN_GAPS:] or unlisted(coverage):
        yield "… and more"


def unshown(report: Report) -> Iterator[str]:
    """Say, a line for each thing, what no input reached and what had no witness."""
    if report.coverage:
        yield from (f"Not reached: {line}" for line in gap_lines(report.coverage))
    if alone := unwitnessed(report):
        yield f"Unwitnessed on the host: {some([op.node for op in alone], SHOWN_PLACES)}"


def _place(unreached: Unreached) -> str:
    if unreached.origin:
        return unreached.origin[0]
    return f"{unreached.subject} in {unreached.function}" if unreached.function else unreached.subject
