"""Writes a listing of another compiler's ops in our IR, by that compiler's table of ops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilegate.adapters.recordings.wire import Call, Listing, Ref
from tilegate.adapters.recordings.worker import unpacked
from tilegate.errors import Rejected
from tilegate.frontends.builder import Builder, Example, Tensor
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Type, Value
from tilegate.ir.dtypes import dtype_name
from tilegate.ops.primitive import IllTyped, require
from tilegate.runtimes.host import run_on_host

# How Python says that an op has attributes or operands which its function does not take.
_MISFITS = (IllTyped, ValueError, LookupError, TypeError, ArithmeticError, AttributeError)


@dataclass(frozen=True)
class Result:
    """The type that the compiler gives an op's first result, and the builder to make it with."""

    builder: Builder
    dtype: str
    shape: tuple[int, ...]


# It takes the `Result`, and then the op's own arguments. It may leave out trailing results that are seldom read.
Meaning = Callable[..., Tensor | Sequence[Tensor]]


class Table(dict[str, Meaning]):
    """What each op computes, by its name."""

    def op(self, *names: str) -> Callable[[Meaning], Meaning]:
        def register(meaning: Meaning) -> Meaning:
            self.update(dict.fromkeys(names, meaning))
            return meaning

        return register


def translate(listing: Listing, table: Table, inputs: Arrays) -> Imported:
    """Import a listing, for inputs of the sizes that it was made for. Raises `Rejected`."""
    params = [Value(name, Type(dtype_name(inputs[name].dtype), inputs[name].shape)) for name in listing.inputs]
    builder = Builder(params, (), [Example(inputs, {})], run_on_host)
    values = {ref: builder.inputs[name] for name, ref in listing.inputs.items()}
    try:
        values |= {ref: builder.constant(unpacked(each)) for ref, each in listing.constants.items()}
    except _MISFITS:
        raise Rejected("it has a constant of a type that our IR lacks") from None
    for call in _needed(listing):
        with builder.node(call.node), np.errstate(all="ignore"):
            values.update(_results(builder, call, table, values))
    if any(ref not in values for ref in listing.outputs.values()):
        raise Rejected("one of its outputs has no meaning here")
    module = builder.finish([(name, values[ref]) for name, ref in listing.outputs.items()])
    held = {value.name for op in module.main.body.ops for value in op.results}
    named = {node: values[ref].name for node, ref in listing.nodes.items() if ref in values}
    return Imported(module, len(listing.nodes), {node: str(name) for node, name in named.items() if name in held})


def _needed(listing: Listing) -> list[Call]:
    wanted, calls = set(listing.outputs.values()), []
    for call in reversed(listing.calls):
        if any(ref in wanted for ref, _, _ in call.results):
            calls.append(call)
            wanted.update(_refs([call.args, list(call.kwargs.values())]))
    return calls[::-1]


def _refs(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, list):
        for each in argument:
            yield from _refs(each)


def _results(builder: Builder, call: Call, table: Table, values: Mapping[Ref, Tensor]) -> dict[Ref, Tensor]:
    def resolved(argument: Any) -> Any:
        if isinstance(argument, list):
            return list(map(resolved, argument))
        return values[argument] if isinstance(argument, Ref) else argument

    if call.op not in table:
        raise Rejected(f"{call.op} has no meaning here")
    try:
        keywords = {name: resolved(each) for name, each in call.kwargs.items()}
        made = table[call.op](Result(builder, *call.results[0][1:]), *resolved(call.args), **keywords)
        results = {}
        for (ref, dtype, shape), tensor in zip(
            call.results, [made] if isinstance(made, Tensor) else made, strict=False
        ):
            require(tensor.shape == shape, f"its result is {list(shape)}, and not {list(tensor.shape)}")
            results[ref] = tensor.cast(dtype)
    except _MISFITS as problem:
        why = f" ({problem})" if isinstance(problem, IllTyped) else ""
        raise Rejected(f"this form of {call.op} has no meaning here{why}") from None
    return results
