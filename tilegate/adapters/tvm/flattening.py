"""Turns Relax functions into a listing of their ops, at the sizes of one input set."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from tilegate.adapters.recordings.wire import Call, Listing, Packed, Ref, Unsupported
from tilegate.adapters.tvm.ports import Entry, output_name, tensor_type

Scope = dict[Any, Any]  # by variable: a tensor, a plain value, a list of those, or a function

_NARROW_FLOATS = ("float16", "bfloat16", "float8", "float6", "float4")


def pack(array: Any) -> Packed:
    return Packed(array.dtype.name, array.shape, array.tobytes())


def flatten(module: Any, entries: Sequence[Entry], inputs: Mapping[str, Packed], known: frozenset[str]) -> Listing:
    """List a module that has only the ops in `known`. Raises `Unsupported`."""
    flattener = _Flattener(module, inputs, known)
    for entry in entries:
        result = flattener.call(module[entry.function], flattener.arguments(entry.inputs), "")
        leaves = enumerate(_leaves(result))
        flattener.listing.outputs |= {output_name(entry.prefix, k): each for k, each in leaves}
    return flattener.listing


class _Flattener:
    def __init__(self, module: Any, inputs: Mapping[str, Packed], known: frozenset[str]) -> None:
        self.module, self.known, self.listing = module, known, Listing()
        self._types: list[tuple[str, tuple[int, ...]]] = []  # of each tensor
        self._constants: dict[Any, Ref] = {}
        self.listing.inputs = {name: self._new(each.dtype, each.shape) for name, each in inputs.items()}

    def arguments(self, names: Any) -> Any:
        return list(map(self.arguments, names)) if isinstance(names, list) else self.listing.inputs[names]

    def call(self, function: Any, arguments: Sequence[Any], prefix: str) -> Any:
        if not isinstance(function, relax.Function) or len(function.params) != len(arguments):
            raise Unsupported("it calls kernels or packed functions")
        sizes: dict[Any, int] = {}
        for parameter, argument in zip(function.params, arguments, strict=True):
            self._bind_sizes(parameter.ty, argument, sizes)
        function = function.bind_symbolic_vars(sizes) if sizes else function
        scope = dict(zip(function.params, arguments, strict=True))
        for binding in (binding for block in function.body.blocks for binding in block.bindings):
            node = self._unique(prefix + binding.var.name)
            scope[binding.var] = value = self._value(binding.value, scope, node)
            if isinstance(value, Ref):
                self.listing.nodes[node] = value
        return self._value(function.body.body, scope, "output")

    def _unique(self, name: str) -> str:
        return self._unique(f"{name}'") if name in self.listing.nodes else name

    def _bind_sizes(self, type_: Any, argument: Any, sizes: dict[Any, int]) -> None:
        if isinstance(type_, tvm.ir.TupleType):
            for field, part in zip(type_.fields, argument, strict=True):
                self._bind_sizes(field, part, sizes)
        elif isinstance(argument, Ref):
            (dtype, shape), declared = self._types[argument.number], getattr(type_.shape, "values", None)
            if declared is None or len(declared) != len(shape) or str(type_.dtype) != dtype:
                raise Unsupported("a function does not take what it is given")
            for size, actual in zip(declared, shape, strict=True):
                if (sizes.setdefault(size, actual) if isinstance(size, tvm.ir.Var) else _plain(size)) != actual:
                    raise Unsupported("a function does not take what it is given")

    def _value(self, expression: Any, scope: Scope, node: str) -> Any:
        if isinstance(expression, tvm.ir.GlobalVar):
            return self.module[expression]
        if isinstance(expression, tvm.ir.Var) and expression in scope:
            return scope[expression]
        if isinstance(expression, relax.Function):
            return expression
        if isinstance(expression, relax.Tuple):
            return [self._value(each, scope, node) for each in expression.fields]
        if isinstance(expression, relax.TupleGetItem):
            return self._value(expression.tuple_value, scope, node)[expression.index]
        if isinstance(expression, relax.Call):
            return self._op(expression, [self._value(each, scope, node) for each in expression.args], scope, node)
        if isinstance(getattr(expression, "value", None), tvm.runtime.Tensor):
            if expression not in self._constants:
                self._constants[expression] = self._constant(expression.value.numpy())
            return self._constants[expression]
        return _plain(expression.values if isinstance(expression, relax.ShapeExpr) else expression)

    def _op(self, call: Any, arguments: list[Any], scope: Scope, node: str) -> Any:
        if not isinstance(call.op, tvm.ir.Op):
            return self.call(self._value(call.op, scope, node), arguments, f"{node}/")
        name = str(call.op.name)
        if name == "relax.shape_of":
            return list(self._types[arguments[0].number][1])
        if name == "relax.shape_to_tensor":
            return self._constant(np.array(arguments[0], np.int64))
        if name not in self.known:
            raise Unsupported("it calls kernels" if name.startswith("relax.call_") else f"{name} has no meaning here")
        is_tuple = isinstance(call.ty, tvm.ir.TupleType)
        results = [self._result(each) for each in (call.ty.fields if is_tuple else [call.ty])]
        self.listing.calls.append(Call(name, arguments, _attributes(call.attrs), results, node))
        return [ref for ref, _, _ in results] if is_tuple else results[0][0]

    def _result(self, type_: Any) -> tuple[Ref, str, tuple[int, ...]]:
        dtype, shape = tensor_type(type_)
        if dtype is None or shape is None:
            raise Unsupported("the shape of one of its tensors is known only as it runs")
        if dtype.startswith(_NARROW_FLOATS):
            raise Unsupported(f"Relax does not say how sums in {dtype} are rounded")
        sizes = tuple(_plain(type_.shape.values))
        return self._new(dtype, sizes), dtype, sizes

    def _constant(self, array: Any) -> Ref:
        self.listing.constants[ref := self._new(array.dtype.name, array.shape)] = pack(array)
        return ref

    def _new(self, dtype: str, shape: tuple[int, ...]) -> Ref:
        self._types.append((dtype, tuple(shape)))
        return Ref(len(self._types) - 1)


def _attributes(attributes: Any) -> dict[str, Any]:
    fields = () if attributes is None else type(attributes).__tvm_ffi_type_info__.fields
    return {field.name: _plain(getattr(attributes, field.name)) for field in fields}


def _plain(value: Any) -> Any:
    if isinstance(value, str | tvm_ffi.dtype):
        return "".join(str(value))  # a copy, since TVM's own kinds of text cannot be read without TVM
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, tvm_ffi.Array | list | tuple):
        return list(map(_plain, value))
    if isinstance(value, tirx.IntImm | tirx.FloatImm):
        return value.value
    if isinstance(value, tirx.IndexMap):
        return _permutation(value)
    if tvm.ir.is_prim_expr(value) and isinstance(size := tvm.sym.Analyzer().simplify(value), tirx.IntImm):
        return size.value
    raise Unsupported(f"a {type(value).__name__} has no meaning here")


def _permutation(index_map: Any) -> list[int]:
    initial = index_map.initial_indices
    axes = [k for final in index_map.final_indices for k, each in enumerate(initial) if each.same_as(final)]
    if sorted(axes) != list(range(len(initial))) or len(axes) != len(index_map.final_indices):
        raise Unsupported("a layout that splits or merges axes has no meaning here")
    return axes


def _leaves(value: Any) -> list[Ref]:
    if isinstance(value, Ref):
        return [value]
    if not isinstance(value, list):
        raise Unsupported("it returns what is no tensor")
    return [leaf for each in value for leaf in _leaves(each)]
