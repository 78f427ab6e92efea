"""Runs the sanitizers that need only one kernel and its sizes, once for all the calls that share them."""

from dataclasses import dataclass, field

from tilegate.checks.sanitizers.conflicts import report_core_race, survey_output
from tilegate.checks.sanitizers.defects import Defects, Location
from tilegate.checks.sanitizers.flags import check_flags, tried_waits, useful_waits
from tilegate.checks.sanitizers.footprints import AccessedTensor
from tilegate.checks.sanitizers.races import Dependence, check_races, dependences, report_race
from tilegate.checks.sanitizers.shadow import check_alignment, check_contents
from tilegate.ir import Function, Op
from tilegate.ops import Trait, has
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.stream.happens_before import Order, happens_before
from tilegate.simulator.stream.unrolling import Stream, UnrolledKernel


@dataclass
class Inspection:
    """The hazards of one unrolled kernel, and what it shows about its waits."""

    defects: Defects = field(default_factory=Defects)
    tried: dict[Op, Location] = field(default_factory=dict)  # the waits that had their chance to order something
    useful: set[Op] = field(default_factory=set)  # and those that did


@analysis("memory-safety")
def memory_safety(
    kernel: Function, unrolled: UnrolledKernel, context: Context
) -> tuple[Defects, list[tuple[AccessedTensor, int, int]]]:
    """Find the defects that no flag could mend, and the accesses to each output that have to be ordered."""
    defects, conflicts = Defects(), []
    for stream in unrolled.distinct:
        check_alignment(stream, context.target, defects)
        check_contents(stream, defects)
    for name, store in {op.result.name: op for op in kernel.ops if has(op, Trait.STORES)}.items():
        tensor = AccessedTensor(unrolled, name)
        conflicts += [(tensor, *pair) for pair in survey_output(tensor, store, defects)]
    return defects, conflicts


@analysis("hazards")
def hazards(kernel: Function, unrolled: UnrolledKernel, context: Context) -> Inspection:
    """Find a kernel's races and its misused flags."""
    found = Inspection()
    orders = {stream: context.analyse(happens_before, kernel, stream) for stream in unrolled.distinct}
    needed: dict[Stream, list[Dependence]] = {}
    for stream, order in orders.items():
        check_flags(order, context.target, found.defects)
        if not order.stuck:
            needed[stream] = dependences(stream)
            check_races(order, needed[stream], found.defects)
    for tensor, earlier, later in context.analyse(memory_safety, kernel, unrolled, context)[1]:
        (first, _), (second, _) = tensor.accesses[earlier], tensor.accesses[later]
        stream = unrolled.streams[first.core]
        if first.core == second.core and stream in needed:
            needed[stream].append((first.position, second.position))
        _check_conflict(tensor, earlier, later, orders[stream], found.defects)
    if not found.defects.found:  # while one flag is missing, its partners may look idle
        found.tried = {op: location for order in orders.values() for op, location in tried_waits(kernel, order).items()}
        for stream, order in orders.items():
            if doubted := found.tried.keys() - found.useful:
                found.useful |= useful_waits(order, needed[stream], doubted)
    return found


def _check_conflict(tensor: AccessedTensor, earlier: int, later: int, order: Order, defects: Defects) -> None:
    (first, _), (second, footprint) = tensor.accesses[earlier], tensor.accesses[later]
    if first.core == second.core and (order.stuck or order.before(first.position, second.position)):
        return
    report = report_race if first.core == second.core else report_core_race
    report(
        tensor.location(earlier),
        first.writes,
        tensor.location(later),
        second.writes,
        tensor.describe(footprint),
        defects,
    )
