"""Reads a TFLite file into a `Model`, and refuses one that is not whole."""

import math
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tflite

from tilegate.errors import Rejected
from tilegate.frontends.tflite import schema
from tilegate.frontends.tflite.model import ABSENT, Graph, Model, Operator, Quantisation, TensorInfo, is_tflite
from tilegate.frontends.tflite.sparsity import densified
from tilegate.ir.dtypes import DTYPES, Array, numpy_dtype

# How the bindings fail on an offset or a length that leads outside the file. They check nothing themselves.
_OUT_OF_BOUNDS = (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError)


class _Damaged(Exception):
    """The file can be read, but contradicts itself."""


def parse(content: bytes, name: str) -> Model:
    """Read a model. Its weights are views of `content`."""
    if not is_tflite(content):
        raise Rejected(f"{name} is not a TFLite model, or is truncated.")
    try:
        return _Reader(content).model()
    except _Damaged as problem:
        raise Rejected(f"{name} is a damaged TFLite model: {problem}.") from None
    except _OUT_OF_BOUNDS:
        raise Rejected(f"{name} is a TFLite model, but is truncated or damaged.") from None


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise _Damaged(problem)


def _vector(table: Any, field: str) -> Array:
    """Read a vector of numbers. The bindings give 0 for one that is absent."""
    found = getattr(table, f"{field}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.empty(0, np.uint8)


def _ints(table: Any, field: str) -> tuple[int, ...]:
    return tuple(_vector(table, field).tolist())


def _tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = content
        self.root = tflite.Model.GetRootAs(content)
        self.buffers = [self._buffer(each) for each in _tables(self.root, "Buffers")]
        self.codes = _tables(self.root, "OperatorCodes")

    def model(self) -> Model:
        version = self.root.Version()
        _require(version == schema.VERSION, f"its schema's version is {version}, not {schema.VERSION}")
        graphs = [self._graph(each) for each in _tables(self.root, "Subgraphs")]
        _require(bool(graphs), "it has no graph")
        for callee in (callee for graph in graphs for operator in graph.operators for callee in operator.callees):
            _require(0 <= callee < len(graphs), f"it runs subgraph {callee}, and has only {len(graphs)}")
        return Model(graphs)

    def _buffer(self, table: Any) -> Array:
        if table.Offset() > 1:  # the data follows the flatbuffer
            return np.frombuffer(self.content, np.uint8, table.Size(), table.Offset())
        return _vector(table, "Data")

    def _graph(self, table: Any) -> Graph:
        tensors = [self._tensor(each) for each in _tables(table, "Tensors")]
        operators = [self._operator(each) for each in _tables(table, "Operators")]
        inputs, outputs = _ints(table, "Inputs"), _ints(table, "Outputs")
        named = [*inputs, *outputs]
        for operator in operators:
            named += [*operator.outputs, *operator.intermediates]
            named += [index for index in operator.inputs if index != ABSENT]
        for index in named:
            _require(0 <= index < len(tensors), f"it names tensor {index}, and has only {len(tensors)}")
        return Graph(_uniquely_named(tensors, first=[*inputs, *outputs]), operators, inputs, outputs)

    def _tensor(self, table: Any) -> TensorInfo:
        name, shape = _text(table.Name()), _ints(table, "Shape")
        dtype = schema.DTYPES.get(table.Type(), f"type {table.Type()}")
        _require(min(shape, default=0) >= 0, f"the tensor {name!r} has the shape {list(shape)}")
        signature = _ints(table, "ShapeSignature")
        quantisation = table.Quantization()
        if quantisation is not None and quantisation.DetailsType():
            dtype = f"{dtype} with blockwise or custom quantisation"
        info = TensorInfo(
            name,
            dtype,
            shape,
            signature if len(signature) == len(shape) else None,
            _quantisation(quantisation, name, shape),
            is_variable=table.IsVariable(),
        )
        stored = self.buffers[table.Buffer()] if table.Buffer() else np.empty(0, np.uint8)
        if dtype not in DTYPES or not stored.size:
            return info
        data = _elements(stored, info, table.Sparsity())
        return replace(info, dtype="int8" if dtype == "int4" else dtype, data=data)

    def _operator(self, table: Any) -> Operator:
        code = self.codes[table.OpcodeIndex()]
        options_table, options = _options(table)
        return Operator(
            schema.OPERATORS.get(code.BuiltinCode(), f"BUILTIN_{code.BuiltinCode()}"),
            _ints(table, "Inputs"),
            _ints(table, "Outputs"),
            options_table,
            options,
            _ints(table, "Intermediates"),
            code.Version(),
            _text(code.CustomCode()),
        )


def _quantisation(table: Any, name: str, shape: Sequence[int]) -> Quantisation | None:
    if table is None or not (scales := _vector(table, "Scale")).size:
        return None
    zeros = _vector(table, "ZeroPoint")
    _require(zeros.size in (0, 1, scales.size), f"{name!r} has {scales.size} scales and {zeros.size} zero points")
    zeros = np.broadcast_to(zeros if zeros.size else 0, scales.shape)
    # Early converters gave a bias the axis of its layer's weights.
    axis = table.QuantizedDimension() if len(shape) > 1 else 0
    fits = scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size)
    _require(fits, f"{name!r} has {scales.size} scales for axis {axis} of {list(shape)}")
    return Quantisation(scales, zeros, axis)


def _elements(stored: Array, info: TensorInfo, sparsity: Any) -> Array:
    """Decode a weight. One of 4 bits is widened to 8, as LiteRT does before it multiplies."""
    count, dtype = math.prod(info.shape), numpy_dtype(info.dtype)
    if info.dtype == "int4":
        flat = (np.stack([stored << 4, stored], axis=1).view(np.int8) >> 4).ravel()
    else:
        flat = stored[: stored.size - stored.size % dtype.itemsize].view(dtype)
    if sparsity is not None:
        return densified(flat, info.shape, sparsity)
    _require(flat.size >= count, f"{info.name!r} has {count:,} elements, and data for {flat.size:,}")
    return np.require(flat[:count], requirements="A").reshape(info.shape)


def _options(operator: Any) -> tuple[str, dict[str, Any]]:
    if operator.BuiltinOptionsType():
        name, found = schema.OPTION_TABLES.get(operator.BuiltinOptionsType()), operator.BuiltinOptions()
    else:
        name, found = schema.LATER_OPTION_TABLES.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2()
    if name in (None, "NONE") or found is None:
        return "", {}
    assert name is not None
    table = getattr(schema.bindings_of(name), name)()
    table.Init(found.Bytes, found.Pos)
    return name, {
        option: _vector(table, field) if hasattr(table, f"{field}AsNumpy") else getattr(table, field)()
        for option, field in schema.fields_of(name).items()
    }


def _uniquely_named(tensors: Sequence[TensorInfo], first: Sequence[int]) -> list[TensorInfo]:
    """Add its position to a name that is empty or taken. The tensors listed as `first` have the first claim."""
    named, taken = list(tensors), {""}
    for index in dict.fromkeys([*first, *range(len(tensors))]):
        name = tensors[index].name
        while name in taken:
            name = f"{name or 'tensor'}_{index}"
        taken.add(name)
        named[index] = replace(tensors[index], name=name)
    return named
