"""Cores, addresses and flags: what can be told of a machine program without running it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from tilegate.checks.registry import CONSEQUENCES, Subject, Violation, rule
from tilegate.checks.rules.moves import tiles
from tilegate.ir import Function, Op, Region, Type
from tilegate.ir.dtypes import DTYPES
from tilegate.ir.sizes import bounds, terms_of
from tilegate.ops import Trait, has, kinds
from tilegate.ops.attributes import Flag, Loop, cores_of
from tilegate.ops.layout import tile_bytes
from tilegate.pipeline import analysis
from tilegate.targets import Target


@rule("work-is-shared-soundly", "KERNEL_INVALID_CORES", on="kernel", since="tiled")
def work_is_shared_soundly(subject: Subject) -> Iterator[Violation]:
    """A kernel uses cores that the target has, and spreads only its outermost parallel loops among them.

    Every core runs what is outside those loops, so on several cores all stores must be inside them.
    """
    kernel, cores = subject.function, cores_of(subject.function)
    if not 1 <= cores <= subject.target.cores:
        yield Violation(None, f'asks for {cores} cores, and target "{subject.target.name}" has {subject.target.cores}')
    for op in subject.ops("for"):
        if Loop(op).spread and not (Loop(op).parallel and op in kernel.body.ops):
            yield Violation(op, "is spread among cores, but is not an outermost parallel loop")
    for op in (op for op in kernel.body.ops if cores > 1 and not Loop(op).spread):
        for store in (inner for inner in Region((), (op,)).walk() if has(inner, Trait.STORES)):
            yield Violation(store, f"is run by all {cores} cores")


@rule("rotation-has-counter", "TENSOR_INVALID_ROTATION", on="kernel", since="tiled")
def rotation_has_counter(subject: Subject) -> Iterator[Violation]:
    """A buffer with several slots begins in a loop that counts its trips, and keeps its slots when it is carried.

    Give that loop a `counter`, which picks the slot.
    """
    for owner in (None, *subject.ops("for")):
        for op in (owner.regions[0] if owner else subject.function.body).ops:
            begins = op.results and op.kind != "for" and not _is_carried(op, owner)
            if begins and op.result.type.slots > 1 and not (owner and Loop(owner).counter):
                yield Violation(op, f"rotates %{op.result.name} outside any loop with a counter")
    for loop in subject.ops("for"):
        for names in _carried(loop):
            if len({subject.types[name].slots for name in names}) > 1:
                yield Violation(loop, f"carries %{names[0]} through buffers with different numbers of slots")


def _is_carried(op: Op, owner: Op | None) -> bool:
    return owner is not None and op.result.name in owner.regions[0].yields


def _carried(op: Op) -> Iterator[tuple[str, ...]]:
    """List the names that each value goes by, on its way through a loop or out of a branch."""
    ends = [[value.name for value in op.results], *(list(region.yields) for region in op.regions)]
    if op.kind != "if":
        ends += [list(op.operands), [param.name for param in op.regions[0].params]]
    return zip(*ends, strict=False)


@rule("value-has-address", "TENSOR_NO_ADDRESS", since="allocated")
def value_has_address(subject: Subject) -> Iterator[Violation]:
    """Each tile has an address, and so has each tensor that a kernel call writes.

    A pass that adds a value after `allocate` must find room for it.
    """
    made = tiles(subject) if subject.function.primitive else ((op, v) for op in subject.ops("call") for v in op.results)
    for op, value in made:
        if value.type.address is None:
            yield Violation(op, f"gives %{value.name} no address")


@rule("carried-in-place", "TENSOR_WRONG_ADDRESS", since="allocated")
def carried_in_place(subject: Subject) -> Iterator[Violation]:
    """Loops, branches and reshapes move nothing, so a value has one address on its way through them.

    Allocate the start, the parameter, the yield and the result together.
    """
    chains = [(op, names) for op in subject.ops("for", "loop", "if") for names in _carried(op)]
    if not subject.function.primitive:
        chains += [(op, (op.operands[0], op.result.name)) for op in subject.ops("reshape")]
    for op, names in chains:
        addresses = dict.fromkeys(subject.types[name].address for name in names if subject.types[name].dtype in DTYPES)
        if len(addresses) > 1:
            yield Violation(op, f"expects %{names[0]} at {' and at '.join(map(str, addresses))}")


def _extent(type_: Type, target: Target) -> tuple[float, float]:
    """Bound a tile's bytes on all trips. An address that has no bound by itself is left to the proofs and the runs."""
    start, last = bounds(type_.start)
    return start, last + tile_bytes(type_, target.row_alignment(str(type_.tier)))


