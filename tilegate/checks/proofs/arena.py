"""Claims about the arena: each tensor is aligned, and no call writes over one that is yet to be read."""

from collections.abc import Iterator, Mapping

from tilegate.checks.proofs.claims import NEVER, Breach, Claim, Topic, below, unequal
from tilegate.checks.proofs.sites import Path
from tilegate.checks.proofs.stacking import Extent, Stacking
from tilegate.checks.sanitizers.shadow import MISALIGNED_ADDRESS, OVERWRITTEN_WHILE_LIVE, READ_OF_UNWRITTEN
from tilegate.ir import Module, Op, Region, Size, symbol
from tilegate.ir.sizes import Atom, Bindings, bounds, evaluate, names_in, terms_of
from tilegate.ops.attributes import GraphLoop
from tilegate.ops.layout import overwritten_operand
from tilegate.simulator.stream.unrolling import sizes_used
from tilegate.targets import Target


class ArenaClaims:
    """Walks the entry function backwards, knowing which tensors are live. Each claim comes with its op and its path."""

    def __init__(self, module: Module, target: Target) -> None:
        self.module, self.target = module, target
        self.alignment = target.tiers[target.off_chip].alignment  # on chip, addresses are fixed and a rule judges them
        self.stacking = Stacking(module, self.alignment)
        placed = {name: type_ for name, type_ in module.main.types.items() if type_.address is not None}
        self.extents = {name: Extent.of(type_) for name, type_ in placed.items()}
        self.aligned: set[str] = set()  # the derived sizes that are plainly multiples of the alignment, from 0 up
        for name, size in module.derived:
            if self._is_plainly_aligned(size):
                self.aligned.add(name)

    def __iter__(self) -> Iterator[tuple[Claim, Op, Path]]:
        return self._region(self.module.main.body, {}, Path())

    def _region(self, region: Region, after: Mapping[str, Extent], path: Path) -> Iterator[tuple[Claim, Op, Path]]:
        live = {**after, **self._placed(region.yields)}
        for op in reversed(region.ops):
            made = self._placed(tuple(value.name for value in op.results))
            live = {name: extent for name, extent in live.items() if name not in made}
            if op.kind == "call":  # a kernel writes while it still reads, so its operands count as live
                yield from (
                    (each, op, path) for each in self._of_call(op, live | self._read_throughout(op, path), path)
                )
            elif op.kind == "loop":
                yield from self._loop(op, live, path.into(op))
            else:
                for branch in op.regions:
                    yield from self._region(branch, live, path.into(op))
            live |= self._placed(op.reads)

    def _read_throughout(self, call: Op, path: Path) -> dict[str, Extent]:
        """List a call's operands, but for one that it overwrites in place, if one run stands for all sizes."""
        index, kernel = overwritten_operand(call, self.module.main.types), self.module.functions[str(call.callee)]
        varying = {*(dim.name for dim in self.module.dims), *dict(self.module.derived), *dict(path.loops)}
        is_static = index is not None and varying.isdisjoint(sizes_used.compute(kernel))
        return self._placed(tuple(name for k, name in enumerate(call.operands) if not (is_static and k == index)))

    def _loop(self, op: Op, after: Mapping[str, Extent], path: Path) -> Iterator[tuple[Claim, Op, Path]]:
        """The next trip needs what the body captures, and the rows that have been stacked so far stay."""
        body, trip = GraphLoop(op).body, symbol(GraphLoop(op).var)
        live = {**after, **self._placed(body.captures)}
        for stack, row in list(zip(op.results, body.yields, strict=True))[len(body.params) :]:
            if stack.name in self.extents and row in self.extents:
                whole, (at, end, _) = self.extents[stack.name], self.extents[row]
                live[stack.name] = whole._replace(end=whole.start + trip * (end - at))
                yield _next_in_its_stack(op, row, self.extents[row], live[stack.name].end), op, path
        yield from self._region(body, live, path)

    def _of_call(self, op: Op, live: Mapping[str, Extent], path: Path) -> Iterator[Claim]:
        live = dict(live)
        for name, new in self._placed(tuple(value.name for value in op.results)).items():
            if not names_in(new.start) & dict(path.loops).keys():  # the rows of a stack are dense
                yield self._is_aligned(op, name, new)
            yield from (_apart(op, new, other, old, self.stacking) for other, old in live.items())
            live[name] = new

    def _is_aligned(self, op: Op, name: str, extent: Extent) -> Claim:
        def describe(sizes: Bindings) -> Breach:
            where = f"byte {evaluate(extent.start, sizes):,} of {extent.tier}"
            message = f"puts %{name} at {where}, which is no multiple of {self.alignment} from 0 up"
            return Breach(MISALIGNED_ADDRESS.name, op, message)

        if extent.tier in self.target.shared_on_chip or self._is_plainly_aligned(extent.start):
            return Claim(Topic.ALIGNMENT, NEVER)
        is_off = below(0, extent.start % self.alignment), below(extent.start, 0)
        return Claim(Topic.ALIGNMENT, ((below(extent.start, extent.end),), is_off), describe)

    def _is_plainly_aligned(self, size: Size) -> bool:
        def is_aligned(atom: Atom) -> bool:
            if atom.kind in ("min", "max"):
                return all(map(self._is_plainly_aligned, atom.args))
            return atom.text in self.aligned

        terms = terms_of(size).items()
        is_a_multiple = all(times % self.alignment == 0 or any(map(is_aligned, atoms)) for atoms, times in terms)
        return is_a_multiple and bounds(size)[0] >= 0

    def _placed(self, names: tuple[str, ...]) -> dict[str, Extent]:
        return {name: self.extents[name] for name in names if name in self.extents}


def _apart(op: Op, new: Extent, name: str, old: Extent, stacking: Stacking) -> Claim:
    def describe(sizes: Bindings) -> Breach:
        starts, ends = zip(*evaluate((old[:2], new[:2]), sizes), strict=True)
        message = f"overwrites bytes {max(starts):,} to {min(ends):,} of {new.tier}, where %{name} is live"
        return Breach(OVERWRITTEN_WHILE_LIVE.name, op, message)

    return Claim(Topic.ARENA, stacking.overlap(old, new), describe)


def _next_in_its_stack(loop: Op, row: str, extent: Extent, place: Size) -> Claim:
    def describe(sizes: Bindings) -> Breach:
        got, want = evaluate((extent.start, place), sizes)
        message = f"stacks %{row} from byte {want:,} of {extent.tier}, and it is at {got:,}"
        return Breach(READ_OF_UNWRITTEN.name, loop, message)

    return Claim(Topic.ARENA, ((below(extent.start, extent.end),), unequal(extent.start, place)), describe)
