"""The `insert-sync` pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from tilegate.ir import Function, Module, Op, Region, Size
from tilegate.ir.rewrite import map_kernels, with_body, with_ops
from tilegate.ops import Trait, has
from tilegate.passes.machine.barriers import with_barriers
from tilegate.passes.machine.dependences import Dependences, PlannedFlag
from tilegate.passes.machine.loops import trip_count
from tilegate.pipeline import Context, Pass
from tilegate.targets import Target


class InsertSync(Pass):
    """Orders each core's pipes with flags, and the cores with barriers. Above -O0, none that others imply."""

    name = "insert-sync"
    requires = ("allocated",)
    provides = "synchronized"
    exact = True

    def run(self, module: Module, context: Context) -> Module:
        minimal = context.opt_level > 0
        return with_barriers(map_kernels(module, lambda kernel: _synchronise(kernel, context.target, minimal)), minimal)


def _synchronise(kernel: Function, target: Target, minimal: bool) -> Function:
    dependences = Dependences(kernel, target, minimal)
    ops: list[Op] = []
    for nest in _nests(kernel.body.ops):
        if ops:  # so that each nest has all the flag ids to itself
            ops.append(Op("fence", origin=nest[0].origin))
        flags = dependences.flags(nest)
        fences = _fit(flags, target.flag_ids)
        ops += _Writer(flags, fences).nest(nest)
    return with_body(kernel, with_ops(kernel.body, ops))


def _nests(ops: Sequence[Op]) -> Iterator[Sequence[Op]]:
    start = 0
    for end, op in enumerate(ops, 1):
        if end == len(ops) or any(has(inner, Trait.STORES) for inner in Region((), (op,)).walk()):
            yield ops[start:end]
            start = end


def _fit(flags: list[PlannedFlag], ids: int) -> list[PlannedFlag]:
    """Merge flags until each pair of pipes has ids enough. Return those that have to become fences instead."""
    fences = []
    for pair in dict.fromkeys((flag.source, flag.destination) for flag in flags):
        while sum(flag.ids for flag in flags if (flag.source, flag.destination) == pair) > ids:
            mine = [flag for flag in flags if (flag.source, flag.destination) == pair]
            mergeable = [(a, b) for a, b in combinations(mine, 2) if _can_merge(a, b)]
            if mergeable:
                a, b = min(mergeable, key=lambda two: abs(two[0].after - two[1].after))
                a.after, a.before, a.ids = max(a.after, b.after), min(a.before, b.before), max(a.ids, b.ids)
                flags.remove(b)
            else:
                fences.append(mine[-1])  # the outermost, which stalls the pipes least often
                flags.remove(mine[-1])
    return fences


def _can_merge(a: PlannedFlag, b: PlannedFlag) -> bool:
    in_order = a.distance > 0 or max(a.after, b.after) < min(a.before, b.before)
    return a.loop is b.loop and a.distance == b.distance and in_order


class _Writer:
    """Gives planned flags their ids, and writes their sets, waits and fences into a nest."""

    def __init__(self, flags: list[PlannedFlag], fences: list[PlannedFlag]) -> None:
        self.flags, self.fences = flags, {(fence.loop, fence.before) for fence in fences}
        self.first_id: dict[PlannedFlag, int] = {}
        self.sets: defaultdict[object, list[PlannedFlag]] = defaultdict(list)
        self.waits: defaultdict[object, list[PlannedFlag]] = defaultdict(list)
        used: Counter[tuple[str, str]] = Counter()
        for flag in flags:
            self.first_id[flag] = used[flag.source, flag.destination]
            used[flag.source, flag.destination] += flag.ids
            self.sets[flag.loop, flag.after].append(flag)
            self.waits[flag.loop, flag.before].append(flag)

    def nest(self, ops: Sequence[Op]) -> list[Op]:
        # A wait for an earlier trip needs a set before the first trip, and the last trips' sets need waits.
        carried = [(flag, slot) for flag in self.flags if flag.distance for slot in range(flag.ids)]
        prime, drain = ([self._op(kind, *each, ops[-1]) for each in carried] for kind in ("set", "wait"))
        return [*prime, *self._region(ops, None), *drain]

    def _region(self, ops: Sequence[Op], loop: Op | None) -> Iterator[Op]:
        for index, op in enumerate(ops):
            if (loop, index) in self.fences:
                yield Op("fence", origin=op.origin)
            yield from (self._op("wait", flag, _slot(flag), op) for flag in self.waits[loop, index])
            bodies = tuple(with_ops(body, list(self._region(body.ops, op))) for body in op.regions)
            yield replace(op, regions=bodies) if bodies else op
            yield from (self._op("set", flag, _slot(flag), op) for flag in self.sets[loop, index])

    def _op(self, kind: str, flag: PlannedFlag, slot: Size, near: Op) -> Op:
        attrs = {"source": flag.source, "destination": flag.destination, "id": self.first_id[flag] + slot}
        return Op(kind, attrs=attrs, origin=near.origin)


def _slot(flag: PlannedFlag) -> Size:
    return trip_count(flag.loop) % flag.ids if flag.loop and flag.ids > 1 else 0
