"""Writes a nest as loops over tiles.

Values are pulled from the root. Each is emitted once for each place that it is needed, in the outermost loop whose
variables it uses. That one rule hoists invariant loads, reuses a matmul's panels, and turns a softmax over a long row
into three sweeps.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tilegate.ir import Function, Op, Region, Shape, Size, Type, Value, symbol
from tilegate.ir.rewrite import Names
from tilegate.ir.sizes import ceil_div, minimum
from tilegate.ops import PRIMITIVES, Trait, has
from tilegate.ops.attributes import Indexed, Iota, Pad, Reduce, Scan
from tilegate.ops.reductions import neutral
from tilegate.passes.indexing import STILL, Index
from tilegate.passes.tile.nests import Nest, Schedule, groups_of


@dataclass(eq=False)
class Block:
    """The ops emitted so far into a loop's body, or into the top of the kernel."""

    depth: int
    ops: list[Op] = field(default_factory=list)
    loads_end: int = 0  # loads go together, ahead of the compute since the last loop, so that they overlap it


@dataclass(frozen=True, eq=False)
class Cursor:
    """The current tile along one axis."""

    block: Block
    tile: int
    offset: Size
    left: Size  # how much of the axis is left from `offset` on


Cursors = Sequence[Cursor]
Body = Callable[[Block, list[Cursor], str], str]  # (block, cursors, the carried tile) -> the next carried tile


