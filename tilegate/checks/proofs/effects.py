"""Describes each op of a tiled kernel for all sizes: the trips on which it runs, and how much of its tiles is valid."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilegate.checks.proofs.claims import Formula, all_of, below
from tilegate.ir import Function, Op, Region, Shape, Size, symbol
from tilegate.ops import Trait, has
from tilegate.ops.attributes import Loop, Matmul, Reduce, Shaped
from tilegate.ops.tiles import clamped


@dataclass(frozen=True)
class Effect:
    op: Op
    loops: tuple[tuple[str, Size], ...]  # each variable of the loops around it, with its trips, the outermost first
    extent: Shape  # of the tile that it makes or, for a store, of the one that it writes out
    source: Shape  # the valid shape of its first operand

    @property
    def domain(self) -> Formula:
        return all_of(below(symbol(name), trips) for name, trips in self.loops)


def effects_of(kernel: Function) -> list[Effect]:
    valid = {param.name: param.type.shape for param in kernel.body.params}
    return list(_effects(kernel, kernel.body, (), valid))


def _effects(
    kernel: Function, region: Region, loops: tuple[tuple[str, Size], ...], valid: dict[str, Shape]
) -> Iterator[Effect]:
    for op in region.ops:
        operands = [valid[name] for name in op.operands]
        if op.kind == "for":
            loop = Loop(op)
            for values in (loop.body.params, op.results):
                valid.update(zip((value.name for value in values), operands, strict=True))
            yield from _effects(kernel, loop.body, (*loops, *zip(loop.vars, loop.trips, strict=True)), valid)
        elif has(op, Trait.STORES):
            valid[op.result.name] = op.result.type.shape
            yield Effect(op, loops, operands[0], operands[0])
        elif op.results:
            valid[op.result.name] = extent = _extent(kernel, op, operands)
            yield Effect(op, loops, extent, operands[0] if operands else ())


def _extent(kernel: Function, op: Op, operands: list[Shape]) -> Shape:
    """Work out what the op really fills, whatever its type says. `infer-dyn-shape` is among the passes under test."""
    if op.kind == "reshape":
        return op.result.type.shape
    if Shaped(op).has_shape:
        return clamped(op)
    if op.kind == "reduce":
        return tuple(1 if axis in Reduce(op).axes else size for axis, size in enumerate(operands[0]))
    tiles = [kernel.types[name].shape for name in op.operands]
    if op.kind == "matmul":
        (left, right), batch, contract = operands[:2], Matmul(op).batch, Matmul(op).contract
        batches = _unstretched([tile[:batch] for tile in tiles[:2]], [left[:batch], right[:batch]])
        return batches + left[batch : len(left) - contract] + right[batch + contract :]
    return _unstretched(tiles, operands)


def _unstretched(tiles: list[Shape], extents: list[Shape]) -> Shape:
    """Broadcast valid shapes. An axis of a tile's literal size 1 stretches, so the other operands decide it."""
    found: dict[int, Size] = {}
    for tile, extent in zip(tiles, extents, strict=True):
        for axis in range(-len(tile), 0):
            if found.get(axis, 1) == 1:
                found[axis] = extent[axis]
    return tuple(found[axis] for axis in sorted(found))
