"""Writes dumped functions in our IR, if their shapes and offsets are all static and each op is one of the few here.

Every float becomes float64 and casts between floats are dropped, so that two tilings of one computation agree closely.
"""

import math
from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from tilegate import ir
from tilegate.adapters.pypto.dump import Function, Operation, Tensor, concrete
from tilegate.errors import Rejected
from tilegate.frontends.source import Imported
from tilegate.ir import Constant, Op, Region, Type, Value
from tilegate.ir.dtypes import is_float
from tilegate.ir.rewrite import Names
from tilegate.ops import PRIMITIVES, IllTyped

MAX_ELEMENTS = 1 << 26  # in all of a function's tensors
DTYPE = "float64"

_ELEMENTWISE = {
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "MAXIMUM": "max",
    "PAIRMAX": "max",
    "PAIRSUM": "add",
    "ABS": "abs",
    "EXP": "exp",
    "SQRT": "sqrt",
    **dict.fromkeys(["CAST", "CONVERT", "DUPLICATE", "REGISTER_COPY"], "identity"),
}
_ROWWISE = {"ROWMAX_SINGLE": "max", "ROWSUM_SINGLE": "add"}


def translate(functions: Sequence[Function]) -> Imported:
    """Make one graph of the functions side by side. Inputs and outputs go by position. Raises `Rejected`."""
    names = Names()
    parts = [_Translation(function, names) for function in functions]
    outputs = {name: value for part in parts for name, value in part.outputs().items()}
    params = tuple(param for part in parts for param in part.params)
    body = Region(params, tuple(op for part in parts for op in part.ops), tuple(outputs.values()))
    module = ir.Module({"main": ir.Function("main", body)}, outputs=tuple(outputs), properties=("normalized",))
    return Imported(module, tensors={value.name: value.name for part in parts for value in part.values.values()})


class _Translation:
    def __init__(self, function: Function, names: Names) -> None:
        _require_static_floats(function)
        self.function, self.names = function, names
        self.ops: list[Op] = []
        self.origin: tuple[str, ...] = ()
        inputs = [function.tensors[magic] for magic in function.incasts if magic in function.tensors]
        self.params = [Value(f"input {k} of {function.name}", _type(tensor)) for k, tensor in enumerate(inputs)]
        self.values = {tensor.magic: param for tensor, param in zip(inputs, self.params, strict=True)}

    def outputs(self) -> dict[str, str]:
        function = self.function
        written = [magic for op in function.operations for magic in op.ooperands[:1]]
        needs = {magic: [read for op in function.producers[magic] for read in op.ioperands] for magic in written}
        for magic in TopologicalSorter(needs).static_order():
            if magic in needs:
                self._write(function.tensors[magic])
        if not function.outcasts or not set(function.outcasts) <= self.values.keys():
            raise Rejected(f"@{function.name} has no outputs, or one that no op here makes.")
        return {f"output {k} of {function.name}": self.values[magic].name for k, magic in enumerate(function.outcasts)}

    def _write(self, tensor: Tensor) -> None:
        writers = self.function.producers[tensor.magic]
        self.origin = (f"{self.function.name} {writers[0].label}",)
        try:
            if all(op.opcode == "ASSEMBLE" for op in writers):
                value = self._assembled(tensor, writers)
            elif len(writers) == 1:
                value = self._computed(writers[0], tensor)
            else:
                raise Rejected(f"{writers[1].opcode} has no meaning here, as one of several ops that write a tensor.")
            name = f"tensor {tensor.magic} of {self.function.name}"
            self.values[tensor.magic] = self._emit("broadcast", value, name=name, shape=tuple(tensor.shape))
        except (IllTyped, TypeError, IndexError, ValueError):
            raise Rejected(f"{writers[0].label} has operands that it has no meaning for here.") from None

    def _computed(self, op: Operation, result: Tensor) -> Value:
        operands, shape = self._operands(op), tuple(result.shape)
        match op.opcode:
            case "VIEW":
                start = _start(op, self.function.tensors[op.ioperands[0]], result)
                return self._emit("slice", operands[0], start=start, step=(1,) * len(shape), shape=shape)
            case "RESHAPE":
                return self._emit("reshape", operands[0], shape=shape)
            case "A_MUL_B" | "A_MULACC_B" if not _has_options(op) and len(operands) == 2 + (op.opcode == "A_MULACC_B"):
                return self._emit("matmul", *operands, batch=len(shape) - 2, contract=1)
            case opcode if opcode in _ELEMENTWISE:
                return self._emit(_ELEMENTWISE[opcode], *operands)
            case opcode if opcode in _ROWWISE and shape == (*operands[0].type.shape[:-1], 1):
                return self._emit("reduce", operands[0], axes=(len(shape) - 1,), combine=_ROWWISE[opcode])
        raise Rejected(f"{op.opcode} has no meaning here.")

    def _assembled(self, tensor: Tensor, writers: Sequence[Operation]) -> Value:
        """Scatter all the parts at once. What none of them writes is NaN."""
        size = math.prod(tensor.shape)
        positions, places, parts = np.arange(size).reshape(tensor.shape), [], []
        for op in writers:
            part = self.function.tensors[op.ioperands[0]]
            window = zip(_start(op, tensor, part), part.shape, strict=True)
            places.append(positions[tuple(slice(start, start + extent) for start, extent in window)].ravel())
            parts.append(self._emit("reshape", self._operands(op)[0], shape=(places[-1].size,)))
        unwritten = self._emit("fill", dtype=DTYPE, shape=(size,), value=math.nan)
        indices = self._emit("const", value=Constant(np.concatenate(places)))
        whole = self._emit("scatter", unwritten, indices, self._emit("concat", *parts, axis=0), axis=0, combine="set")
        return self._emit("reshape", whole, shape=tuple(tensor.shape))

    def _operands(self, op: Operation) -> list[Value]:
        if not self.values.keys() >= set(op.ioperands):
            raise Rejected(f"{op.label} reads a tensor that is written under another name.")
        return [self.values[magic] for magic in op.ioperands if magic is not None]

    def _emit(self, kind: str, *operands: Value, name: str | None = None, **attrs: Any) -> Value:
        op = Op(kind, tuple(operand.name for operand in operands), (), attrs, origin=self.origin)
        infer = PRIMITIVES[kind].infer
        assert infer is not None
        fewest, most = PRIMITIVES[kind].operands
        if not fewest <= len(operands) <= most:
            raise IllTyped("it has too many or too few operands")
        result = Value(name or self.names.fresh(kind), infer(op, *(operand.type for operand in operands)))
        self.ops.append(Op(kind, op.operands, (result,), attrs, origin=self.origin))
        return result


