"""Whether one core's flags are used as binary flags must be, and whether each is of any use."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tilegate.checks.registry import reported
from tilegate.checks.sanitizers.defects import Defects, Location, location_at
from tilegate.checks.sanitizers.races import Dependence
from tilegate.ir import Function, Op
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Flag
from tilegate.simulator.stream.decoding import FlagId
from tilegate.simulator.stream.happens_before import Order
from tilegate.targets import Target

DEADLOCK = reported(
    "deadlock",
    "SYNC_DEADLOCK",
    """A wait never ends: its flag is set too few times, or its set is itself held up by this wait. Give each wait one
    set, also when a loop takes no trips, and set a flag before the loop if the first trip waits for it.""",
)
FLAG_SET_TWICE = reported(
    "flag-set-twice",
    "SYNC_FLAG_SET_TWICE",
    """A flag may be set again before the wait for its last set has ended. Flags are binary, so one set would be lost.
    Use another id, or order the second set after that wait with a flag in the other direction.""",
)
FLAG_NEVER_CONSUMED = reported(
    "flag-never-consumed",
    "SYNC_FLAG_LEFT_SET",
    """A kernel ends with a flag set, which would end a wait in the next kernel too early. Wait for the last trips' sets
    after the loop, or remove the set.""",
)
FLAG_ID_PAST_LIMIT = reported(
    "flag-id-past-limit",
    "SYNC_INVALID_FLAG",
    """At this run's sizes, a flag's id is not one that the target has. Merge flags, or use a fence in place of one.""",
)
FLAG_ORDERS_NOTHING = reported(
    "flag-orders-nothing",
    "SYNC_SPARE_FLAG",
    """In this run, all that had to be in order would have been so without this flag. Unless other sizes need it, remove
    the wait and its set.""",
    severity="note",
)


def check_flags(order: Order, target: Target, defects: Defects) -> None:
    """Report ids that the target lacks, deadlocks, and flags that are set twice or left set."""
    stream = order.stream
    for instruction in stream.counts:
        if instruction.kind in ("set", "wait") and not 0 <= instruction.flag.id < target.flag_ids:
            message = f'uses {instruction.flag}, but target "{target.name}" has {target.flag_ids} ids for each pair'
            defects.add(FLAG_ID_PAST_LIMIT, message, location_at(stream, stream.instructions.index(instruction)))
    if order.stuck:
        _report_deadlock(order, defects)
        return
    for flag, sets in order.sets.items():
        waits = order.waits.get(flag, [])
        for index, (previous, again) in enumerate(pairwise(sets)):
            if index >= len(waits) or not order.before(waits[index], again):
                message = f"sets {flag} while it may still be set by {{other}}"
                defects.add(FLAG_SET_TWICE, message, location_at(stream, again), location_at(stream, previous))
        if len(sets) > len(waits):
            message = f"leaves {flag} set when the kernel ends {_counts(order, flag)}"
            defects.add(FLAG_NEVER_CONSUMED, message, location_at(stream, sets[-1]))


def _counts(order: Order, flag: FlagId) -> str:
    return f"(sets: {len(order.sets.get(flag, ())):,}, waits: {len(order.waits.get(flag, ())):,})"


def _report_deadlock(order: Order, defects: Defects) -> None:
    """Report the causes of a deadlock. A pipe that merely waits behind a stuck one is left out."""
    stream = order.stream
    stuck_on = {stream.instructions[wait].pipe: wait for wait in order.stuck}
    blocked_by = {w: stuck_on.get(stream.instructions[order.set_of[w]].pipe) for w in order.stuck if w in order.set_of}
    for wait in order.stuck:
        flag = stream.instructions[wait].flag
        message = f"waits for ever for {flag} {_counts(order, flag)}"
        if wait not in order.set_of:
            defects.add(DEADLOCK, message, location_at(stream, wait))
        elif blocked_by[wait] is None or _leads_cycle(wait, blocked_by):
            message += ", since {other} cannot set it until this wait has ended"
            defects.add(DEADLOCK, message, location_at(stream, wait), location_at(stream, order.set_of[wait]))


def _leads_cycle(wait: int, blocked_by: dict[int, int | None]) -> bool:
    chain = [wait]
    while (following := blocked_by.get(chain[-1])) is not None and following not in chain:
        chain.append(following)
    return following == wait == min(chain)


def report_spare_waits(kernel: Function, tried: dict[Op, Location], useful: set[Op], defects: Defects) -> None:
    """Add one note on all of a kernel's waits that had their chance to order something, and did not."""
    if idle := [op for op in kernel.ops if op in tried and op not in useful]:
        others = f" (as with {', '.join(map(kernel.label, idle[1:]))})" if idle[1:] else ""
        defects.add(FLAG_ORDERS_NOTHING, f"waits for a flag that orders nothing{others}", tried[idle[0]])


