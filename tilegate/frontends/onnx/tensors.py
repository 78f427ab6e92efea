"""ONNX's tensors and types, as numpy's and the IR's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tilegate.errors import Rejected
from tilegate.frontends.onnx.files import ExternalData, is_external, tensors_in
from tilegate.ir import Type
from tilegate.ir.dtypes import DTYPES, STRING, Array, dtype_name, numpy_dtype
from tilegate.ops.primitive import IllTyped, require

MAX_SPARSE_BYTES = 2**31
_INLINE_ELEMENTS = 1024


def dtype_of(code: int) -> str:
    try:
        name = dtype_name(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise IllTyped(f"{code} is not one of ONNX's element types") from None
    require(name in DTYPES or name == STRING, f"{name} is not supported")
    return name


def code_of(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


def type_proto(type_: Type) -> onnx.TypeProto:
    shape = [size if isinstance(size, int) else str(size) for size in type_.shape]
    return helper.make_tensor_type_proto(code_of(type_.dtype), shape)


def inline_array(tensor: onnx.TensorProto) -> Array:
    """Read a tensor's own data. Raises `ValueError` if it is malformed, or names a file."""
    if is_external(tensor):
        raise ValueError("it names external data")
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"its shape is {list(tensor.dims)}")
    try:
        dtype_of(tensor.data_type)
        return numpy_helper.to_array(tensor)
    except IllTyped as problem:
        raise ValueError(str(problem)) from None
    except UnicodeDecodeError:
        raise ValueError("its strings are not UTF-8") from None
    except (ValueError, TypeError, IndexError):
        raise ValueError(f"its data does not fit its shape, {list(tensor.dims)}") from None


def parse_value(content: bytes, container: str) -> tuple[str, Any] | None:
    """Read the name and value in a `.pb` file, or return None if it is not one."""
    kinds: dict[str, tuple[Any, Any]] = {
        "sequence": (onnx.SequenceProto, numpy_helper.to_list),
        "optional": (onnx.OptionalProto, numpy_helper.to_optional),
        "map": (onnx.MapProto, numpy_helper.to_dict),
    }
    message, convert = kinds.get(container, (onnx.TensorProto, inline_array))
    try:
        proto = message.FromString(content)
    except DecodeError:
        return None
    if any(map(is_external, tensors_in(proto))):
        raise Rejected(f"The tensor {proto.name!r} names external data, which only a model may.")
    return (proto.name, convert(proto)) if container or proto.data_type else None


class Weights:
    """Takes the large tensors out of a model. Each is left as a stub, external, whose location is its number here."""

    def __init__(self, model: onnx.ModelProto, external: ExternalData, taken: Mapping[int, Array]) -> None:
        """Read every tensor. `taken` has the raw data that some of the graph's initializers were parsed without."""
        self.arrays: list[Array] = []
        initializers = list(model.graph.initializer)  # held, so that each stays the same object
        raw = {id(initializers[index]): data for index, data in taken.items()}
        for tensor in tensors_in(model):
            try:
                if is_external(tensor):
                    array = external_array(tensor, external)
                else:
                    array = _raw_array(tensor, raw[id(tensor)]) if id(tensor) in raw else inline_array(tensor)
            except (ValueError, IllTyped) as problem:
                raise Rejected(f"The tensor {tensor.name!r} cannot be read: {problem}.") from None
            if array.size > _INLINE_ELEMENTS or is_external(tensor) or id(tensor) in raw:
                tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
                tensor.data_location = onnx.TensorProto.EXTERNAL
                tensor.external_data.add(key="location", value=str(len(self.arrays)))
                self.arrays.append(array)

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        return self.arrays[int(tensor.external_data[0].value)] if is_external(tensor) else inline_array(tensor)

    def restored(self, graph: onnx.GraphProto) -> onnx.GraphProto:
        """Copy a subgraph, with its tensors back in place of their stubs."""
        copy = onnx.GraphProto()
        copy.CopyFrom(graph)
        for tensor in filter(is_external, tensors_in(copy)):
            tensor.CopyFrom(numpy_helper.from_array(self.array(tensor), tensor.name))
        return copy

    def _dense(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices, shape = self.array(sparse.values), self.array(sparse.indices), tuple(sparse.dims)
        size = math.prod(shape) * values.itemsize
        require(
            size <= MAX_SPARSE_BYTES, f"a sparse tensor of {size:,} bytes is past the limit of {MAX_SPARSE_BYTES:,}"
        )
        try:
            dense = np.zeros(shape, values.dtype)
            dense[np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)] = values
        except (ValueError, TypeError, IndexError):
            raise IllTyped(f"a sparse tensor's indices and values do not fit its shape, {list(shape)}") from None
        return dense


def _raw_array(tensor: onnx.TensorProto, data: Array) -> Array:
    dtype, shape = DTYPES.get(dtype_of(tensor.data_type)), tuple(tensor.dims)
    if dtype and dtype.bits >= 8 and min(shape, default=0) >= 0 and math.prod(shape) * dtype.bits == 8 * data.size:
        data.flags.writeable = False
        return data.view(dtype.numpy).reshape(shape)
    tensor.raw_data = data.tobytes()  # packed, or malformed
    return inline_array(tensor)


def external_array(tensor: onnx.TensorProto, external: ExternalData) -> Array:
    name, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    require(name in DTYPES and min(shape, default=0) >= 0, f"external data cannot hold {name}{list(shape)}")
    dtype = DTYPES[name]
    data = external.bytes_of(tensor, (math.prod(shape) * dtype.bits + 7) // 8)
    if dtype.bits < 8:  # packed in the file, and a byte each in numpy
        return inline_array(onnx.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(data)))
    return np.frombuffer(data, dtype.numpy).reshape(shape)
