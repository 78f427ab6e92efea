"""Runs a tiled kernel. Each op is decoded once, into a closure that makes one numpy call on a whole tile.

Until `allocate`, a tile is an array of its valid part. After it, a tile is a window onto its tier's bytes.
Ops run in program order; whether flags enforce that order is for `hazards` to say.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.ir import Function, Op, Region, Value
from tilegate.ir.dtypes import Array, numpy_dtype
from tilegate.ir.sizes import Bindings, evaluator
from tilegate.ops import Trait, Trap, boxes, has
from tilegate.ops.boxes import Box
from tilegate.ops.elementwise import cast
from tilegate.ops.tiles import clamped
from tilegate.simulator.launch import active_cores, trips
from tilegate.simulator.meaning import meaning, widen
from tilegate.simulator.memory import Memory, is_packed, poisoned
from tilegate.simulator.stop import PROGRAM_ERRORS, Stopped

Watcher = Callable[[Op, Array], None]
StoreWatcher = Callable[[Op, Box, int], None]


@dataclass(slots=True)
class Frame:
    """One core's state during one call."""

    values: dict[str, Any]
    sizes: dict[str, int]
    memory: Memory
    core: int
    cores: int


Step = Callable[[Frame], Any]


class Kernel:
    def __init__(self, function: Function, wide: bool, watch: Watcher | None, stored: StoreWatcher | None) -> None:
        self.function, self.wide, self.watch, self.stored = function, wide, watch, stored
        self.body = self._block(function.body)

    def run(self, arguments: Sequence[Array], outputs: Sequence[Array], sizes: Bindings, memory: Memory) -> None:
        body = self.function.body
        tensors = dict(zip((param.name for param in body.params), arguments, strict=True))
        tensors.update(zip(body.yields, outputs, strict=True))
        cores = active_cores(self.function, sizes)
        for core in range(cores):
            self.body(Frame(dict(tensors), dict(sizes), memory, core, cores))

    def _block(self, region: Region) -> Step:
        steps = []
        for op in region.ops:
            try:
                if not has(op, Trait.SYNC):
                    steps.append((op, self._step(op)))
            except PROGRAM_ERRORS as problem:
                raise Stopped(problem, self.function, op) from problem

        def block(frame: Frame) -> None:
            for op, step in steps:
                try:
                    step(frame)
                except PROGRAM_ERRORS as problem:
                    raise Stopped(problem, self.function, op) from problem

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
        compute = meaning(op, self.function.types, self.wide)
        return lambda frame: compute(frame.sizes, *operands(frame))

    def _read(self, op: Op) -> Step:
        attrs, operands = op.attrs, self._operands(op)
        box = evaluator((attrs["offset"], attrs["axes"], attrs["steps"], clamped(op)))
        fill = attrs.get("fill")
        if self.wide and fill is not None:
            fill = widen(cast(np.asarray(fill), op.result.type.dtype))
        if op.kind != "gather_in":
            return lambda frame: boxes.read(operands(frame)[0], Box(*box(frame.sizes)), fill)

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

        def buffer(frame: Frame) -> None:
            address, valid = place(frame.sizes)
            if address is None:
                frame.values[name] = self._typed(poisoned(valid, numpy_dtype(type_.dtype)))
            else:
                frame.values[name] = frame.memory.tile(frame.core, type_, address, valid)

        return buffer

    def _typed(self, tile: Array) -> Any:
        return widen(tile) if self.wide else tile

    def _keeper(self, value: Value, writes: bool = True) -> Callable[[Frame, Array], None]:
        """What gives a value its tile. Once it has an address, its contents are whatever those bytes hold."""
        name, type_ = value.name, value.type
        place = evaluator((type_.address, type_.valid, type_.shape))

        def keep(frame: Frame, tile: Array) -> None:
            address, valid, shape = place(frame.sizes)
            if valid is not None and tile.shape != valid:
                raise Trap("valid-shape-holds", f"makes {list(tile.shape)}, but its valid shape is {list(valid)}")
            if tile.shape != shape and any(map(int.__gt__, tile.shape, shape)):
                raise Trap("valid-shape-exceeds-tile", f"has valid shape {list(tile.shape)} in a tile of {list(shape)}")
            if address is not None:
                stored = frame.memory.tile(frame.core, type_, address, tile.shape)
                if writes:
                    stored[...] = tile
                tile = stored
            frame.values[name] = tile

        return keep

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

        return loop
