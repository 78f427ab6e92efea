"""ONNX Runtime on a float32 copy of a model, for when it lacks only the kernels of another float type."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tilegate.frontends.onnx.files import ExternalData, is_external, parts_of, tensors_in
from tilegate.frontends.onnx.sessions import start_session
from tilegate.frontends.onnx.tensors import external_array, inline_array
from tilegate.frontends.source import Arrays
from tilegate.options import Precision
from tilegate.runtimes.onnx_models import Evaluate
from tilegate.runtimes.onnx_runtime import OnnxRuntime
from tilegate.runtimes.onnx_runtime_defects import OnlyInFloat32, typed_parts
from tilegate.runtimes.runtime import NoAnswer, Run, Unimplemented

_OTHER_FLOATS: dict[int | None, np.dtype[Any]] = {
    code: helper.tensor_dtype_to_np_dtype(code)
    for code in (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
}


class OnnxRuntimeInFloat32(OnnxRuntime):
    name = "onnxruntime in float32"
    precision: Precision = "float32"

    @contextmanager
    def load(self, inner: Sequence[str] = ()) -> Iterator[Run]:
        """Load the copy. It shows only the inner values whose own dtype is known, to be cast back to."""
        with self.refusing():
            typed = [name for name in inner if name in self._element_types]
        with super().load(typed) as run:
            yield run

    def start(self, inner: Sequence[str]) -> Evaluate:
        model = self.exposing(inner)
        if not any(map(_names_another_float, typed_parts(model))) or not self._lacks_a_dtype():
            raise Unimplemented("it stands in only where ONNX Runtime lacks the kernels of a float type")
        _convert(model, ExternalData(self.file, model))
        session = start_session(model.SerializeToString(), self.file.folder)

        def evaluate(names: list[str], inputs: Arrays) -> list[Any]:
            results = session.run(names, {name: _in_float32(value) for name, value in inputs.items()})
            return [_cast_back(each, self._element_types.get(name)) for name, each in zip(names, results, strict=True)]

        return evaluate

    def _lacks_a_dtype(self) -> bool:
        """Tell whether the model as it stands wants a kernel, or has bfloat16 ends, which cannot be passed."""
        try:
            session = self.session(())
        except Exception as problem:  # its errors have no base class
            return isinstance(problem, OnlyInFloat32) or "NOT_IMPLEMENTED" in str(problem)
        return any("bfloat16" in port.type for port in (*session.get_inputs(), *session.get_outputs()))

    @cached_property
    def _element_types(self) -> dict[str, int]:
        graph = onnx.shape_inference.infer_shapes(self.file.load()).graph
        return {
            info.name: part.elem_type
            for info in (*graph.value_info, *graph.output)
            for part in parts_of(info)
            if isinstance(part, onnx.TypeProto.Tensor) and part.elem_type
        }


def _names_another_float(place: tuple[Any, str]) -> bool:
    return getattr(*place) in _OTHER_FLOATS


def _convert(model: onnx.ModelProto, external: ExternalData) -> None:
    """Turn every other float of a model to float32, in place."""
    if any(isinstance(part, onnx.NodeProto) and part.op_type == "BitCast" for part in parts_of(model)):
        raise Unimplemented("a BitCast would read other bits in float32")
    for tensor in tensors_in(model):
        if tensor.data_type in _OTHER_FLOATS:
            array = external_array(tensor, external) if is_external(tensor) else inline_array(tensor)
            tensor.CopyFrom(numpy_helper.from_array(_in_float32(array), tensor.name))
    for part, field in filter(_names_another_float, typed_parts(model)):
        setattr(part, field, TensorProto.FLOAT)


def _in_float32(value: Any) -> Any:
    if isinstance(value, list):
        return [_in_float32(item) for item in value]
    if not isinstance(value, np.ndarray) or value.dtype not in _OTHER_FLOATS.values():
        return value
    converted = value.astype(np.float32)
    if (np.isinf(converted) & np.isfinite(value)).any():
        raise NoAnswer("an input or a weight is past the range of float32")
    return converted


def _cast_back(value: Any, element_type: int | None) -> Any:
    if value is None or element_type not in _OTHER_FLOATS:
        return value
    if isinstance(value, list):
        return [_cast_back(item, element_type) for item in value]
    return value.astype(_OTHER_FLOATS[element_type])