def useful_waits(order: Order, needed: list[Dependence], doubted: set[Op]) -> set[Op]:
    """Find those of the doubted waits that order a dependence, or that keep a flag which stays from being set twice."""
    instructions, follower, idle = order.stream.instructions, _OrderFollower(order), set(doubted)
    reuses = [pair for flag, waits in order.waits.items() for pair in zip(waits, order.sets[flag][1:], strict=False)]
    while True:
        for wait in follower.carriers(needed):
            idle.discard(instructions[wait].op)
            if not idle:
                return doubted
        needed = [pair for pair in reuses if instructions[pair[0]].op not in idle]
        reuses = [pair for pair in reuses if instructions[pair[0]].op in idle]
        if not needed:
            return doubted - idle


def tried_waits(kernel: Function, order: Order) -> dict[Op, Location]:
    """Find the waits that had their chance to be of use: each met a set of its own region, on a core that ran every op.

    One that met only the sets before a loop, in it or after it, may be needed as soon as there are more trips.
    """
    instructions, ran = order.stream.instructions, {instruction.op for instruction in order.stream.counts}
    if any(op not in ran for op in kernel.ops if not has(op, Trait.CONTROL | Trait.ALIAS)):
        return {}
    loop_of = {op: loop for loop in kernel.ops for region in loop.regions for op in region.ops}

    def could_meet_another(wait: Op, set_: Op) -> bool:
        between = kernel.ops[kernel.ops.index(set_) : kernel.ops.index(wait)]
        rivals = (op for op in between if op.kind == "set" and Flag(op).pipes == Flag(wait).pipes)
        return any(loop_of.get(op) is not loop_of.get(wait) for op in (set_, *rivals))

    pairs = {(instructions[wait].op, instructions[set_].op): wait for wait, set_ in order.set_of.items()}
    met = {wait: at for (wait, set_), at in pairs.items() if not could_meet_another(wait, set_)}
    return {wait: location_at(order.stream, at) for wait, at in met.items()}


class _OrderFollower:
    """Follows an ordering back, through the first wait that told each pipe of it."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.joins: list[list[int]] = [[] for _ in order.stream.pipes]
        for position, instruction in enumerate(order.stream.instructions):
            if instruction.kind == "wait":
                self.joins[instruction.pipe].append(position)
            elif instruction.kind == "fence":
                for joins in self.joins:
                    joins.append(position)
        self.known: dict[tuple[int, int], list[int]] = {}

    def carriers(self, needed: Iterable[Dependence]) -> Iterator[int]:
        order, instructions = self.order, self.order.stream.instructions
        for earlier, later in needed:
            source = instructions[earlier].pipe
            while (pipe := instructions[later].pipe) != source and order.clocks[later][source] >= earlier:
                join = self.joins[pipe][bisect_left(self._known(pipe, source), earlier)]
                if join not in order.set_of:  # a fence
                    break
                yield join
                later = order.set_of[join]

    def _known(self, pipe: int, source: int) -> list[int]:
        """List how far `source` is known to have come, after each of the pipe's joins."""
        if (pipe, source) not in self.known:
            self.known[pipe, source] = [self.order.clocks[join][source] for join in self.joins[pipe]]
        return self.known[pipe, source]
