"""Writes a `Model` as a TFLite file."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from tilegate.frontends.tflite import schema
from tilegate.frontends.tflite.model import IDENTIFIER, Graph, Model, Operator, TensorInfo
from tilegate.ir.dtypes import Array

_ALIGNMENT = 16  # of a weight, as the schema asks
_LAST_SHORT_CODE = 127  # an op's code also stands in an older field, of one byte


def serialised(model: Model) -> bytes:
    return _Writer().model(model)


def _number(names: dict[int, str], name: str) -> int:
    return next(number for number, each in names.items() if each == name)


def _dense(operator: Operator, graph: Graph) -> Operator:
    """Make a DENSIFY a reshape that does nothing, since its weight is written dense."""
    if operator.kind != "DENSIFY":
        return operator
    shape = graph.tensors[operator.inputs[0]].shape
    return Operator("RESHAPE", operator.inputs, operator.outputs, "ReshapeOptions", {"new_shape": shape})


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()
        self.buffers = [self._table("Buffer")]  # the first is always empty
        self.codes: dict[tuple[str, int, str], int] = {}

    def model(self, model: Model) -> bytes:
        graphs = [self._graph(graph) for graph in model.graphs]
        codes = [self._code(*key) for key in self.codes]
        root = self._table(
            "Model",
            version=schema.VERSION,
            operator_codes=self._list(codes),
            subgraphs=self._list(graphs),
            buffers=self._list(self.buffers),
        )
        self.builder.Finish(root, IDENTIFIER)
        return bytes(self.builder.Output())

    def _graph(self, graph: Graph) -> int:
        return self._table(
            "SubGraph",
            tensors=self._list([self._tensor(each) for each in graph.tensors]),
            operators=self._list([self._operator(_dense(each, graph)) for each in graph.operators]),
            inputs=graph.inputs,
            outputs=graph.outputs,
        )

    def _tensor(self, info: TensorInfo) -> int:
        quantisation = None
        if info.quantisation is not None:
            quantisation = self._table(
                "QuantizationParameters",
                scale=np.array(info.quantisation.scales, np.float32),
                zero_point=np.array(info.quantisation.zeros, np.int64),
                quantized_dimension=info.quantisation.axis,
            )
        return self._table(
            "Tensor",
            name=info.name,
            type=_number(schema.DTYPES, info.dtype),
            shape=info.shape,
            shape_signature=info.signature,
            quantization=quantisation,
            buffer=0 if info.data is None else self._buffer(info.data),
            is_variable=info.is_variable,
        )

    def _buffer(self, data: Array) -> int:
        content = data.tobytes()
        self.builder.Prep(_ALIGNMENT, len(content))
        self.buffers.append(self._table("Buffer", data=self.builder.CreateByteVector(content)))
        return len(self.buffers) - 1

    def _operator(self, operator: Operator) -> int:
        options = {}
        if table := operator.options_table:
            is_early = table in schema.OPTION_TABLES.values()
            field = "builtin_options" if is_early else "builtin_options2"
            options[field] = self._table(table, **operator.options)
            options[f"{field}_type"] = _number(schema.OPTION_TABLES if is_early else schema.LATER_OPTION_TABLES, table)
        code = operator.kind, operator.version, operator.custom_name
        return self._table(
            "Operator",
            opcode_index=self.codes.setdefault(code, len(self.codes)),
            inputs=operator.inputs,
            outputs=operator.outputs,
            intermediates=operator.intermediates or None,
            **options,
        )

    def _code(self, kind: str, version: int, custom_name: str) -> int:
        number = _number(schema.OPERATORS, kind)
        return self._table(
            "OperatorCode",
            builtin_code=number,
            deprecated_builtin_code=min(number, _LAST_SHORT_CODE),
            version=version,
            custom_code=custom_name or None,
        )

    def _table(self, table: str, /, **fields: Any) -> int:
        """Write one of the schema's tables, without the fields that are None, and return its offset."""
        bindings, names = schema.bindings_of(table), schema.fields_of(table)
        values = {names[field]: self._value(value) for field, value in fields.items() if value is not None}
        bindings.Start(self.builder)
        for name, value in values.items():
            getattr(bindings, f"{table}Add{name}")(self.builder, value)
        offset: int = bindings.End(self.builder)
        return offset

    def _value(self, value: Any) -> Any:
        """Write a string or a vector, and return its offset. A number stands for itself."""
        if isinstance(value, str | bytes):
            return self.builder.CreateString(value)
        if isinstance(value, tuple | list):
            value = np.array(value, np.int32)
        return self.builder.CreateNumpyVector(value) if isinstance(value, np.ndarray) else value

    def _list(self, tables: Sequence[int]) -> int:
        self.builder.StartVector(4, len(tables), 4)
        for offset in reversed(tables):
            self.builder.PrependUOffsetTRelative(offset)
        vector: int = self.builder.EndVector()
        return vector