class Emitter:
    """Writes the nests of one kernel."""

    def __init__(self, kernel: Function, reserved: Sequence[str]) -> None:
        self.kernel, self.types = kernel, dict(kernel.types)
        self.definitions = {op.result.name: op for op in kernel.body.ops}
        self.names, self.top = Names([*self.types, *reserved]), Block(0)
        self.output = Value(self.names.fresh("out"), kernel.types[kernel.body.yields[0]])
        self.unit = Cursor(self.top, 1, 0, 1)
        self.made: dict[object, str] = {}

    def nest(self, nest: Nest, schedule: Schedule) -> None:
        self.space, self.schedule, self.made = nest.space, schedule, {}
        self.top.loads_end = len(self.top.ops)
        self.whole = [Cursor(self.top, tile, 0, tile) for tile in schedule.tiles]
        shape = self.types[nest.root].shape
        looped = [axis for axis, size in enumerate(shape) if size != 1 and size != schedule.tiles[axis]]
        inner = [axis for axis in looped if axis in (*nest.swept, *schedule.inner)]
        origin = (nest.finish or self.definitions.get(nest.root) or self.kernel.body.ops[-1]).origin

        def tiles(block: Block, cursors: list[Cursor], _: str) -> str:
            if nest.finish is not None and nest.finish.kind == "scan":
                return self._scan(nest, nest.finish, block, cursors, inner)
            return self._sweep(block, cursors, inner, origin, store, parallel=nest.parallel)

        def store(block: Block, cursors: list[Cursor], _: str) -> str:
            return self._store(nest, block, cursors, self._produce(nest.root, cursors), origin)

        outer = [axis for axis in looped if axis not in inner]
        self._sweep(self.top, self.whole, outer, origin, tiles, parallel=nest.parallel)

    # Loops.

    def _loop(
        self,
        block: Block,
        cursors: Cursors,
        cuts: Mapping[int, tuple[Size, int]],
        origin: tuple[str | int, ...],
        body: Body,
        carried: str = "",
        parallel: bool = False,
    ) -> str:
        """Run `body` for each tile of the axes in `cuts`, which gives their sizes and their tiles' sizes."""
        if not cuts:
            return body(block, list(cursors), carried)
        inside, moved, names = Block(block.depth + 1), list(cursors), []
        for axis, (size, tile) in cuts.items():
            names.append(self.names.fresh("i"))
            offset = tile * symbol(names[-1])
            moved[axis] = Cursor(inside, tile, offset, tile if size % tile == 0 else size - offset)
        starts = (carried,) if carried else ()
        params = tuple(self._value("acc", self.types[start]) for start in starts)
        last = body(inside, moved, params[0].name if params else "")
        attrs: dict[str, Any] = {"vars": tuple(names), "trips": tuple(ceil_div(*cut) for cut in cuts.values())}
        if parallel:
            attrs["parallel"] = True
        results = tuple(self._value("acc", self.types[start]) for start in starts)
        region = Region(params, tuple(inside.ops), (last,) if carried else ())
        block.ops.append(Op("for", starts, results, attrs, (region,), origin))
        block.loads_end = len(block.ops)
        return results[0].name if carried else ""

    def _sweep(
        self, block: Block, cursors: Cursors, axes: Sequence[int], origin: Any, body: Body, **options: Any
    ) -> str:
        cuts = {axis: (self.space[axis], self.schedule.tiles[axis]) for axis in axes}
        return self._loop(block, cursors, cuts, origin, body, **options)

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
            return self._emit(block, op, op.kind, **{**op.attrs, **_shape(cursors), **start})
        if op.kind == "gather":
            (table, indices), axis = op.operands, Indexed(op).axis
            fixed = [self.unit if k == axis else at for k, at in enumerate(self._along(table, cursors))]
            attrs = {**_index(fixed).attrs(), **_shape(cursors), "axis": axis}
            return self._emit(block, op, "gather_in", table, self._produce(indices, cursors), **attrs)
        if op.kind == "reduce":
            return self._reduce(op, cursors, block)
        if op.kind == "matmul":
            product = self._matmul(op, cursors, block)
            addends = [self._produce(addend, cursors) for addend in op.operands[2:]]
            return self._emit(block, op, "add", product, *addends) if addends else product
        return self._emit(block, op, op.kind, *(self._produce(x, cursors) for x in op.operands), **op.attrs)

    def _load(self, name: str, cursors: Cursors, block: Block) -> str:
        index, source = _index(cursors), name
        fill: dict[str, Any] = {}
        origin = (self.definitions.get(name) or next(op for op in self.kernel.body.ops if name in op.operands)).origin
        while (op := self.definitions.get(source)) is not None:
            source = op.operands[0]
            index = index.through(op, self.types[source].shape)
            if op.kind == "pad":
                fill = {"fill": Pad(op).value}
        like = Op("", results=(Value(name),), origin=origin)
        tile = self._emit(block, like, "view", source, **index.attrs(), **_shape(cursors), **fill)
        block.ops.insert(block.loads_end, block.ops.pop())
        block.loads_end += 1
        return tile

    def _reduce(self, op: Op, cursors: list[Cursor], block: Block) -> str:
        axes, combine = Reduce(op).axes, Reduce(op).combine
        looped = [axis for axis in axes if self.space[axis] != self.schedule.tiles[axis]]

        def step(inside: Block, at: list[Cursor], total: str) -> str:
            part = self._emit(inside, op, "reduce", self._produce(op.operands[0], at), **op.attrs)
            return self._emit(inside, op, combine, total, part) if total else part

        around = [self.whole[axis] if axis in axes else cursor for axis, cursor in enumerate(cursors)]
        start = self._start(op, combine, cursors, block) if looped else ""
        return self._sweep(block, around, looped, op.origin, step, carried=start)

    def _matmul(self, op: Op, cursors: list[Cursor], block: Block) -> str:
        batches, rows, sizes, _ = groups_of(op, self.kernel)
        batch, columns = len(batches), len(batches) + len(rows)
        depth, panel = self.schedule.depth, self.schedule.panel
        panels = {k: (size, panel[k]) for k, size in enumerate(sizes) if size != panel[k]}
        steps = [k for k in range(len(sizes)) if depth[k] != panel[k]]

        def one_panel(outer: Block, at: list[Cursor], total: str) -> str:
            around = [*cursors[:columns], *at], [*cursors[:batch], *at, *cursors[columns:]]
            held = [self._produce(name, place) for name, place in zip(op.operands, around, strict=False)]

            def one_step(inner: Block, within: list[Cursor], total: str) -> str:
                tiles = held
                if steps:
                    parts = zip(op.operands, held, around, (columns, batch), strict=False)
                    tiles = [
                        self._part(op, tile, self._along(x, place), k, within, inner) for x, tile, place, k in parts
                    ]
                operands = [*tiles, total] if total else tiles
                return self._emit(inner, op, "matmul", *operands, **op.attrs)

            cuts = {k: (minimum(at[k].left, panel[k]), depth[k]) for k in steps}
            return self._loop(outer, [replace(cursor, offset=0) for cursor in at], cuts, op.origin, one_step, total)

        start = self._start(op, "add", cursors, block) if panels or steps else ""
        return self._loop(
            block, [Cursor(self.top, size, 0, size) for size in panel], panels, op.origin, one_panel, start
        )

    def _part(self, op: Op, panel: str, around: Cursors, first: int, depth: Cursors, block: Block) -> str:
        """View one step's share of a panel that is already on chip, whose contracted axes begin at `first`."""
        cursors = [replace(cursor, offset=0) for cursor in around]
        cursors[first : first + len(depth)] = depth
        return self._emit(block, op, "view", panel, **_index(cursors).attrs(), **_shape(cursors))

    def _start(self, op: Op, combine: str, cursors: Cursors, block: Block) -> str:
        dtype = op.result.type.dtype
        return self._emit(block, op, "fill", dtype=dtype, value=neutral(combine, dtype), **_shape(cursors))

    # Stores.

    def _scan(self, nest: Nest, op: Op, block: Block, cursors: list[Cursor], looped: list[int]) -> str:
        axis, combine = Scan(op).axis, Scan(op).combine

        def step(inside: Block, at: list[Cursor], before: str) -> str:
            tile = self._produce(nest.root, at)
            running = self._emit(inside, op, "scan", tile, **op.attrs)
            if before:
                running = self._emit(inside, op, combine, before, running)
            self._store(nest, inside, at, running, op.origin)
            if not before:
                return ""
            total = self._emit(inside, op, "reduce", tile, axes=(axis,), combine=combine)
            return self._emit(inside, op, combine, before, total)

        others = [self.unit if k == axis else at for k, at in enumerate(self._along(nest.root, cursors))]
        start = self._start(op, combine, others, block) if looped else ""
        return self._sweep(block, cursors, looped, op.origin, step, carried=start)

    def _store(self, nest: Nest, block: Block, around: Cursors, tile: str, origin: tuple[str | int, ...]) -> str:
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
        return ""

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


def _shape(cursors: Cursors) -> dict[str, Shape]:
    shape, extent = tuple(cursor.tile for cursor in cursors), tuple(cursor.left for cursor in cursors)
    return {"shape": shape} if shape == extent else {"shape": shape, "extent": extent}


def lower(kernel: Function, plan: Sequence[tuple[Nest, Schedule]], reserved: Sequence[str]) -> Function:
    """Turn a kernel into loops over tiles, as planned.

    `reserved` has the names of sizes that the kernel's loop variables must not hide.
    """
    emitter = Emitter(kernel, reserved)
    for nest, schedule in plan:
        emitter.nest(nest, schedule)
    return Function(kernel.name, Region(kernel.body.params, tuple(emitter.top.ops), (emitter.output.name,)), True)
