"""Turns a replay into a listing of only those ops that tilegate knows, none of which works in place.

Any other op is replaced by torch's own decomposition of it. The replay's outputs, which use none, check the result.
"""

from collections import defaultdict
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from tilegate.adapters.fx.tensors import dtype_name, pack
from tilegate.adapters.fx.tracing import Tensors, tensors_in
from tilegate.adapters.recordings.wire import Call, Listing, Ref, Unsupported

# It takes a base, a source and an index: the source's elements by their flat index, and the base's where that is -1.
OVERLAY = "overlay"


class Flattener(TorchDispatchMode):  # type: ignore[misc]
    """`known` names the ops to keep, as in `aten.add`."""

    def __init__(self, inputs: Tensors, known: frozenset[str]) -> None:
        super().__init__()
        self.listing, self._known = Listing(), known
        self._tensors: list[torch.Tensor] = []  # kept, so that no two have one id, or one address
        self._refs: dict[int, Ref] = {}
        self._writes: defaultdict[int, list[tuple[torch.Tensor, Ref]]] = defaultdict(list)  # by storage
        self._writes_seen: dict[int, int] = {}
        self._opening: list[Any] = []  # the ops whose decompositions are running
        self._named = 0  # how many calls have their node's name
        self.listing.inputs = {name: self._bind(tensor) for name, tensor in inputs.items()}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op):
            raise Unsupported(f"{op} draws random numbers")
        if op._schema.is_mutable:
            return self._in_place(op, args, kwargs)
        if str(op.overloadpacket) not in self._known:
            if op.is_view and _shares_memory(view := op(*args, **kwargs), args[0]):
                self._overlay(view, None, args[0], self.ref(args[0]))
                return view
            if (result := self._decomposed(op, args, kwargs)) is not NotImplemented:
                return result
        arguments, keywords = self._plain(args), {key: self._plain(value) for key, value in kwargs.items()}
        result = op(*args, **kwargs)
        self._emit(str(op.overloadpacket), arguments, keywords, tensors_in(result))
        return result

    def end_node(self, name: str, result: torch.Tensor | None) -> None:
        """Note that the calls since the last node were this one's."""
        if result is not None:
            self.listing.nodes[name] = self.ref(result)
        calls = self.listing.calls
        calls[self._named :] = [call._replace(node=name) for call in calls[self._named :]]
        self._named = len(calls)

    def ref(self, tensor: torch.Tensor) -> Ref:
        """Return what a tensor holds now, with all that has been written through other views of its memory."""
        with _disable_current_modes():
            if id(tensor) not in self._refs:
                self.listing.constants[self._bind(tensor)] = pack(tensor)
            for written, source in self._writes[_storage(tensor)][self._writes_seen[id(tensor)] :]:
                self._overlay(tensor, self._refs[id(tensor)], written, source)
        return self._refs[id(tensor)]

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Any:
        if op in self._opening:
            return NotImplemented
        self._opening.append(op)
        try:
            with self:
                result = decomposition_table[op](*args, **kwargs) if op in decomposition_table else NotImplemented
                result = op.decompose(*args, **kwargs) if result is NotImplemented else result
        finally:
            self._opening.pop()
        return result if result is NotImplemented else self._laid_out_as(op(*args, **kwargs), result)

    def _laid_out_as(self, real: Any, decomposed: Any) -> Any:
        """Go on with the op's own results, since later views rely on their strides."""
        pairs = zip(tensors_in(real), tensors_in(decomposed), strict=False)
        for tensor, ref in [(tensor, self.ref(twin)) for tensor, twin in pairs if tensor.shape == twin.shape]:
            self._emit("aten.clone", [ref], {}, [tensor])
        for tensor in tensors_in(real):
            if id(tensor) not in self._refs:
                self._emit("a result that its decomposition lacks", [], {}, [tensor])
        return real

    def _in_place(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        pure = getattr(getattr(torch.ops, op.namespace), name.removesuffix("_"), None)
        if pure is None or not name.endswith("_") or not isinstance(target := args[0], torch.Tensor):
            raise Unsupported(f"{op} works in place, and has no form that does not")
        with self:
            value = pure(*args, **kwargs)
        source = self.ref(value)
        op(*args, **kwargs)
        self._emit("aten.clone", [source], {}, [target])
        if torch.Tag.inplace_view not in op.tags:
            self._writes[_storage(target)].append((target.detach(), self._refs[id(target)]))
            self._writes_seen[id(target)] += 1
        return target

    def _overlay(self, tensor: torch.Tensor, base: Ref | None, other: torch.Tensor, source: Ref) -> None:
        """Define a tensor by the elements that it shares with another view of the same memory."""
        if tensor.dtype != other.dtype:
            raise Unsupported("it views a tensor as another type")
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        places = torch.full([count], -1)
        places[_addresses(other, count).flatten()] = torch.arange(other.numel())
        index = places[_addresses(tensor, count)]
        if base is None and bool((index < 0).any()):
            raise Unsupported("it views memory outside a tensor")
        if base is not None and bool((index < 0).all()):
            self._writes_seen[id(tensor)] = len(self._writes[_storage(tensor)])
            return
        self._emit(OVERLAY, [base if bool((index < 0).any()) else None, source, self.ref(index)], {}, [tensor])

    def _emit(self, op: str, args: list[Any], kwargs: dict[str, Any], results: list[torch.Tensor]) -> None:
        typed = [(self._bind(each), dtype_name(each.dtype), tuple(each.shape)) for each in results]
        self.listing.calls.append(Call(op, args, kwargs, typed, "output"))

    def _bind(self, tensor: torch.Tensor) -> Ref:
        self._refs[id(tensor)] = ref = Ref(len(self._tensors))
        self._tensors.append(tensor)
        self._writes_seen[id(tensor)] = len(self._writes[_storage(tensor)])
        return ref

    def _plain(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self.ref(value)
        if isinstance(value, list | tuple):
            return list(map(self._plain, value))
        return value if value is None or isinstance(value, bool | int | float) else str(value).removeprefix("torch.")


def _shares_memory(result: Any, operand: torch.Tensor) -> bool:
    """Tell whether an op that may return a view did so. `to` and `reshape` may copy instead."""
    return isinstance(result, torch.Tensor) and _storage(result) == _storage(operand)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _addresses(tensor: torch.Tensor, count: int) -> torch.Tensor:
    """Return the position of each element in a storage of this many."""
    return torch.arange(count).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
