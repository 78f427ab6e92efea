"""Which cases of a graph the input sets have taken: each side of each choice, ties, the ends of tables, and sizes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilegate.checks.numerics.dataflow import Dataflow
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.numerics.steps import Step
from tilegate.checks.snapshot import Snapshot
from tilegate.ir import Op
from tilegate.ops.attributes import Indexed
from tilegate.report.model import Coverage, Unreached

MAX_LISTED = 200

BELOW, ABOVE, TIE = "the first operand is less", "the first operand is greater", "a tie"
TRUE, FALSE = "the condition is true", "the condition is false"

Test = Callable[..., Any]  # from a step and its operands' values to where the case is taken

_SIDES: dict[str, Test] = {BELOW: lambda _, a, b: a < b, ABOVE: lambda _, a, b: a > b}
_ORDER: dict[str, Test] = {**_SIDES, TIE: lambda _, a, b: a == b}
_CONDITION: dict[str, Test] = {TRUE: lambda _, holds, *rest: holds, FALSE: lambda _, holds, *rest: ~holds}


def _index_is(row: int) -> Test:
    def test(step: Step, table: Any, indices: Any) -> Any:
        rows = max(1, table.shape[Indexed(step.op).axis])
        return indices.astype(np.int64) % rows == row % rows

    return test


CASES: dict[str, dict[str, Test]] = {
    **dict.fromkeys(("min", "max"), _SIDES),  # at a tie, both sides give the same
    **dict.fromkeys(("lt", "le", "eq"), _ORDER),
    **dict.fromkeys(("select", "if"), _CONDITION),
    "round": {
        "it rounds down": lambda _, x: np.rint(x) < x,
        "it rounds up": lambda _, x: np.rint(x) > x,
        TIE: lambda _, x: np.abs(x - np.floor(x)) == 0.5,
    },
    "gather": {"the first row": _index_is(0), "the last row": _index_is(-1)},
}


@dataclass
class Site:
    """An op that has cases, with one step of it to steer by."""

    step: Step
    flow: Dataflow
    takers: dict[str, set[InputSet]]  # by case

    @property
    def unreached(self) -> list[str]:
        return [case for case, takers in self.takers.items() if not takers]


@dataclass
class CoverageMap:
    snapshot: Snapshot
    sites: dict[Hashable, Site] = field(default_factory=dict)
    input_sets: dict[InputSet, Mapping[str, str]] = field(default_factory=dict)  # with their pinned inputs' digests

    def add(self, input_set: InputSet, flow: Dataflow | None) -> None:
        """Note the cases that a run takes."""
        self.input_sets[input_set] = flow.runner.module.pinned if flow else {}
        for key, step in _sites(flow) if flow else ():
            assert flow is not None
            site = self.sites.setdefault(key, Site(step, flow, {case: set() for case in CASES[step.op.kind]}))
            for case in _taken(step, site.takers):
                site.takers[case].add(input_set)

    def is_new(self, flow: Dataflow | None) -> bool:
        """Tell whether a run takes a case that none has taken."""
        sites = _sites(flow) if flow else ()
        return any(key not in self.sites or _taken(step, self.sites[key].unreached) for key, step in sites)

    def discard(self, input_set: InputSet) -> None:
        """Forget a set on which some pass could not be compared."""
        self.input_sets.pop(input_set, None)
        for takers in (takers for site in self.sites.values() for takers in site.takers.values()):
            takers.discard(input_set)

    def lacks_a_branch(self) -> bool:
        return any(site.unreached and site.step.op.kind == "if" for site in self.sites.values())

    def report(self, budget: int) -> Coverage:
        probes = [each.probe for each in self.input_sets if each.probe]
        cases = sum(len(CASES[site.step.op.kind]) for site in self.sites.values())
        unreached = []
        for site in sorted(self.sites.values(), key=lambda site: site.step.op.kind != "if"):
            place = self.snapshot.locate(site.step.function, site.step.op, site.step.origin)
            where = {"subject": place.op or site.step.op.kind, "function": place.function, "origin": list(place.origin)}
            unreached += [Unreached.model_validate({**where, "case": case}) for case in site.unreached]
        of_interface = list(self._cases_of_the_interface())
        cases += len(of_interface)
        unreached[:0] = [Unreached(subject=subject, case=case) for subject, case, taken in of_interface if not taken]
        reached = cases - len(unreached)
        return Coverage(probes=probes, budget=budget, cases=cases, reached=reached, unreached=unreached[:MAX_LISTED])

    def _cases_of_the_interface(self) -> Iterator[tuple[str, str, bool]]:
        signature = self.snapshot.signature
        all_sizes = [signature.sizes(each.taken_by(self.snapshot)) for each in self.input_sets]
        for dim in signature.dims:
            if seen := {sizes[dim.name] for sizes in all_sizes if dim.name in sizes}:
                yield dim.label, "a second size", len(seen) > 1
        for name in dict.fromkeys(name for digests in self.input_sets.values() for name in digests):
            values = {digests[name] for digests in self.input_sets.values() if name in digests}
            yield name, "a second value, for which the graph would be compiled anew", len(values) > 1
        for name in self.snapshot.defaults():
            yield name, "a value other than its default", any(name in each.inputs for each in self.input_sets)


def _taken(step: Step, cases: Iterable[str]) -> list[str]:
    operands = [operand.value for operand in step.operands]
    with np.errstate(all="ignore"):
        return [case for case in cases if np.any(CASES[step.op.kind][case](step, *operands))]


def _sites(flow: Dataflow) -> Iterator[tuple[Hashable, Step]]:
    """Yield each step whose case the inputs decide, under a key that other imports of the graph give it too."""
    ordinals: defaultdict[Hashable, dict[Op, int]] = defaultdict(dict)
    for step in (results[0].made_by for results in flow.table.values()):
        if step.op.kind in CASES and step.kernel is None and _has_open_cases(step):
            node = step.origin or step.function.label(step.op), step.op.kind
            yield (node, ordinals[node].setdefault(step.op, len(ordinals[node]))), step


def _has_open_cases(step: Step) -> bool:
    if step.op.kind == "if":
        return True
    deciding = {"select": step.operands[:1], "gather": step.operands[1:]}.get(step.op.kind, step.operands)
    is_comparable = all(operand.value.dtype != bool or step.op.kind == "select" for operand in deciding)
    return is_comparable and any(operand.from_inputs for operand in deciding) and len(set(deciding)) == len(deciding)
