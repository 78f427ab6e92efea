"""Runs every sanitizer over one run of a machine program."""

from collections.abc import Sequence

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.arena import check_arena, check_barriers
from tilegate.checks.sanitizers.conflicts import CORE_RACE
from tilegate.checks.sanitizers.defects import Defects, Location
from tilegate.checks.sanitizers.flags import report_spare_waits
from tilegate.checks.sanitizers.in_place import in_place_defects
from tilegate.checks.sanitizers.inter_kernel import check_inter_kernel_races
from tilegate.checks.sanitizers.kernels import hazards, memory_safety
from tilegate.ir import Function, Module, Op
from tilegate.ops.layout import overwritten_operand
from tilegate.pipeline import Context
from tilegate.report.model import Finding
from tilegate.simulator.stream.arena import Arena
from tilegate.simulator.stream.phases import Call, phases
from tilegate.simulator.stream.unrolling import Launch, UnrolledKernel

CANNOT_BE_UNROLLED = reported(
    "kernel-cannot-be-unrolled",
    "SYNC_UNTRACED",
    """A kernel's trips, addresses or flag ids cannot be worked out at this run's sizes, so the sanitizers cannot judge
    it. Use only the module's sizes and the variables and counters of loops that have begun.""",
)


def sanitize(module: Module, launches: Sequence[Launch], context: Context) -> list[Finding]:
    """Find a run's memory errors, once the module is allocated, and its hazards too, once it is synchronized."""
    if not module.has("allocated"):
        return []
    between_barriers = list(phases(module, launches, context))
    distinct = _distinct_calls(between_barriers)
    problems = {call.unrolled.kernel: call.unrolled.problem for call in distinct if call.unrolled.problem}
    findings = [
        CANNOT_BE_UNROLLED.at(module, kernel, None, f"cannot be unrolled: {why}") for kernel, why in problems.items()
    ]
    calls = [call for call in distinct if not call.unrolled.problem]
    arena = Arena(module, launches)
    defects = Defects()
    for call in calls:
        defects.include(context.analyse(memory_safety, call.unrolled.kernel, call.unrolled, context)[0], call.op)
    check_arena(arena, module, context.target, defects)
    _check_calls_in_place(module, between_barriers, context, defects)
    if module.has("synchronized"):
        for call in calls:
            defects.include(context.analyse(hazards, call.unrolled.kernel, call.unrolled, context).defects, call.op)
        check_inter_kernel_races(between_barriers, arena, defects)
        check_barriers(arena, defects)
        _check_spare_flags(calls, context, defects)
    return findings + defects.findings(module)


def races_in(module: Module, launches: Sequence[Launch], context: Context) -> list[Finding]:
    """Find the faults of a few calls with no barrier between them, whatever the rest of the program does.

    Until the module is synchronized, only its cores can be held to anything.
    """
    calls = [call for phase in phases(module, launches, context) for call in phase if not call.unrolled.problem]
    defects = Defects()
    for call in calls:
        defects.include(context.analyse(hazards, call.unrolled.kernel, call.unrolled, context).defects, call.op)
        defects.include(context.analyse(memory_safety, call.unrolled.kernel, call.unrolled, context)[0], call.op)
    check_inter_kernel_races([calls], Arena(module, []), defects)
    return [each for each in defects.findings(module) if module.has("synchronized") or each.rule == CORE_RACE.name]


def _check_calls_in_place(
    module: Module, between_barriers: Sequence[Sequence[Call]], context: Context, defects: Defects
) -> None:
    for call in (call for calls in between_barriers for call in calls if not call.unrolled.problem):
        if (operand := overwritten_operand(call.op, module.main.types)) is not None:
            question = call.unrolled.kernel, call.unrolled, operand, module.has("synchronized"), context
            defects.include(context.analyse(in_place_defects, *question), call.op)


def _distinct_calls(between_barriers: Sequence[Sequence[Call]]) -> list[Call]:
    """Keep the first of the calls that run the same kernel at the same sizes."""
    first: dict[UnrolledKernel, Call] = {}
    for calls in between_barriers:
        for call in calls:
            first.setdefault(call.unrolled, call)
    return list(first.values())


def _check_spare_flags(calls: Sequence[Call], context: Context, defects: Defects) -> None:
    """Note, for each kernel, the waits that none of its calls had a use for."""
    tried: dict[Function, dict[Op, Location]] = {}
    useful: set[Op] = set()
    for call in reversed(calls):
        found = context.analyse(hazards, call.unrolled.kernel, call.unrolled, context)
        locations = {op: location._replace(call=call.op) for op, location in found.tried.items()}
        tried.setdefault(call.unrolled.kernel, {}).update(locations)
        useful |= found.useful
    for kernel, locations in reversed(tried.items()):
        report_spare_waits(kernel, locations, useful, defects)
