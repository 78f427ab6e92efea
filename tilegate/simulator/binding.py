"""Fits one input set to a module: checks it, and reads the symbolic sizes off it."""

from collections.abc import Mapping
from typing import Any

from tilegate.errors import Rejected
from tilegate.ir import Constant, Guard, Module, Value
from tilegate.ir.dtypes import OBJECT, dtype_name
from tilegate.ir.sizes import Bindings, Expr, evaluate, names_in
from tilegate.ops.layout import tensor_bytes
from tilegate.targets import Target


class BrokenGuard(Rejected):
    def __init__(self, message: str, guard: Guard) -> None:
        super().__init__(message)
        self.guard = guard


def bind(module: Module, inputs: Mapping[str, Any]) -> dict[str, int]:
    """Compute every size that the module names. Raises `Rejected` if it cannot serve these inputs."""
    labels = {dim.name: dim.label for dim in module.dims}
    sizes = read_dims(module.main.body.params, inputs, labels)
    if unbound := [dim.label for dim in module.dims if dim.name not in sizes]:
        raise Rejected(f"No input has the dimension {unbound[0]!r}, so nothing gives it a size.")
    for name, digest in module.pinned.items():
        if name not in inputs or value_digest(inputs[name]) != digest:
            raise Rejected(f"This program was specialised on other values of the input {name!r}.")
    for guard in module.guards:
        if not holds(guard, sizes):
            given = ", ".join(f"{labels.get(name, name)}={size}" for name, size in sizes.items())
            why = f" ({guard.reason})" if guard.reason else ""
            raise BrokenGuard(f"The graph needs {guard.left} {guard.relation} {guard.right}{why}, but {given}.", guard)
    return derive(module, sizes)


def derive(module: Module, dims: Bindings) -> dict[str, int]:
    sizes = dict(dims)
    for name, size in module.derived:
        sizes[name] = evaluate(size, sizes)
    return sizes


def holds(guard: Guard, sizes: Bindings) -> bool:
    left, right = evaluate(guard.left, sizes), evaluate(guard.right, sizes)
    return bool(left == right if guard.relation == "==" else left <= right)


def value_digest(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_digest, value))}]"
    return Constant(value).digest if hasattr(value, "dtype") else repr(value)


def read_dims(params: tuple[Value, ...], inputs: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, int]:
    names = [param.name for param in params]
    unknown, missing = [name for name in inputs if name not in names], [name for name in names if name not in inputs]
    if unknown or missing:
        faults = [*(f"has no input {name!r}" for name in unknown), *(f"needs the input {name!r}" for name in missing)]
        raise Rejected(f"The graph {' and '.join(faults)}. Its inputs are: {', '.join(map(repr, names)) or 'none'}.")
    sizes: dict[str, int] = {}
    tensors = [(param, inputs[param.name]) for param in params if param.type.dtype != OBJECT]
    for param, array in tensors:
        if (dtype := dtype_name(array.dtype) if hasattr(array, "dtype") else "no array") != param.type.dtype:
            raise Rejected(f"The input {param.name!r} is {dtype}, but the graph takes {param.type.dtype}.")
        for size, actual in zip(param.type.shape, array.shape, strict=False):
            if isinstance(size, Expr) and size.text.isidentifier():
                sizes.setdefault(size.text, actual)
    for param, array in tensors:
        used = names_in(param.type.shape)
        if not used <= sizes.keys() or evaluate(param.type.shape, sizes) != array.shape:
            known = ", ".join(f"{labels.get(name, name)}={sizes[name]}" for name in sorted(used & sizes.keys()))
            wanted = f"{list(param.type.shape)}{f' with {known}' if known else ''}"
            raise Rejected(f"The input {param.name!r} has shape {list(array.shape)}, but the graph takes {wanted}.")
    return sizes


def require_room(module: Module, inputs: Mapping[str, Any], target: Target) -> None:
    """Refuse, before anything is allocated, a tensor that could never fit."""
    if problem := oversized(module, bind(module, inputs), target):
        raise Rejected(problem)


def oversized(module: Module, sizes: Bindings, target: Target) -> str | None:
    """Say which tensor is larger than DDR at these sizes, if one is."""
    limit = target.tiers[target.off_chip].capacity
    for function in module.functions.values():
        for op in function.ops:
            for value in op.results:
                size = tensor_bytes(value.type)
                if names_in(size) <= sizes.keys() and (needed := evaluate(size, sizes)) > limit:
                    node = next((f", from {name}," for name in op.origin if isinstance(name, str)), "")
                    return (
                        f"The tensor {value.name} ({value.type}){node} needs {needed:,} bytes of {target.off_chip}: "
                        f'{needed - limit:,} past the limit of {limit:,} on target "{target.name}".'
                    )
    return None
