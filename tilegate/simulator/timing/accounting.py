"""Adds up a run: its cycles, its traffic and its use of each tier."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilegate.ir import Function, Module, Op
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import Bindings, evaluate
from tilegate.ops.attributes import Const
from tilegate.ops.layout import dense_bytes, tensor_bytes, tile_bytes
from tilegate.pipeline import Context
from tilegate.pipeline.analyses import analysis
from tilegate.report.model import KernelRun, Run
from tilegate.simulator.functional.memory import arena_bytes
from tilegate.simulator.stream.arena import Arena
from tilegate.simulator.stream.phases import Call, phases
from tilegate.simulator.stream.unrolling import Launch, UnrolledKernel
from tilegate.simulator.timing.cycles import CallTime, time_phase
from tilegate.simulator.timing.lower_bound import graph_bound, program_bound
from tilegate.targets import Target

__all__ = ["Launch", "account"]


@dataclass
class Tally:
    """What one call does, over all its cores."""

    instructions: int = 0  # flags and fences included
    flags: int = 0
    ddr_bytes: int = 0
    macs: Counter[tuple[str, str]] = field(default_factory=Counter)  # by unit and types
    moved: Counter[str] = field(default_factory=Counter)  # by path
    latency: Counter[str] = field(default_factory=Counter)  # cycles by pipe
    work: Counter[str] = field(default_factory=Counter)  # cycles by pipe, were DDR not shared
    peak: Counter[str] = field(default_factory=Counter)  # by tier, on one core


@analysis("tally")
def tally(kernel: Function, unrolled: UnrolledKernel, context: Context) -> Tally:
    """Add up what one call does."""
    total = Tally()
    for stream in unrolled.distinct:
        for instruction, times in stream.counts.items():
            count, cost, span = times * len(stream.cores), instruction.cost, instruction.write
            if instruction.kind not in ("buffer", "carry"):
                total.instructions += count
            if instruction.kind == "set":
                total.flags += count
            if instruction.kind == "work":
                if cost.macs:
                    factors = dict.fromkeys(kernel.types[name].dtype for name in instruction.op.operands[:2])
                    total.macs[str(cost.unit), "*".join(sorted(factors))] += count * cost.macs
                if cost.ddr_rate:
                    total.ddr_bytes += count * cost.moved
                total.latency[stream.pipes[instruction.pipe]] += count * cost.latency
                total.work[stream.pipes[instruction.pipe]] += count * cost.cycles
            if cost.path:
                total.moved[cost.path] += count * cost.moved
            if span:
                end = span.start + tile_bytes(kernel.types[span.tile], context.target.row_alignment(span.tier))
                total.peak[span.tier] = max(total.peak[span.tier], end)
    return total


@dataclass
class _Timed:
    """One call, with what it did and how long it took."""

    call: Call
    tally: Tally
    time: CallTime
    cycles: int  # by how much it put off the end of its phase, so that the calls add up to the run


def account(module: Module, launches: Sequence[Launch], sizes: Bindings, context: Context, graph: Module | None) -> Run:
    """Add up one run. `graph` is the module before fusion. Without it, the lower bound comes from the program alone."""
    target, timed = context.target, _timed(module, launches, context)
    by_kernel: defaultdict[str, list[_Timed]] = defaultdict(list)
    for each in timed:
        by_kernel[each.call.unrolled.kernel.name].append(each)
    kernels = [_kernel_run(name, calls, target) for name, calls in by_kernel.items()]
    ends = _ends_of_tensors(module, sizes, target)
    arena = ends.pop(target.off_chip)
    peak = {tier: max((each.tally.peak[tier] for each in timed), default=0) for tier in target.tiers}
    scratch = max((each.tally.peak[target.off_chip] * len(each.call.unrolled.streams) for each in timed), default=0)
    # The program's own bound is the lower only where passes saved work, by folding constants or merging equal ops.
    bounds = [program_bound(module, [each.call for each in timed], sizes, target)]
    if graph:
        bounds.append(graph_bound(graph, sizes, target))
    return Run(
        cycles=sum(kernel.cycles for kernel in kernels),
        lower_bound_cycles=min(each.multiplies_and_data for each in bounds),
        work_bound_cycles=min(each.all_work for each in bounds),
        instructions=sum(each.tally.instructions for each in timed),
        macs=sum(each.tally.macs.total() for each in timed),
        macs_by_unit=_macs_by_unit(timed),
        flags=sum(each.tally.flags for each in timed),
        barriers=sum(op.kind == "barrier" for op, _ in launches),
        peak_bytes=peak | ends | {target.off_chip: _given_bytes(module.main, sizes) + arena + scratch},
        moved_bytes=_sum([each.tally.moved for each in timed]),
        arena_bytes=arena,
        live_bytes=Arena(module, launches).peak_live_bytes(target.off_chip),
        busy_cycles=_sum([kernel.busy_cycles for kernel in kernels]),
        stall_cycles=_sum([kernel.stall_cycles for kernel in kernels]),
        kernels=kernels,
    )


def _ends_of_tensors(module: Module, sizes: Bindings, target: Target) -> dict[str, int]:
    """Count the bytes of each shared tier that the tensors between kernels reach."""
    return {tier: max(0, arena_bytes(module, sizes, tier) - base) for tier, base in target.bases.items()}


def _macs_by_unit(timed: list[_Timed]) -> dict[str, dict[str, int]]:
    by_unit: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for (unit, dtypes), count in sorted(sum((each.tally.macs for each in timed), Counter()).items()):
        by_unit[unit][dtypes] = count
    return dict(by_unit)


def _timed(module: Module, launches: Sequence[Launch], context: Context) -> list[_Timed]:
    timed = []
    for calls in phases(module, launches, context):
        end = 0
        for call, time in zip(calls, time_phase([call.unrolled for call in calls], context), strict=True):
            cycles = max(0, time.last_cycle - end)
            timed.append(
                _Timed(call, context.analyse(tally, call.unrolled.kernel, call.unrolled, context), time, cycles)
            )
            end += cycles
    return timed


def _kernel_run(name: str, calls: list[_Timed], target: Target) -> KernelRun:
    busy = _sum([each.time.busy for each in calls])
    return KernelRun(
        name=name,
        calls=len(calls),
        cycles=sum(each.cycles for each in calls),
        bound=_bound(calls, busy, target),
        busy_cycles=busy,
        stall_cycles=_sum([each.time.stalled for each in calls]),
        origin=_nodes(calls[0].call.op),
    )


def _bound(calls: list[_Timed], busy: dict[str, int], target: Target) -> str:
    """Name what limits a kernel.

    It is the busiest pipe, unless its time is mostly latency, or DDR alone would take longer than its work.
    """
    pipe = max(busy, key=busy.__getitem__, default="")
    if 2 * sum(each.tally.latency[pipe] for each in calls) >= busy.get(pipe, 0):
        return "latency"
    work = sum(each.tally.work[pipe] / max(1, len(each.call.unrolled.streams)) for each in calls)
    traffic = sum(each.tally.ddr_bytes for each in calls) / target.ddr_bytes_per_cycle
    return target.off_chip if traffic > work else pipe


def _given_bytes(main: Function, sizes: Bindings) -> int:
    """Count the bytes of the inputs and the weights. Equal weights are held once."""
    weights = {Const(op).value for op in main.ops if op.kind == "const"}
    held = sum(dense_bytes(weight.dtype, weight.array.shape) for weight in weights if weight.dtype in DTYPES)
    return held + sum(evaluate(tensor_bytes(param.type), sizes) for param in main.body.params)


def _sum(counts: Sequence[Mapping[str, float]]) -> dict[str, int]:
    keys = sorted({key for each in counts for key in each})
    return {key: round(math.fsum(each.get(key, 0) for each in counts)) for key in keys}


def _nodes(call: Op) -> list[str]:
    return [name for name in call.origin if isinstance(name, str)]
