"""Asks ONNX, and ONNX Runtime for its own ops, about the model of a host op without running it."""

import re
from collections.abc import Mapping
from typing import Any

import onnx
from onnx import helper

from tilegate.frontends.onnx.registry import schema_of, standard
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.structure import nodes_in
from tilegate.frontends.onnx.tensors import dtype_of
from tilegate.ir import Size, Type
from tilegate.ir.dtypes import OBJECT

HOST_OPSET = 21  # of the nodes that tilegate itself adds; every ONNX Runtime that it supports takes this one
_HOST_IR_VERSION = 10


def backdate(model: onnx.ModelProto) -> None:
    """Lower a model's versions in place, as far as keeps its meaning. ONNX Runtime refuses those newer than itself."""
    model.ir_version = min(model.ir_version, _HOST_IR_VERSION)
    for opset in model.opset_import:
        if not standard(opset.domain) and opset.version > HOST_OPSET:
            names = {node.op_type for node in nodes_in(model.graph) if not standard(node.domain)}
            schemas = (schema_of("", name, opset.version) for name in names)
            opset.version = max([HOST_OPSET, *(schema.since_version for schema in schemas if schema)])


def onnx_runtime_loads(model: onnx.ModelProto) -> bool:
    return _onnx_runtime_outputs(model) is not None


def inferred_types(model: onnx.ModelProto, spelled: Mapping[str, Size]) -> list[Type] | None:
    """Infer the types of a model's outputs, or return None. `spelled` has the sizes that its inputs' labels mean."""
    [node] = model.graph.node
    if onnx.defs.has(node.op_type, node.domain):
        try:
            found = [output.type for output in onnx.shape_inference.infer_shapes(model).graph.output]
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return None
    else:
        found = _onnx_runtime_outputs(model) or [onnx.TypeProto()]
    types = [type_ for each in found if (type_ := _complete(each, spelled))]
    return types if len(types) == len(found) else None


def _complete(type_: onnx.TypeProto, spelled: Mapping[str, Size]) -> Type | None:
    if type_.HasField("sequence_type"):
        return Type(OBJECT)
    tensor = type_.tensor_type
    shape = [dim.dim_value if dim.HasField("dim_value") else spelled.get(dim.dim_param) for dim in tensor.shape.dim]
    if not tensor.elem_type or not tensor.HasField("shape") or None in shape:
        return None
    return Type(dtype_of(tensor.elem_type), tuple(size for size in shape if size is not None))


def _onnx_runtime_outputs(model: onnx.ModelProto) -> list[onnx.TypeProto] | None:
    """Get the types that ONNX Runtime gives a model's outputs, or None if it cannot load the model."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    backdate(copy)
    try:
        session = start_session(copy.SerializeToString())
    except Exception:  # its errors have no base class
        return None
    return [_type_proto(output) for output in session.get_outputs()]


def _type_proto(output: Any) -> onnx.TypeProto:
    """Read one of a session's outputs. It shows an unknown rank as a scalar's, so neither counts as known."""
    tensor = re.fullmatch(r"tensor\((\w+)\)", output.type)
    if not tensor or not output.shape:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(onnx.TensorProto.DataType.Value(tensor[1].upper()), output.shape)