def _type(tensor: Tensor) -> Type:
    return Type(DTYPE, tuple(tensor.shape))


def _require_static_floats(function: Function) -> None:
    for tensor in function.listed:
        if tensor.size is None or [concrete(each) for each in tensor.dynvalidshape] not in ([], tensor.shape):
            raise Rejected(f"Tensor {tensor.magic} has a dynamic shape.")
        if not is_float(function.dtype(tensor) or ""):
            raise Rejected(f"Tensor {tensor.magic} holds no floats.")
    if sum(tensor.size or 0 for tensor in function.listed) > MAX_ELEMENTS:
        raise Rejected(f"Its tensors have more than {MAX_ELEMENTS:,} elements.")


def _has_options(op: Operation) -> bool:
    """Tell whether a matmul transposes or applies an activation."""
    attrs = op.op_attr if isinstance(op.op_attr, dict) else {}
    return any(value for key, value in attrs.items() if "trans" in key.lower() or "relu" in key.lower())


def _start(op: Operation, whole: Tensor, part: Tensor) -> tuple[int, ...]:
    """Return where a part begins. `attr` is a tier, then static and symbolic offsets, counted in newer files."""
    rank = len(whole.shape)
    offsets: list[Any] = op.attr[1:]
    symbolic = []
    if len(offsets) != rank:
        offsets, symbolic = op.attr[2 : 2 + rank], op.attr[3 + rank :][: sum(op.attr[2 + rank : 3 + rank])]
    offsets = list(map(concrete, symbolic)) or offsets
    if not all(isinstance(offset, int) for offset in offsets):
        raise Rejected(f"{op.label} has a dynamic offset.")
    starts = tuple(offset - base for offset, base in zip(offsets, whole.offset or [0] * rank, strict=True))
    axes = zip(starts, part.shape, whole.shape, strict=True)
    if any(start < 0 or start + size > limit for start, size, limit in axes):
        raise Rejected(f"{op.label} reaches outside tensor {whole.magic}.")
    return starts
