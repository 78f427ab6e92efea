"""Records a run of a graph as the ATen ops that it comes to, and replays such a trace.

A graph may call any Python, which only its own process has. Its trace needs nothing but torch.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from tilegate.adapters.fx.tensors import pack, unpack
from tilegate.adapters.recordings.wire import Packed, Unsupported

Json = dict[str, Any]
Tensors = dict[str, torch.Tensor]

_BUILT_IN = ("aten", "prims")
_KERNELS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")


def stored(tensor: torch.Tensor, store: Callable[[bytes], str]) -> Json:
    dtype, shape, data = pack(tensor)
    return {"file": store(data), "dtype": dtype, "shape": list(shape), "strides": list(tensor.stride())}


def loaded(record: Json, load: Callable[[str], bytes]) -> torch.Tensor:
    return unpack(Packed(record["dtype"], tuple(record["shape"]), load(record["file"])), record["strides"])


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """Raises `Unsupported` for a run that other inputs would not repeat. `store` keeps a constant's bytes."""

    def __init__(self, inputs: Tensors, store: Callable[[bytes], str]) -> None:
        super().__init__()
        self._store = store
        self._tensors: list[torch.Tensor] = []  # kept, so that no two have one id
        self._numbers: dict[int, int] = {}
        self._inputs = {name: self._new_number(tensor) for name, tensor in inputs.items()}
        self._from_inputs = set(self._inputs.values())
        self._constants: list[Json] = []
        self._nodes: list[Json] = []
        self._outputs: dict[str, int] = {}
        self._ops: list[Json] = []  # of the node that is running

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":  # only fake tensors ask these
            raise Unsupported("one of its kernels computes outside torch's ops")
        if op.namespace not in _BUILT_IN:
            with self:  # another process would lack the op, so the ops that its kernel runs stand for it
                return op._op_dk(_kernel_key(op), *args, **kwargs)
        entry = {"op": str(op), "args": self._encoded(args), "kwargs": {k: self._encoded(v) for k, v in kwargs.items()}}
        is_from_inputs = any(self._number(each) in self._from_inputs for each in tensors_in((args, kwargs)))
        result = op(*args, **kwargs)
        if is_from_inputs and _shows_its_data(op, args):
            raise Unsupported(f"what it does depends on its data, through {op}")
        entry["results"] = [self._new_number(each) for each in tensors_in(result)]
        self._from_inputs.update(entry["results"] if is_from_inputs else ())
        self._ops.append(entry)
        return result

    def end_node(self, name: str, value: object) -> None:
        """Note that the ops since the last node were this one's."""
        result = self._numbers.get(id(value)) if isinstance(value, torch.Tensor) and self._ops else None
        self._nodes.append({"name": name, "ops": self._ops, "result": result})
        self._ops = []

    def end(self, outputs: Tensors) -> None:
        self._outputs = {name: self._number(tensor) for name, tensor in outputs.items()}

    @property
    def trace(self) -> Json:
        return {"inputs": self._inputs, "constants": self._constants, "nodes": self._nodes, "outputs": self._outputs}

    def _new_number(self, tensor: torch.Tensor) -> int:
        self._numbers[id(tensor)] = len(self._tensors)
        self._tensors.append(tensor)
        return len(self._tensors) - 1

    def _number(self, tensor: torch.Tensor) -> int:
        if id(tensor) not in self._numbers:
            with _disable_current_modes():
                self._constants.append(stored(tensor, self._store) | {"number": self._new_number(tensor)})
        return self._numbers[id(tensor)]

    def _encoded(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return {"tensor": self._number(value)}
        if isinstance(value, list | tuple):
            return list(map(self._encoded, value))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return {"torch": str(value).removeprefix("torch.")}
        if isinstance(value, torch.device):
            return {"device": "cpu"}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise Unsupported(f"it passes a {type(value).__name__} to an op")


def _kernel_key(op: Any) -> Any:
    for name in _KERNELS:
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key := getattr(torch._C.DispatchKey, name)):
            return key
    raise Unsupported(f"{op} has no CPU kernel")


def _shows_its_data(op: Any, args: Any) -> bool:
    """Tell whether an op gives Python a number, or a size, that follows from the values of its operands."""
    if op is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags


def replay(
    trace: Json,
    inputs: Mapping[str, torch.Tensor],
    load: Callable[[str], bytes],
    after_node: Callable[[str, torch.Tensor | None], None] = lambda name, result: None,
) -> Tensors:
    """Run a trace, which may change its inputs in place, and return its outputs."""
    with _disable_current_modes():
        values = {each["number"]: loaded(each, load) for each in trace["constants"]}
    values |= {number: inputs[name] for name, number in trace["inputs"].items()}

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decoded, value))
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return values[value["tensor"]]
        return getattr(torch, value["torch"]) if "torch" in value else torch.device(value["device"])

    for node in trace["nodes"]:
        for entry in node["ops"]:
            result = _op(entry["op"])(*decoded(entry["args"]), **{k: decoded(v) for k, v in entry["kwargs"].items()})
            values.update(zip(entry["results"], tensors_in(result), strict=True))
        after_node(node["name"], values.get(node["result"]))
    return {name: values[number] for name, number in trace["outputs"].items()}


def _op(name: str) -> Any:
    try:
        return reduce(getattr, name.split("."), torch.ops)
    except AttributeError:
        raise Unsupported(f"torch {torch.__version__} lacks the op {name}") from None
