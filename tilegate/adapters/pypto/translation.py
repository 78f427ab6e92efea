"""Writes dumped functions in our IR, if their shapes and offsets are all static and each op has a meaning here.

A tensor's value is its valid part, so padding changes nothing. Every float becomes float64 and casts between floats
are dropped, so that two tilings of one computation agree closely.
"""

import math
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from tilegate import ir
from tilegate.adapters.pypto.boxes import Box, Sizes, box_of
from tilegate.adapters.pypto.dump import Function, Operation, Tensor, concrete
from tilegate.adapters.pypto.meanings import Use, meaning_of
from tilegate.adapters.pypto.opcodes import LOADS, STORES, TRANSPOSING_LOADS
from tilegate.adapters.pypto.writer import DTYPE, UNDEFINED, Shape, Writer, shape_of
from tilegate.errors import Rejected
from tilegate.frontends.source import Imported
from tilegate.ir import Constant, Region, Type, Value
from tilegate.ir.dtypes import Array, is_float
from tilegate.ir.rewrite import Names
from tilegate.ops import IllTyped

MAX_ELEMENTS = 1 << 26  # in all of a function's tensors

# An op with any other option that is set might compute something else than we think.
_UNDERSTOOD = {"AXIS", "EXPANDDIM", "reverseOperand", "shape", "trans_a", "trans_b", "l1_to_l0_transpose"}
_OF_LAYOUT = {"is_nz", "matmul_nz_attr", "inner_value", "outer_value", "curH", "curW", "act_k", "act_m", "act_n"}
_OF_CASTS = {"mode", "satmode"}
_OF_NO_EFFECT = {"validShape", "l1_to_l0_offset", "l1_to_l0_tile", "remain_redundant_op_flag", "isInplace"}
_KNOWN_OPTIONS = _UNDERSTOOD | _OF_LAYOUT | _OF_CASTS | _OF_NO_EFFECT


def translate(functions: Sequence[Function]) -> Imported:
    """Make one graph of the functions side by side. Inputs and outputs go by position. Raises `Rejected`."""
    writer = Writer(Names())
    parts = [_Translation(function, writer) for function in functions]
    outputs = {name: value for part in parts for name, value in part.outputs().items()}
    params = tuple(param for part in parts for param in part.params)
    body = Region(params, tuple(writer.ops), tuple(outputs.values()))
    module = ir.Module({"main": ir.Function("main", body)}, outputs=tuple(outputs), properties=("normalized",))
    return Imported(module, tensors={value.name: value.name for part in parts for value in part.values.values()})


