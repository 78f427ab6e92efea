"""The sanitizers' rules. They judge a machine program at the sizes of one run, on every schedule at once."""

from collections.abc import Iterator, Sequence

from tilegate.checks.registry import RULES, node_names, reported
from tilegate.checks.sanitizers.arena import Arena
from tilegate.checks.sanitizers.inter_kernel import check_crossings
from tilegate.checks.sanitizers.kernels import hazards, memory_safety
from tilegate.checks.sanitizers.violations import Fault, Faults, Site
from tilegate.ir import Function, Module, Op
from tilegate.ir.rewrite import fill_slots
from tilegate.pipeline import Context
from tilegate.report.model import Access, Finding
from tilegate.simulator.stream.phases import Call, phases
from tilegate.simulator.stream.unrolling import Launch, Trace

reported(
    "read-of-unwritten",
    "TENSOR_UNWRITTEN",
    """An instruction reads bytes that its operand was never written to. What another tile, an earlier trip or an
    earlier kernel left there does not count. Restore the missing copy, or give a value that a loop or a branch passes
    on the same address on both sides.""",
)
reported(
    "overwritten-while-live",
    "TENSOR_OVERLAP",
    """A tile, or a tensor in DDR, is overwritten before its last reader has read it. Give the two values addresses that
    do not overlap. A call's results may not lie on its operands.""",
)
NOT_FULLY_WRITTEN = reported(
    "output-not-fully-written",
    "TENSOR_UNWRITTEN",
    """A kernel's stores leave part of an output unwritten. Check its loops' trips, and the offsets and valid shapes of
    its stores. A scatter does not count, since its indices may miss any element.""",
)
reported(
    "misaligned-address",
    "TENSOR_MISALIGNED",
    """At this run's sizes, a tile or a tensor does not start on its tier's alignment. Round each term of its address
    up to that alignment.""",
)
reported(
    "pipe-race",
    "SYNC_PIPE_RACE",
    """Two pipes of one core touch the same bytes, at least one writes, and no flag or fence keeps them in program
    order. Set a flag after the first instruction, and wait for it before the second.""",
)
reported(
    "core-race",
    "SYNC_CORE_RACE",
    """Two cores touch the same elements of DDR between two barriers, and at least one writes. Within a kernel, give
    each core a box of its own. Between two calls, add a barrier.""",
)
reported(
    "result-read-before-barrier",
    "SYNC_MISSING_BARRIER",
    """A branch, a loop or a host op reads a kernel's result while cores may still be writing it. Put a barrier between
    the call and the reader.""",
)
reported(
    "deadlock",
    "SYNC_DEADLOCK",
    """A wait never ends: its flag is set too few times, or its set is itself held up by this wait. Give each wait one
    set, also when a loop takes no trips, and set a flag before the loop if the first trip waits for it.""",
)
reported(
    "flag-set-twice",
    "SYNC_FLAG_SET_TWICE",
    """A flag may be set again before the wait for its last set has ended. Flags are binary, so one set would be lost.
    Use another id, or order the second set after that wait with a flag in the other direction.""",
)
reported(
    "flag-never-consumed",
    "SYNC_FLAG_LEFT_SET",
    """A kernel ends with a flag set, which would end a wait in the next kernel too early. Wait for the last trips' sets
    after the loop, or remove the set.""",
)
reported(
    "flag-id-past-limit",
    "SYNC_INVALID_FLAG",
    """At this run's sizes, a flag's id is not one that the target has. Merge flags, or use a fence in place of one.""",
)
reported(
    "flag-orders-nothing",
    "SYNC_SPARE_FLAG",
    """In this run, all that had to be in order would have been so without this flag. Unless other sizes need it, remove
    the wait and its set.""",
    severity="note",
)
UNTRACED = reported(
    "kernel-cannot-be-unrolled",
    "SYNC_UNTRACED",
    """A kernel's trips, addresses or flag ids cannot be worked out at this run's sizes, so the sanitizers cannot judge
    it. Use only the module's sizes and the variables and counters of loops that have begun.""",
)


def sanitize(module: Module, launches: Sequence[Launch], context: Context) -> list[Finding]:
    """Memory faults, once a module is allocated, and hazards too, once it is synchronized."""
    if not module.has("allocated"):
        return []
    between_barriers = list(phases(module, launches, context))
    first_calls: dict[Trace, Call] = {}
    for call in (call for calls in between_barriers for call in calls):
        first_calls.setdefault(call.trace, call)
    untraced = {trace.kernel: trace.problem for trace in first_calls if trace.problem}
    findings = [UNTRACED.at(module, kernel, None, f"cannot be unrolled: {why}") for kernel, why in untraced.items()]

    calls, arena = (
        [call for call in first_calls.values() if not call.trace.problem],
        Arena(module, launches, context.target),
    )
    faults = Faults()
    for call in calls:
        faults.include(context.analyse(memory_safety, call.trace.kernel, call.trace, context)[0], call.op)
    faults.include(arena.faults)
    if module.has("synchronized"):
        for call in calls:
            faults.include(context.analyse(hazards, call.trace.kernel, call.trace, context).faults, call.op)
        check_crossings(between_barriers, arena, faults)
        faults.include(arena.unordered)
        for fault in _spare_flags(calls, context):
            faults.add(fault.rule, fault.message, *fault.sites)
    return findings + [_finding(module, fault) for fault in faults.found.values()]


def _spare_flags(calls: Sequence[Call], context: Context) -> Iterator[Fault]:
    """One note for each kernel, on the waits that none of its calls had a use for."""
    tried: dict[Function, dict[Op, Site]] = {}
    useful: set[Op] = set()
    for call in reversed(calls):
        found = context.analyse(hazards, call.trace.kernel, call.trace, context)
        sites = {op: site._replace(call=call.op) for op, site in found.tried.items()}
        tried.setdefault(call.trace.kernel, {}).update(sites)
        useful |= found.useful
    for kernel, sites in reversed(tried.items()):
        if idle := [op for op in kernel.ops if op in sites and op not in useful]:
            others = f" (as with {', '.join(map(kernel.label, idle[1:]))})" if idle[1:] else ""
            yield Fault("flag-orders-nothing", f"waits for a flag that orders nothing{others}", (sites[idle[0]],))


def _finding(module: Module, fault: Fault) -> Finding:
    accesses = [_access(module, site) for site in fault.sites]
    first, other = accesses[0], accesses[-1]
    elsewhere = "" if other.function == first.function else f" in @{other.function}"
    message = fault.message.replace("{other}", other.op + elsewhere)
    function = module.functions[first.function]
    return RULES[fault.rule].at(module, function, fault.sites[0].op, message, origin=first.origin, accesses=accesses)


def _access(module: Module, site: Site) -> Access:
    function = module.functions[str(site.call.callee)] if site.call else module.main
    origin = fill_slots(site.op.origin, site.call.origin) if site.call else site.op.origin
    return Access(
        op=function.label(site.op),
        function=function.name,
        pipe=site.pipe,
        core=site.core,
        tier=site.tier,
        bytes=site.bytes,
        origin=node_names(origin),
    )
