"""What a module's entry functions take and give. Together they count as one graph."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import tvm
from tvm import relax, tirx

from tilegate.adapters.recordings.wire import Unsupported
from tilegate.adapters.tvm.modules import entries, has_relax

Shape = list[int | str] | None  # a dynamic size is its name


class Entry(NamedTuple):
    """An entry function, with the names of its inputs, nested as its parameters are."""

    function: str
    inputs: list[Any]
    prefix: str  # of its outputs' names


def describe(module: Any) -> tuple[list[Entry], list[tuple[str, str, Shape]], list[tuple[str, str | None, Shape]]]:
    """Return the entries, the inputs and the outputs. Each buffer of a bare kernel is both of those."""
    found: list[Entry] = []
    inputs: list[tuple[str, str, Shape]] = []
    outputs: list[tuple[str, str | None, Shape]] = []

    def named(name: str, type_: Any) -> Any:
        if isinstance(type_, tvm.ir.TupleType):
            return [named(f"{name}.{index}", each) for index, each in enumerate(type_.fields)]
        dtype, shape = tensor_type(type_)
        if dtype is None or shape is None or not all(isinstance(each, int) or each.isidentifier() for each in shape):
            raise Unsupported(f"the input {name} is {type_}, and not a tensor whose sizes are numbers or plain names")
        while any(name == other for other, _, _ in inputs):
            name += "'"
        inputs.append((name, dtype, shape))
        return name

    for name, function in (public := entries(module)).items():
        prefix, start = f"{name}." if len(public) > 1 else "", len(inputs)
        found.append(Entry(name, [named(prefix + each.name, each.ty) for each in function.params], prefix))
        if has_relax(module):
            outputs += [(output_name(prefix, k), *tensor_type(each)) for k, each in enumerate(_leaves(function.ret_ty))]
        else:
            outputs += [(updated(port), dtype, shape) for port, dtype, shape in inputs[start:]]
    return found, inputs, outputs


def output_name(prefix: str, position: int) -> str:
    return f"{prefix}output{position}"


def updated(name: str) -> str:
    return f"updated {name}"


def tensor_type(type_: Any) -> tuple[str | None, Shape]:
    """Return a tensor's or a buffer's dtype and shape, as far as they are known."""
    if not isinstance(type_, relax.TensorType | tirx.buffer.BufferType):
        return None, None
    sizes = type_.shape if isinstance(type_, tirx.buffer.BufferType) else getattr(type_.shape, "values", None)
    shape = None if sizes is None else [int(each) if isinstance(each, tirx.IntImm) else str(each) for each in sizes]
    return None if type_.dtype is None else str(type_.dtype), shape


def _leaves(type_: Any) -> Iterator[Any]:
    if isinstance(type_, tvm.ir.TupleType):
        for each in type_.fields:
            yield from _leaves(each)
    else:
        yield type_
