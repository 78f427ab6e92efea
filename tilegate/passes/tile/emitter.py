"""Writes a nest as loops over tiles.

Values are pulled from the root. Each is emitted once for each place that it is needed, in the outermost loop whose
variables it uses. That one rule hoists invariant loads, reuses a matmul's panels, and turns a softmax over a long row
into three sweeps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilegate.errors import Rejected
from tilegate.ir import Function, Op, Region, Shape, Size, Type, Value, symbol
from tilegate.ir.rewrite import Names
from tilegate.ir.sizes import ceil_div, minimum
from tilegate.ops import PRIMITIVES, Trait, has
from tilegate.ops.attributes import Indexed, Iota, Pad, Reduce, Scan
from tilegate.ops.reductions import neutral
from tilegate.passes.indexing import STILL, Index, Walk, patch_of
from tilegate.passes.tile.nests import Nest, Schedule, groups_of


@dataclass(eq=False)
class Block:
    """The ops emitted so far into a loop's body, or into the top of the kernel."""

    depth: int
    ops: list[Op] = field(default_factory=list)
    loads_end: int = 0  # loads go together, ahead of the compute since the last loop, so that they overlap it


@dataclass(frozen=True)
class Cursor:
    """The current tile along one axis."""

    block: Block
    tile: int
    offset: Size
    left: Size  # how much of the axis is left from `offset` on


Cursors = Sequence[Cursor]
Carried = tuple[str, ...]
Body = Callable[..., Carried]  # (block, cursors, *the carried tiles) -> those for the next trip


