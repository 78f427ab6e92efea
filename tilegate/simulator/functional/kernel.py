"""Runs a tiled kernel. Each op is decoded once, into a closure that makes one numpy call on a whole tile.

Until `allocate`, a tile is an array of its valid part. After it, a tile is a window onto its tier's bytes.
Ops run in program order; whether flags enforce that order is for `hazards` to say.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from tilegate.ir import Function, Op, Region, Value
from tilegate.ir.dtypes import Array, numpy_dtype
from tilegate.ir.sizes import Bindings, evaluator, symbolic
from tilegate.ops import Trait, Trap, boxes, has
from tilegate.ops.boxes import Box
from tilegate.ops.elementwise import cast
from tilegate.ops.tiles import clamped, unread_temporaries
from tilegate.simulator.errors import diagnosed
from tilegate.simulator.functional.block_cache import BlockCache, can_be_cached
from tilegate.simulator.functional.frame import Frame, Step
from tilegate.simulator.functional.memory import Memory, is_packed, poisoned
from tilegate.simulator.functional.semantics import semantics, widen
from tilegate.simulator.launch import active_cores, trips


@dataclass(frozen=True)
class Observer:
    """What a caller can ask to be shown during a run."""

    # Before each kernel call and at each barrier, wherever they stand, with the sizes in force.
    launch: Callable[[Op, Bindings], None] | None = None
    # After each op inside a tiled kernel, with its result.
    inside: Callable[[Op, Array], None] | None = None
    # Each box of an output that a kernel stores, and the core that stores it.
    stored: Callable[[Op, Box, int], None] | None = None
    # Each computation on tiles, with its kernel, operands and result. What it returns takes the result's place.
    perturb: Callable[[Function, Op, Sequence[Array], Array], Array] | None = None


class Kernel:
    def __init__(self, function: Function, memory: Memory, float64: bool, observer: Observer) -> None:
        self.function, self.memory, self.float64 = function, memory, float64
        self.watch, self.stored, self.perturb = observer.inside, observer.stored, observer.perturb
        self.unread = unread_temporaries(function)
        may_be_cut = any(op.result.name in self.unread for op in function.ops if op.results and not op.regions)
        is_observed = self.watch or self.stored or self.perturb
        self.caches_blocks = not (float64 or is_observed or may_be_cut) and can_be_cached(function)
        self.layouts: dict[object, int] = {}
        self.body = self._block(function.body)

    def run(self, arguments: Sequence[Array], outputs: Sequence[Array], sizes: Bindings) -> None:
        body = self.function.body
        tensors = dict(zip((param.name for param in body.params), arguments, strict=True))
        tensors.update(zip(body.yields, outputs, strict=True))
        cores = active_cores(self.function, sizes)
        shapes = self.layouts.setdefault(tuple((x.shape, x.dtype) for x in tensors.values()), len(self.layouts))
        for core in range(cores):
            self.memory.wipe()
            self.body(Frame(dict(tensors), dict(sizes), core, cores, shapes))

    def _block(self, region: Region) -> Step:
        steps = [(op, self._step(op)) for op in region.ops if not has(op, Trait.SYNC)]
        if not self.caches_blocks:
            return self._in_turn(steps)
        stretches: list[tuple[Op, Step]] = []
        for are_loops, group in groupby(steps, lambda pair: pair[0].kind == "for"):
            some = list(group)
            stretches += some if are_loops else [(some[0][0], BlockCache(self.function, some, self._in_turn(some)))]
        return self._in_turn(stretches)

    def _in_turn(self, steps: Sequence[tuple[Op, Step]]) -> Step:
        def block(frame: Frame) -> None:
            for op, step in steps:
                try:
                    step(frame)
                except Exception as problem:
                    raise diagnosed(problem, self.function, op, frame.operands(op), frame.sizes) from None

        return block

    def _step(self, op: Op) -> Step:
        if op.kind == "for":
            return self._loop(op)
        if op.kind == "buffer":
            return self._buffer(op)
        if has(op, Trait.STORES):
            return self._store(op)
        produce, keep = self._read(op) if "offset" in op.attrs else self._compute(op), self._keeper(op.result)
        if (watch := self.watch) is None:
            return lambda frame: keep(frame, produce(frame))

        def watched(frame: Frame) -> None:
            watch(op, tile := produce(frame))
            keep(frame, tile)

        return watched

    def _operands(self, op: Op) -> Callable[[Frame], list[Array]]:
        names = op.operands
        if any(is_packed(self.function.types[name]) for name in names):
            return lambda frame: [np.asarray(frame.values[name]) for name in names]
        return lambda frame: [frame.values[name] for name in names]

    def _compute(self, op: Op) -> Step:
        operands = self._operands(op)
        if op.kind == "copy":
            return lambda frame: operands(frame)[0]
        compute = semantics(op, self.function.types, self.float64)
        if not op.operands:  # it depends on sizes alone, so most trips can share one result
            key, made = evaluator(tuple(symbolic(tuple(op.attrs.values())))), dict[object, Array]()
            return lambda f: made[at] if (at := key(f.sizes)) in made else made.setdefault(at, compute(f.sizes))
        if (perturb := self.perturb) is None:
            return lambda frame: compute(frame.sizes, *operands(frame))

        def perturbed(frame: Frame) -> Array:
            tiles = operands(frame)
            return perturb(self.function, op, tiles, compute(frame.sizes, *tiles))

        return perturbed

    def _read(self, op: Op) -> Step:
        attrs, operands = op.attrs, self._operands(op)
        box = evaluator((attrs["offset"], attrs["axes"], attrs["steps"], clamped(op)))
        fill = attrs.get("fill")
        if self.float64 and fill is not None:
            fill = widen(cast(np.asarray(fill), op.result.type.dtype))
        if op.kind != "gather_in":
            source, make = op.operands[0], Box._make
            return lambda frame: boxes.read(np.asarray(frame.values[source]), make(box(frame.sizes)), fill)

        def gather(frame: Frame) -> Array:
            tensor, indices = operands(frame)
            return boxes.gather(tensor, Box(*box(frame.sizes)), attrs["axis"], indices)

        return gather

    def _store(self, op: Op) -> Step:
        attrs, operands, output, stored = op.attrs, self._operands(op), op.result.name, self.stored
        start = evaluator((attrs["offset"], attrs["axes"], attrs["steps"]))

        def store(frame: Frame) -> None:
            tile, *indices = operands(frame)
            offset, axes, steps = start(frame.sizes)
            box = Box(offset, axes, steps, tile.shape)
            if indices:
                boxes.scatter(frame.values[output], box, attrs["axis"], indices[0], tile, attrs["combine"])
            else:
                boxes.select(frame.values[output], box)[...] = tile
            if stored:
                stored(op, box, frame.core)

        return store

    def _buffer(self, op: Op) -> Step:
        name, type_ = op.result.name, op.result.type
        place = evaluator((type_.address, clamped(op)))
        window = cache(partial(self.memory.tile, type_))  # the block cache knows a window by its identity

        def buffer(frame: Frame) -> None:
            address, valid = place(frame.sizes)
            if address is None:
                frame.values[name] = self._typed(poisoned(valid, numpy_dtype(type_.dtype)))
            else:
                frame.values[name] = window(address, valid)

        return buffer

    def _typed(self, tile: Array) -> Any:
        return widen(tile) if self.float64 else tile

    def _keeper(self, value: Value, writes: bool = True) -> Callable[[Frame, Array], None]:
        """Make the function that stores a value's tile. With an address, its contents are whatever those bytes hold."""
        name, type_ = value.name, value.type
        place = evaluator((type_.address, type_.valid, type_.shape))

        @cache
        def window(made: tuple[int, ...], placed: tuple[Any, ...]) -> Any:
            address, valid, shape = placed
            if valid is not None and made != valid:
                raise Trap("valid-shape-holds", f"makes {list(made)}, but its valid shape is {list(valid)}")
            if any(map(int.__gt__, made, shape)):
                raise Trap("valid-shape-exceeds-tile", f"has valid shape {list(made)} in a tile of {list(shape)}")
            return None if address is None else self.memory.tile(type_, address, made)

        def keep(frame: Frame, tile: Array) -> None:
            if (stored := window(tile.shape, place(frame.sizes))) is not None:
                if writes:
                    stored[...] = tile
                tile = stored
            frame.values[name] = tile

        def keep_unread(frame: Frame, tile: Array) -> None:
            """Write only what fits the tile. Nothing reads it, but it may still lie on bytes that are read."""
            address, valid, shape = place(frame.sizes)
            if address is not None and writes:
                fits = tuple(map(min, tile.shape, shape, valid or shape))
                self.memory.tile(type_, address, fits)[...] = np.asarray(tile[tuple(map(slice, fits))])
            frame.values[name] = tile

        return keep_unread if name in self.unread else keep

    def _loop(self, op: Op) -> Step:
        region = op.regions[0]
        body, counts = self._block(region), evaluator(op.attrs["trips"])
        # A loop moves nothing: what it carries must already be at the parameter's address.
        params, results = ([self._keeper(v, writes=False) for v in values] for values in (region.params, op.results))

        def loop(frame: Frame) -> None:
            carried = [frame.values[name] for name in op.operands]
            for _ in trips(op, counts(frame.sizes), frame.sizes, frame.core, frame.cores):
                for keep, tile in zip(params, carried, strict=True):
                    keep(frame, tile)
                body(frame)
                carried = [frame.values[name] for name in region.yields]
            for keep, tile in zip(results, carried, strict=True):
                keep(frame, tile)
                if self.watch:
                    self.watch(op, tile)

        return loop