@rule("within-capacity", "TENSOR_OVER_CAPACITY", CONSEQUENCES, on="kernel", since="allocated")
def within_capacity(subject: Subject) -> Iterator[Violation]:
    """Each tile lies inside its tier.

    Use smaller tiles, reuse dead buffers, or choose a target with a larger tier.
    """
    for op, value in tiles(subject):
        (start, end), tier = _extent(value.type, subject.target), str(value.type.tier)
        capacity = subject.target.tiers[tier].capacity
        if op.kind != "for" and math.isfinite(end - start) and (start < 0 or end > capacity):
            yield Violation(op, f"puts %{value.name} at bytes {start:,} to {end:,} of {tier}, which has {capacity:,}")


@rule("address-aligned", "TENSOR_MISALIGNED", CONSEQUENCES, on="kernel", since="allocated")
def address_aligned(subject: Subject) -> Iterator[Violation]:
    """Each tile, and each of its slots, starts on its tier's alignment.

    Round addresses and sizes up to it.
    """
    for op, value in tiles(subject):
        alignment = subject.target.tiers[str(value.type.tier)].alignment
        if op.kind != "for" and any(step % alignment for step in terms_of(value.type.start).values()):
            yield Violation(op, f"puts %{value.name} at {value.type.address}, which is no multiple of {alignment}")


@dataclass
class Life:
    """When one tile is written and last read."""

    writer: Op
    name: str
    start: int
    end: int


@analysis("liveness")
def liveness(kernel: Function) -> list[Life]:
    """Find when each tile is written and last read, by op number.

    A carried tile counts as the one that it started as.
    """
    numbers = {op: number for number, op in enumerate(kernel.ops)}
    same = {op.result.name: op.operands[0] for op in kernel.ops if has(op, Trait.ALIAS)}
    for loop in (op for op in kernel.ops if op.kind == "for"):
        for result, yielded, start, param in _carried(loop):
            same |= {name: start for name in (result, param) if name != start}
            if yielded != param:
                same.setdefault(yielded, start)
    lives: dict[str, Life] = {}
    for op, number in numbers.items():
        # A loop may read an outer tile on any trip, so that tile lasts to the loop's end.
        end = number + sum(1 for region in op.regions for _ in region.walk())
        for name in (*op.reads, *(value.name for value in op.results)):
            for _ in same:
                if (name := same.get(name, name)) not in same:
                    break
            if name in lives:
                lives[name].end = max(lives[name].end, end)
            elif kernel.types[name].address is not None:
                lives[name] = Life(op, name, number, end)
    return list(lives.values())


@rule("live-tiles-apart", "TENSOR_OVERLAP", CONSEQUENCES, on="kernel", since="allocated")
def live_tiles_apart(subject: Subject) -> Iterator[Violation]:
    """Two tiles that are live at once share no byte. No instruction runs in place, but to update what a loop carries.

    A tile made outside a loop and read inside it is live until the loop ends.
    """
    for a, b in combinations(subject.context.analyse(liveness, subject.function), 2):
        first, second = subject.types[a.name], subject.types[b.name]
        if first.tier == second.tier and a.start <= b.end and b.start <= a.end:
            starts, ends = zip(_extent(first, subject.target), _extent(second, subject.target), strict=True)
            if max(starts) < min(ends) and all(map(math.isfinite, starts + ends)):
                shared = f"bytes {max(starts):,} to {min(ends):,} of {first.tier}"
                yield Violation(b.writer, f"writes %{b.name} over {shared}, where %{a.name} is still live")


@rule("flag-exists", "SYNC_INVALID_FLAG", on="kernel", since="tiled")
def flag_exists(subject: Subject) -> Iterator[Violation]:
    """Each flag joins two of the target's pipes, under an id that the target has.

    Merge flags, or use a `fence`, when a pair of pipes runs out of ids.
    """
    target = subject.target
    for op in subject.ops(*kinds(Trait.FLAG)):
        flag = Flag(op)
        source, destination = flag.pipes
        low, high = bounds(flag.id)
        if source == destination or not {source, destination} <= set(target.pipes):
            yield Violation(op, f"joins {source} to {destination}, which are not two of the target's pipes")
        elif low < 0 or high >= target.flag_ids:
            yield Violation(op, f'uses id {flag.id}, and target "{target.name}" has {target.flag_ids}')