class Emitter:
    """Writes the nests of one kernel."""

    def __init__(self, kernel: Function, reserved: Sequence[str]) -> None:
        self.kernel, self.types = kernel, dict(kernel.types)
        self.definitions = {op.result.name: op for op in kernel.body.ops}
        self.names, self.top = Names([*self.types, *reserved]), Block(0)
        self.output = Value(self.names.fresh("out"), kernel.types[kernel.body.yields[0]])
        self.unit = Cursor(self.top, 1, 0, 1)
        self.made: dict[object, str] = {}

    def write(self, nest: Nest, schedule: Schedule) -> None:
        self.nest, self.schedule, self.made = nest, schedule, {}
        self.top.loads_end = len(self.top.ops)
        whole = [Cursor(self.top, tile, 0, tile) for tile in schedule.tiles]
        # Reductions run over these: the nest's own axes, or in attention those of the scores.
        self.space, self.whole = nest.space, whole
        if nest.attention is not None:
            self.space, keys = nest.attention.scores.result.type.shape, schedule.panel[0]
            self.whole = [*whole[: len(self.space) - 1], Cursor(self.top, keys, 0, keys)]
        shape = self.types[nest.root].shape
        looped = [axis for axis, size in enumerate(shape) if size != 1 and size != schedule.tiles[axis]]
        inner = [axis for axis in looped if axis in (*nest.swept, *schedule.inner)]
        origin = (nest.finish or self.definitions.get(nest.root) or self.kernel.body.ops[-1]).origin

        def cuts(axes: Sequence[int]) -> dict[int, tuple[Size, int]]:
            return {axis: (nest.space[axis], schedule.tiles[axis]) for axis in axes}

        def tiles(block: Block, cursors: list[Cursor]) -> Carried:
            if nest.finish is not None and nest.finish.kind == "scan":
                return self._scan(nest.finish, block, cursors, inner)
            return self._loop(block, cursors, cuts(inner), origin, one_tile, parallel=nest.parallel)

        def one_tile(block: Block, cursors: list[Cursor]) -> Carried:
            return self._in_chunks(block, cursors, origin, store) if schedule.chunk else store(block, cursors)

        def store(block: Block, cursors: list[Cursor]) -> Carried:
            self._store(block, cursors, self._produce(nest.root, cursors), origin)
            return ()

        outer = [axis for axis in looped if axis not in inner]
        self._loop(self.top, whole, cuts(outer), origin, tiles, parallel=nest.parallel)

    # Loops.

    def _loop(
        self,
        block: Block,
        cursors: Cursors,
        cuts: Mapping[int, tuple[Size, int]],
        origin: tuple[str | int, ...],
        body: Body,
        *carried: str,
        parallel: bool = False,
    ) -> Carried:
        """Run `body` for each tile of the axes in `cuts`, which gives their sizes and their tiles' sizes."""
        if not cuts:
            return body(block, list(cursors), *carried)
        inside, moved, names = Block(block.depth + 1), list(cursors), []
        for axis, (size, tile) in cuts.items():
            names.append(self.names.fresh("i"))
            offset = tile * symbol(names[-1])
            moved[axis] = Cursor(inside, tile, offset, tile if size % tile == 0 else size - offset)
        params = tuple(self._value("acc", self.types[start]) for start in carried)
        yields = body(inside, moved, *(param.name for param in params))
        attrs: dict[str, Any] = {"vars": tuple(names), "trips": tuple(ceil_div(*cut) for cut in cuts.values())}
        if parallel:
            attrs["parallel"] = True
        results = tuple(self._value("acc", self.types[start]) for start in carried)
        block.ops.append(Op("for", carried, results, attrs, (Region(params, tuple(inside.ops), yields),), origin))
        block.loads_end = len(block.ops)
        return tuple(result.name for result in results)

    def _sweep(self, block: Block, cursors: Cursors, axes: Sequence[int], op: Op, body: Body, *carried: str) -> Carried:
        cuts = {axis: (self.space[axis], self.whole[axis].tile) for axis in axes}
        return self._loop(block, cursors, cuts, op.origin, body, *carried)

    def _in_chunks(self, block: Block, cursors: list[Cursor], origin: tuple[str | int, ...], body: Body) -> Carried:
        """Make the matmul's whole tile, and run `body` on each chunk, which is all that the vector unit must hold."""
        matmul = self.nest.matmul
        assert matmul is not None
        product = self._produce(matmul.result.name, cursors)
        sizes = enumerate(zip(self.schedule.chunk, cursors, strict=True))
        cuts = {axis: (minimum(at.left, at.tile), chunk) for axis, (chunk, at) in sizes if chunk != at.tile}

        def one_chunk(inside: Block, within: list[Cursor]) -> Carried:
            around = list(cursors)
            for axis in cuts:
                around[axis] = replace(within[axis], offset=cursors[axis].offset + within[axis].offset)
            part = self._emit(inside, matmul, "view", product, **_index(within).attrs(), **shape_of(within))
            self.made[matmul.result.name, *self._along(matmul.result.name, around)] = part
            return body(inside, around)

        return self._loop(block, [replace(at, offset=0) for at in cursors], cuts, origin, one_chunk, parallel=True)

    # Values.

    def _produce(self, name: str, around: Cursors) -> str:
        """Get the tile of `name` that lines up with these cursors, as numpy would broadcast it."""
        cursors = self._along(name, around)
        if (name, *cursors) not in self.made:
            self.made[name, *cursors] = self._make(name, cursors, self._block_of(cursors))
        return self.made[name, *cursors]

    def _along(self, name: str, around: Cursors) -> list[Cursor]:
        shape = self.types[name].shape
        return [
            self.unit if size == 1 else at for size, at in zip(shape, around[len(around) - len(shape) :], strict=True)
        ]

    def _block_of(self, cursors: Cursors) -> Block:
        return max((cursor.block for cursor in cursors), key=lambda block: block.depth, default=self.top)

    def _make(self, name: str, cursors: list[Cursor], block: Block) -> str:
        op = self.definitions.get(name)
        if op is None or has(op, Trait.MOVEMENT):
            return self._load(name, cursors, block)
        if has(op, Trait.GENERATOR):
            start = {"start": Iota(op).start + cursors[Iota(op).axis].offset} if op.kind == "iota" else {}
            return self._emit(block, op, op.kind, **{**op.attrs, **shape_of(cursors), **start})
        if op.kind == "gather":
            (table, indices), axis = op.operands, Indexed(op).axis
            fixed = [self.unit if k == axis else at for k, at in enumerate(self._along(table, cursors))]
            attrs = {**_index(fixed).attrs(), **shape_of(cursors), "axis": axis}
            return self._emit(block, op, "gather_in", table, self._produce(indices, cursors), **attrs)
        if op.kind == "reduce":
            return self._reduce(op, cursors, block)
        if op.kind == "matmul":
            product = self._matmul(op, cursors, block)
            addends = [self._produce(addend, cursors) for addend in op.operands[2:]]
            return self._emit(block, op, "add", product, *addends) if addends else product
        return self._emit(block, op, op.kind, *(self._produce(x, cursors) for x in op.operands), **op.attrs)

    def _load(self, name: str, cursors: Cursors, block: Block) -> str:
        source, index, fill = self._source(name, cursors)
        return self._view(block, name, source, **index.attrs(), **shape_of(cursors), **fill)

    def _source(self, name: str, cursors: Cursors) -> tuple[str, Index, dict[str, Any]]:
        """Follow a tile back through movement ops, to a parameter, its place in that, and what pads it."""
        index, fill = _index(cursors), {}
        while (op := self.definitions.get(name)) is not None:
            name = op.operands[0]
            index = index.through(op, self.types[name].shape)
            if op.kind == "pad":
                fill = {"fill": Pad(op).value}
        return name, index, fill

    def _view(self, block: Block, name: str, source: str, **attrs: Any) -> str:
        origin = (self.definitions.get(name) or next(op for op in self.kernel.body.ops if name in op.operands)).origin
        tile = self._emit(block, Op("", results=(Value(name),), origin=origin), "view", source, **attrs)
        block.ops.insert(block.loads_end, block.ops.pop())
        block.loads_end += 1
        return tile

    def _patch(self, name: str, around: Cursors) -> tuple[str, tuple[Walk, ...]]:
        """Load the elements under a tile of windows, each once. Return them, and how the tile's axes walk them."""
        cursors = self._along(name, around)
        source, index, fill = self._source(name, cursors)
        whole = patch_of(index, [at.tile for at in cursors])
        valid = patch_of(index, [minimum(at.left, at.tile) for at in cursors])
        if whole is None or valid is None:
            raise Rejected(f"The plan of @{self.kernel.name} reads %{name} as a patch, which its strides do not allow.")
        extent = {} if valid.shape == whole.shape else {"extent": valid.shape}
        box = Index(index.offset, tuple(enumerate(whole.steps))).attrs()
        return self._view(
            self._block_of(cursors), name, source, **box, shape=whole.shape, **extent, **fill
        ), whole.walks

    def _reduce(self, op: Op, cursors: list[Cursor], block: Block) -> str:
        axes, combine = Reduce(op).axes, Reduce(op).combine
        looped = [axis for axis in axes if self.space[axis] != self.whole[axis].tile]

        def step(inside: Block, at: list[Cursor], *total: str) -> Carried:
            part = self._emit(inside, op, "reduce", self._produce(op.operands[0], at), **op.attrs)
            return (self._emit(inside, op, combine, *total, part) if total else part,)

        around = [self.whole[axis] if axis in axes else cursor for axis, cursor in enumerate(cursors)]
        start = [self._start(op, combine, cursors, block)] if looped else []
        return self._sweep(block, around, looped, op, step, *start)[0]

    def _matmul(self, op: Op, cursors: list[Cursor], block: Block) -> str:
        batches, rows, sizes, _ = groups_of(op, self.kernel)
        batch, columns = len(batches), len(batches) + len(rows)
        own = slice(len(sizes)) if op is self.nest.matmul else slice(-len(sizes), None)  # attention has two
        depth, panel = self.schedule.depth[own], self.schedule.panel[own]
        panels = {k: (size, panel[k]) for k, size in enumerate(sizes) if size != panel[k]}
        steps = [k for k in range(len(sizes)) if depth[k] != panel[k]]

        def one_panel(outer: Block, at: list[Cursor], *total: str) -> Carried:
            places = [*cursors[:columns], *at], [*cursors[:batch], *at, *cursors[columns:]]
            held = [
                self._patch(name, place) if side in self.schedule.patches else (self._produce(name, place), None)
                for side, (name, place) in enumerate(zip(op.operands, places, strict=False))
            ]

            def one_step(inner: Block, within: list[Cursor], *total: str) -> Carried:
                tiles = []
                for name, (tile, walks), place, first in zip(op.operands, held, places, (columns, batch), strict=False):
                    part = [replace(cursor, offset=0) for cursor in self._along(name, place)]
                    part[first : first + len(within)] = within
                    tiles.append(self._part(op, tile, walks, part, inner) if steps or walks else tile)
                return (self._emit(inner, op, "matmul", *tiles, *total, **op.attrs),)

            cuts = {k: (minimum(at[k].left, panel[k]), depth[k]) for k in steps}
            return self._loop(outer, [replace(cursor, offset=0) for cursor in at], cuts, op.origin, one_step, *total)

        start = [self._start(op, "add", cursors, block)] if panels or steps else []
        return self._loop(
            block, [Cursor(self.top, size, 0, size) for size in panel], panels, op.origin, one_panel, *start
        )[0]

    def _part(self, op: Op, panel: str, walks: tuple[Walk, ...] | None, cursors: Cursors, block: Block) -> str:
        """View one step's share of a panel that is already on chip. If that is a patch, `walks` unfold it."""
        index = _index(cursors)
        if walks is not None:
            index = index.along((0,) * self.types[panel].rank, walks)
        return self._emit(block, op, "view", panel, **index.attrs(), **shape_of(cursors))

    def _start(self, op: Op, combine: str, cursors: Cursors, block: Block) -> str:
        dtype = op.result.type.dtype
        return self._emit(block, op, "fill", dtype=dtype, value=neutral(combine, dtype), **shape_of(cursors))

    # Stores.

    def _scan(self, op: Op, block: Block, cursors: list[Cursor], looped: list[int]) -> Carried:
        root, axis, combine = self.nest.root, Scan(op).axis, Scan(op).combine

        def step(inside: Block, at: list[Cursor], *before: str) -> Carried:
            tile = self._produce(root, at)
            running = self._emit(inside, op, "scan", tile, **op.attrs)
            if before:
                running = self._emit(inside, op, combine, *before, running)
            self._store(inside, at, running, op.origin)
            if not before:
                return ()
            total = self._emit(inside, op, "reduce", tile, axes=(axis,), combine=combine)
            return (self._emit(inside, op, combine, *before, total),)

        others = [self.unit if k == axis else at for k, at in enumerate(self._along(root, cursors))]
        start = [self._start(op, combine, others, block)] if looped else []
        self._sweep(block, cursors, looped, op, step, *start)
        return ()

    def _store(self, block: Block, around: Cursors, tile: str, origin: tuple[str | int, ...]) -> None:
        nest = self.nest
        cursors = self._along(nest.root, around)
        scatter = nest.finish if nest.finish and nest.finish.kind == "scatter" else None
        if scatter:
            cursors[Indexed(scatter).axis] = self.unit
        offset = tuple(start + cursors[nest.places.index(axis)].offset for axis, start in enumerate(nest.offset))
        walks = tuple(
            STILL if cursor.tile == 1 else (axis, 1) for axis, cursor in zip(nest.places, cursors, strict=True)
        )
        op = Op("assemble", (tile,), (self.output,), Index(offset, walks).attrs(), origin=origin)
        if scatter:
            attrs = {**op.attrs, **scatter.attrs, "axis": nest.places[Indexed(scatter).axis]}
            op = replace(
                op, kind="scatter_out", operands=(tile, self._produce(scatter.operands[1], around)), attrs=attrs
            )
        block.ops.append(op)

    def _emit(self, block: Block, like: Op, kind: str, /, *operands: str, **attrs: Any) -> str:
        """Add a tile op that does part of the graph op `like`."""
        infer, op = PRIMITIVES[kind].infer, Op(kind, operands, attrs=attrs, origin=like.origin)
        assert infer is not None
        result = self._value(like.result.name, infer(op, *(self.types[name] for name in operands)))
        block.ops.append(replace(op, results=(result,)))
        return result.name

    def _value(self, stem: str, type_: Type) -> Value:
        self.types[name := self.names.fresh(stem)] = type_
        return Value(name, type_)


def _index(cursors: Cursors) -> Index:
    walks = tuple(STILL if cursor.tile == 1 else (axis, 1) for axis, cursor in enumerate(cursors))
    return Index(tuple(cursor.offset for cursor in cursors), walks)


def shape_of(cursors: Cursors) -> dict[str, Shape]:
    shape, extent = tuple(cursor.tile for cursor in cursors), tuple(cursor.left for cursor in cursors)
    return {"shape": shape} if shape == extent else {"shape": shape, "extent": extent}
