"""The meaning of a `host` op: a small ONNX model, run by ONNX's reference interpreter."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tilegate.ir import Attrs
from tilegate.ops.primitive import Trap


def tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor anywhere in a protobuf: in attributes, subgraphs, functions and sparse tensors too."""
    stack = [message]
    while stack:
        part = stack.pop()
        if isinstance(part, onnx.TensorProto):
            yield part
            continue
        for field, value in part.ListFields():
            if field.message_type is not None:
                stack.extend([value] if isinstance(value, Message) else value)


def run(attrs: Attrs, operands: Sequence[Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    try:
        model = onnx.load_model_from_string(attrs["model"].array.tobytes())
    except DecodeError:
        raise Trap("host-op-failed", "its `model` is not ONNX") from None
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors_in(model)):
        raise Trap("host-op-failed", "its `model` names external data, which a host op may not")
    try:
        feeds = {given.name: operand for given, operand in zip(model.graph.input, operands, strict=True)}
        results: Any = ReferenceEvaluator(model).run(None, feeds)
    except MemoryError:
        raise
    except Exception as problem:
        raise Trap("host-op-failed", f"{type(problem).__name__}: {problem}") from problem
    return [np.asarray(result) if isinstance(result, np.generic) else result for result in results]