class _Translation:
    def __init__(self, function: Function, writer: Writer) -> None:
        if sum(tensor.size or 0 for tensor in function.listed) > MAX_ELEMENTS:
            raise Rejected(f"Its tensors have more than {MAX_ELEMENTS:,} elements.")
        self.function, self.writer = function, writer
        inputs = [function.tensors[magic] for magic in function.incasts if magic in function.tensors]
        self.params = [
            Value(f"input {position} of {function.name}", Type(DTYPE, self._valid_shape(tensor)))
            for position, tensor in enumerate(inputs)
        ]
        self.values = {tensor.magic: param for tensor, param in zip(inputs, self.params, strict=True)}

    def outputs(self) -> dict[str, str]:
        function = self.function
        for magic in self._needed():
            self._write(function.tensors[magic])
        if not function.outcasts or not set(function.outcasts) <= self.values.keys():
            raise Rejected(f"@{function.name} has no outputs, or one that no op here makes.")
        return {f"output {k} of {function.name}": self.values[magic].name for k, magic in enumerate(function.outcasts)}

    def _needed(self) -> list[int | None]:
        """List the written tensors that the outputs need, each after those that it is made from."""
        needs: dict[int | None, list[int | None]] = {}
        waiting: list[int | None] = list(self.function.outcasts)
        while waiting:
            if (magic := waiting.pop()) not in needs and (writers := self.function.producers[magic]):
                needs[magic] = [read for op in writers for read in op.ioperands]
                waiting += needs[magic]
        try:
            return [magic for magic in TopologicalSorter(needs).static_order() if magic in needs]
        except CycleError:
            raise Rejected(f"@{self.function.name} reads back what it stores.") from None

    def _write(self, tensor: Tensor) -> None:
        writers, shape = self.function.producers[tensor.magic], self._valid_shape(tensor)
        for op in writers:
            _require_known_options(op)
        self._stand_for(writers[0])
        try:
            if all(op.opcode in ("ASSEMBLE", *STORES) for op in writers):
                value = self._assembled(tensor, writers)
            elif len(writers) > 1:
                raise Rejected(f"{writers[1].opcode} has no meaning here, as one of several ops that write a tensor.")
            elif writers[0].ooperands[0] != tensor.magic:
                raise Rejected(f"The second output of {writers[0].label} has no meaning here.")
            elif writers[0].opcode in ("VIEW", *LOADS):
                value = self._loaded(writers[0], shape)
            else:
                value = meaning_of(self.writer, Use(writers[0], self._operands(writers[0]), shape))
            name = f"tensor {tensor.magic} of {self.function.name}"
            value = self.writer.emit("broadcast", self.writer.resized(value, shape), name=name, shape=shape)
        except (IllTyped, TypeError, IndexError, ValueError, OverflowError):
            raise Rejected(f"{writers[0].label} has operands that it has no meaning for here.") from None
        self.values[tensor.magic] = value

    def _loaded(self, op: Operation, shape: Shape) -> Value:
        """Take a box of a tensor. A transposing load has its offsets in the source, and its sizes in the result."""
        [whole], source = self._operands(op), self.function.tensors[op.ioperands[0]]
        box = _box(op, self.function)
        extent = _static(op, box.valid) or shape
        if transposes := op.option("l1_to_l0_transpose") or op.opcode in TRANSPOSING_LOADS:
            extent = (*extent[:-2], extent[-1], extent[-2])
        tile = self.writer.box(whole, _start(op, box, source, extent), extent)
        return self.writer.swapped(tile) if transposes else tile

    def _assembled(self, tensor: Tensor, writers: Sequence[Operation]) -> Value:
        """Scatter all the parts at once. What none of them writes is undefined, and what lands outside is lost."""
        writer, shape = self.writer, self._valid_shape(tensor)
        size = math.prod(shape)
        places, parts = [], []
        for op in writers:
            self._stand_for(op)
            [part], box = self._operands(op), _box(op, self.function)
            extent = _static(op, box.valid) or shape_of(part)
            places.append(_positions(_start(op, box, tensor, extent), extent, shape))
            parts.append(writer.emit("reshape", writer.resized(part, extent), shape=(places[-1].size,)))
        self._stand_for(writers[_most_astray(places, size)])
        indices = writer.emit("const", value=Constant(np.concatenate(places)))
        updates = writer.emit("concat", *parts, axis=0)
        whole = writer.emit("scatter", writer.filled((size + 1,), UNDEFINED), indices, updates, axis=0, combine="set")
        return writer.emit("reshape", writer.resized(whole, (size,)), shape=shape)

    def _stand_for(self, op: Operation) -> None:
        self.writer.origin = (f"{self.function.name} {op.label}",)

    def _operands(self, op: Operation) -> list[Value]:
        if not self.values.keys() >= set(op.ioperands):
            raise Rejected(f"{op.label} reads a tensor that is written under another name.")
        return [self.values[magic] for magic in op.ioperands if magic is not None]

    def _valid_shape(self, tensor: Tensor) -> Shape:
        sizes = [concrete(each) for each in tensor.dynvalidshape] or tensor.shape
        shape = tuple(size for size in sizes if size is not None and size >= 0)
        if tensor.size is None or len(shape) != len(tensor.shape):
            raise Rejected(f"Tensor {tensor.magic} has a dynamic shape.")
        if not is_float(self.function.dtype(tensor) or ""):
            raise Rejected(f"Tensor {tensor.magic} holds no floats.")
        return tuple(map(min, shape, tensor.shape))


def _require_known_options(op: Operation) -> None:
    if unknown := [name for name in op.options_set if name not in _KNOWN_OPTIONS]:
        raise Rejected(f"{op.opcode} has no meaning here with the option {unknown[0]}.")


def _box(op: Operation, function: Function) -> Box:
    if (box := box_of(op, function)) is None:
        raise Rejected(f"{op.label} has an `attr` that cannot be read.")
    if math.prod(size for size in box.valid if size) > MAX_ELEMENTS:
        raise Rejected(f"{op.label} has a valid shape of more than {MAX_ELEMENTS:,} elements.")
    return box


def _start(op: Operation, box: Box, whole: Tensor, extent: Shape) -> Shape:
    """Return where a box begins in a tensor.

    If that is a part of a raw tensor, some passes count from the start of the one, and some from that of the other.
    """
    own = _static(op, box.offsets)
    of_raw = tuple(offset - base for offset, base in zip(own, whole.offset or [0] * len(own), strict=True))

    def fits(start: Shape) -> bool:
        return all(0 <= first <= limit - size for first, size, limit in zip(start, extent, whole.shape, strict=True))

    if own != of_raw and fits(own) and fits(of_raw):
        raise Rejected(f"{op.label} has offsets that could count from tensor {whole.magic}, or from its raw tensor.")
    return own if fits(own) else of_raw


def _static(op: Operation, sizes: Sizes) -> Shape:
    if None in sizes:
        raise Rejected(f"{op.label} has a dynamic offset or valid shape.")
    return tuple(size for size in sizes if size is not None)


def _most_astray(places: Sequence[Array], size: int) -> int:
    """Find the part of which the largest share lands outside its tensor, or on another part."""
    is_wrong = np.bincount(np.concatenate(places), minlength=size + 1) > 1
    is_wrong[size] = True
    return int(np.argmax([np.count_nonzero(is_wrong[each]) / max(each.size, 1) for each in places]))


def _positions(start: Shape, extent: Shape, shape: Shape) -> Array:
    """Number a box's elements as the tensor does. Those outside it all get the number after its last."""
    axes = np.ix_(*(np.arange(first, first + size) for first, size in zip(start, extent, strict=True)))
    flat, is_inside = np.zeros(extent, np.int64), np.ones(extent, bool)
    for indices, size in zip(axes, shape, strict=True):
        flat = flat * size + indices
        is_inside &= (indices >= 0) & (indices < size)
    return np.where(is_inside, flat, math.prod(shape)).ravel()
