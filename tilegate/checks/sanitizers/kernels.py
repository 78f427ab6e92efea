"""Runs the sanitizers that need only one kernel and its sizes, once for all the calls that share them."""

from dataclasses import dataclass, field

from tilegate.checks.sanitizers.conflicts import report_core_race, survey_output
from tilegate.checks.sanitizers.flags import check_flags, tried_waits, useful_waits
from tilegate.checks.sanitizers.footprints import Tensor
from tilegate.checks.sanitizers.races import Dependence, check_races, dependences, report_race
from tilegate.checks.sanitizers.shadow import check_alignment, check_contents
from tilegate.checks.sanitizers.violations import Faults, Site
from tilegate.ir import Function, Op
from tilegate.ops import Trait, has
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.simulator.stream.happens_before import Order, happens_before
from tilegate.simulator.stream.unrolling import Stream, Trace


@dataclass
class Inspection:
    faults: Faults = field(default_factory=Faults)
    tried: dict[Op, Site] = field(default_factory=dict)  # the waits that had their chance to order something
    useful: set[Op] = field(default_factory=set)  # and those that did


@analysis("memory-safety")
def memory_safety(kernel: Function, trace: Trace, context: Context) -> tuple[Faults, list[tuple[Tensor, int, int]]]:
    """The faults that no flag could mend, and the touches of each output that have to be ordered."""
    faults, conflicts = Faults(), []
    for stream in trace.distinct:
        check_alignment(stream, context.target, faults)
        check_contents(stream, faults)
    for name, store in {op.result.name: op for op in kernel.ops if has(op, Trait.STORES)}.items():
        tensor = Tensor(trace, name)
        conflicts += [(tensor, *pair) for pair in survey_output(tensor, store, faults)]
    return faults, conflicts


@analysis("hazards")
def hazards(kernel: Function, trace: Trace, context: Context) -> Inspection:
    found = Inspection()
    orders = {stream: context.analyse(happens_before, kernel, stream) for stream in trace.distinct}
    needed: dict[Stream, list[Dependence]] = {}
    for stream, order in orders.items():
        check_flags(order, context.target, found.faults)
        if not order.stuck:
            needed[stream] = dependences(stream)
            check_races(order, needed[stream], found.faults)
    for tensor, earlier, later in context.analyse(memory_safety, kernel, trace, context)[1]:
        (first, _), (second, _) = tensor.touches[earlier], tensor.touches[later]
        stream = trace.streams[first.core]
        if first.core == second.core and stream in needed:
            needed[stream].append((first.position, second.position))
        _check_conflict(tensor, earlier, later, orders[stream], found.faults)
    if not found.faults.found:  # while one flag is missing, its partners may look idle
        found.tried = {op: site for order in orders.values() for op, site in tried_waits(kernel, order).items()}
        for stream, order in orders.items():
            if doubted := found.tried.keys() - found.useful:
                found.useful |= useful_waits(order, needed[stream], doubted)
    return found


def _check_conflict(tensor: Tensor, earlier: int, later: int, order: Order, faults: Faults) -> None:
    (first, _), (second, footprint) = tensor.touches[earlier], tensor.touches[later]
    if first.core == second.core and (order.stuck or order.before(first.position, second.position)):
        return
    report = report_race if first.core == second.core else report_core_race
    report(tensor.site(earlier), first.writes, tensor.site(later), second.writes, tensor.describe(footprint), faults)
