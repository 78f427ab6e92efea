"""The fast way through a stretch of an allocated kernel that has no loop in it.

Every tile is a window onto a tier, so which bytes an op touches depends only on a few sizes, such as the slot that a
rotating buffer is at. When those come round again, the ops need no decoding: each is a numpy call on windows that
are already cut. The plain steps run first, so they make every check, and they take over wherever this has no call.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import le, mul
from typing import Any

import numpy as np

from tilegate.ir import Function, Op
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import evaluate, evaluator, symbolic
from tilegate.ops import PRIMITIVES, Trait, boxes, has
from tilegate.ops.boxes import Box
from tilegate.ops.tiles import clamped
from tilegate.simulator.errors import diagnosed
from tilegate.simulator.functional.frame import Frame, Step
from tilegate.simulator.functional.memory import is_packed

Call = Callable[[Frame], object]


def can_be_cached(kernel: Function) -> bool:
    """Tell whether every tile is a window that numpy can address."""
    values = [value for op in kernel.ops if not has(op, Trait.STORES) for value in op.results]
    values += [param for op in kernel.ops for region in op.regions for param in region.params]
    return all(value.type.address is not None and not is_packed(value.type) for value in values)


class BlockCache:
    def __init__(self, kernel: Function, steps: Sequence[tuple[Op, Step]], plain: Step) -> None:
        self.kernel, self.steps, self.plain = kernel, steps, plain
        self.tensors = {*(param.name for param in kernel.body.params), *kernel.body.yields}
        self.made = [op.result.name for op, _ in steps if not has(op, Trait.STORES)]
        read = (name for op, _ in steps for name in op.operands)
        self.given = [name for name in dict.fromkeys(read) if name not in (*self.made, *self.tensors)]
        self.key = evaluator(tuple(dict.fromkeys(size for op, _ in steps for size in symbolic(self._sizes(op)))))
        self.known: dict[object, tuple[dict[str, Any], list[tuple[Op, Call]]] | None] = {}

    def __call__(self, frame: Frame) -> None:
        values = frame.values
        try:
            key = frame.shapes, self.key(frame.sizes), *[id(values[name]) for name in self.given]
        except KeyError:  # a size has no value
            self.plain(frame)  # which says where
            return
        if (known := self.known.get(key)) is None:
            self.plain(frame)
            self.known[key] = self._bind(frame) if key in self.known else None  # many never come round again
            return
        values.update(known[0])
        for op, call in known[1]:
            try:
                call(frame)
            except Exception as problem:
                raise diagnosed(problem, self.kernel, op, frame.operands(op), frame.sizes) from None

    def _tensor_of(self, op: Op) -> str | None:
        """Name the tensor in DDR that the op's box moves over."""
        name = op.result.name if has(op, Trait.STORES) else op.operands[0] if "offset" in op.attrs else None
        return name if name in self.tensors else None

    def _sizes(self, op: Op) -> tuple[Any, ...]:
        attrs = tuple(value for key, value in op.attrs.items() if key != "offset" or not self._tensor_of(op))
        return attrs, op.result.type.address, op.result.type.valid, op.result.type.shape

    def _bind(self, frame: Frame) -> tuple[dict[str, Any], list[tuple[Op, Call]]]:
        calls = [(op, self._call(op, step, frame) or step) for op, step in self.steps if op.kind != "buffer"]
        return {name: frame.values[name] for name in self.made}, calls

    def _call(self, op: Op, step: Step, frame: Frame) -> Call | None:
        values, tensor = frame.values, self._tensor_of(op)
        if tensor and len(op.operands) == 1 and (op.operands[0] in self.tensors) != has(op, Trait.STORES):
            return _transfer(op, tensor, step, frame)
        if tensor or has(op, Trait.STORES) or not self.tensors.isdisjoint(op.operands):
            return None
        out, operands = values[op.result.name], [values[name] for name in op.operands]
        attrs = {key: evaluate(value, frame.sizes) for key, value in op.attrs.items()}
        if op.kind == "copy" and "offset" not in attrs:
            return partial(_assign, out, operands[0])
        if op.kind == "copy":
            box = Box(attrs["offset"], attrs["axes"], attrs["steps"], evaluate(clamped(op), frame.sizes))
            return partial(_assign, out, boxes.select(operands[0], box)) if box.inside(operands[0].shape) else None
        if (compute := PRIMITIVES[op.kind].evaluate) is None:
            return None
        return (
            partial(_compute, out, partial(compute, attrs, *operands))
            if operands
            else partial(_assign, out, compute(attrs))
        )


def _assign(out: Array, source: Array, _: Frame) -> None:
    out[...] = source


def _compute(out: Array, result: Callable[[], Array], _: Frame) -> None:
    out[...] = result()


def _transfer(op: Op, name: str, plain: Step, frame: Frame) -> Call | None:
    """Bind a copy between a tile and a tensor. Only its offset, and which call's tensor it is, change."""
    stores, tensor = has(op, Trait.STORES), frame.values[name]
    tile = frame.values[op.operands[0] if stores else op.result.name]
    if not tile.size or not tensor.flags.c_contiguous:
        return None
    axes, steps = evaluate((op.attrs["axes"], op.attrs["steps"]), frame.sizes)
    least, most = boxes.offsets_inside(axes, steps, tile.shape, tensor.shape)
    whole, dtype, offset_of = tensor.strides, tensor.dtype, evaluator(op.attrs["offset"])
    strides = boxes.strides_of(axes, steps, whole)

    def transfer(frame: Frame) -> None:
        offset = offset_of(frame.sizes)
        if not (all(map(le, least, offset)) and all(map(le, offset, most))):
            plain(frame)  # which pads, or traps
            return
        window = np.ndarray(tile.shape, dtype, frame.values[name], sum(map(mul, offset, whole)), strides)
        if stores:
            window[...] = tile
        else:
            tile[...] = window

    return transfer
