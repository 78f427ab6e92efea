"""Describes each op of a tiled kernel for all sizes: the trips on which it runs, and how much of its tiles is valid."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilegate.checks.proofs.claims import Formula, all_of, below
from tilegate.ir import Function, Op, Region, Shape, Size, symbol
from tilegate.ir.sizes import ceil_div, maximum, minimum, names_in, product
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Copy, Loop, Matmul, Reduce, Shaped, cores_of
from tilegate.ops.tiles import clamped
from tilegate.pipeline.analyses import analysis


@dataclass(frozen=True)
class Effect:
    op: Op
    nests: tuple[Op, ...]  # the `for` ops around it, the outermost first
    extent: Shape = ()  # of the tile that it makes or, for a store, of the one that it writes out
    source: Shape = ()  # the valid shape of its first operand
    must_agree: tuple[tuple[Size, Size], ...] = ()  # pairs of extents that it needs to be equal

    @property
    def loops(self) -> list[tuple[str, Size]]:
        """Each variable of the loops around it, with its trips."""
        return [pair for nest in self.nests for pair in zip(Loop(nest).vars, Loop(nest).trips, strict=True)]

    @property
    def domain(self) -> Formula:
        return all_of(below(symbol(name), trips) for name, trips in self.loops)

    def counters(self, kernel: Function) -> dict[str, Size]:
        """Give each counter around it the most trips that one core takes, where every round takes equally many."""
        found: dict[str, Size] = {}
        count: Size = 1
        for loop in map(Loop, self.nests):
            if names_in(loop.trips) & {name for name, _ in self.loops}:
                break
            count *= ceil_div(product(loop.trips), cores_of(kernel) if loop.spread else 1)
            if loop.counter:
                found[loop.counter] = count
        return found

    def corners(self) -> tuple[list[Size], list[Size]]:
        """Return the least and the greatest index that its box touches on each axis, unless it is empty."""
        offset, axes, steps = Copy(self.op).box
        low, high = list(offset), list(offset)
        for axis, step, count in zip(axes, steps, self.extent, strict=True):
            if step != 0:
                low[axis] += minimum(step, 0) * (count - 1)
                high[axis] += maximum(step, 0) * (count - 1)
        return low, high

    def walks(self, axis: int) -> list[tuple[Size, Size]]:
        """List the step and the count of each tile axis that moves along an axis of the tensor."""
        _, axes, steps = Copy(self.op).box
        walks = zip(axes, steps, self.extent, strict=True)
        return [(step, count) for walked, step, count in walks if walked == axis and step != 0 and count != 1]


@analysis("effects")
def effects_of(kernel: Function) -> list[Effect]:
    """List an effect for each op that makes a value, and for each loop."""
    valid = {param.name: param.type.shape for param in kernel.body.params}
    return list(_effects(kernel, kernel.body, (), valid))


def _effects(kernel: Function, region: Region, nests: tuple[Op, ...], valid: dict[str, Shape]) -> Iterator[Effect]:
    for op in region.ops:
        operands = [valid[name] for name in op.operands]
        if op.kind == "for":
            body = Loop(op).body
            for values in (body.params, op.results):
                valid.update(zip((value.name for value in values), operands, strict=True))
            yield from _effects(kernel, body, (*nests, op), valid)
            carried = zip(operands, (valid[name] for name in body.yields), strict=True)
            yield Effect(op, (*nests, op), must_agree=tuple(pair for each in carried for pair in _paired(*each)))
        elif has(op, Trait.STORES):
            valid[op.result.name] = op.result.type.shape
            yield Effect(op, nests, operands[0], operands[0])
        elif op.results:
            extent, must_agree = _extent(kernel, op, operands)
            valid[op.result.name] = extent
            must_agree += _paired(extent, op.result.type.valid or extent)
            yield Effect(op, nests, extent, operands[0] if operands else (), tuple(must_agree))


def _extent(kernel: Function, op: Op, operands: list[Shape]) -> tuple[Shape, list[tuple[Size, Size]]]:
    """Work out what the op really fills, whatever its type says. `infer-dyn-shape` is among the passes under test."""
    if op.kind == "reshape":
        return op.result.type.shape, []
    if Shaped(op).has_shape:
        return clamped(op), []
    if op.kind == "reduce":
        return tuple(1 if axis in Reduce(op).axes else size for axis, size in enumerate(operands[0])), []
    if op.kind != "matmul":
        return _broadcast(operands)
    left, right, *addends = operands
    batch, contract = Matmul(op).batch, Matmul(op).contract
    batches, of_batches = _broadcast([left[:batch], right[:batch]])
    rows_end, columns_start = len(left) - contract, batch + contract
    extent, of_addends = _broadcast([batches + left[batch:rows_end] + right[columns_start:], *addends])
    return extent, of_batches + of_addends + _paired(left[rows_end:], right[batch:columns_start])


def _broadcast(extents: list[Shape]) -> tuple[Shape, list[tuple[Size, Size]]]:
    """Broadcast valid shapes, of which only a literal 1 stretches. Also list the extents that must then be equal."""
    found: dict[int, Size] = {}
    must_agree = []
    for extent in extents:
        for axis in range(-len(extent), 0):
            if found.get(axis, 1) == 1:
                found[axis] = extent[axis]
            elif extent[axis] not in (1, found[axis]):
                must_agree.append((found[axis], extent[axis]))
    return tuple(found[axis] for axis in sorted(found)), must_agree


def _paired(one: Shape, other: Shape) -> list[tuple[Size, Size]]:
    """Pair the extents that are not plainly equal."""
    return [(a, b) for a, b in zip(one, other, strict=False) if a != b]
