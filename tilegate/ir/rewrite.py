"""Small tools for making a new module from an old one. One that changes nothing returns the same object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilegate.ir.nodes import Function, Module, Op, Region, Type, Value


class Names:
    """A source of names that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self.counts: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        while True:
            self.counts[stem] = count = self.counts.get(stem, -1) + 1
            if (name := f"{stem}_{count}") not in self.taken:
                self.taken.add(name)
                return name


def with_attrs(op: Op, **changes: Any) -> Op:
    """Copy the op with these attributes set, and those given as None removed."""
    return replace(op, attrs={key: value for key, value in {**op.attrs, **changes}.items() if value is not None})


def with_ops(region: Region, ops: Sequence[Op], yields: Sequence[str] | None = None) -> Region:
    """Give a region these ops, and these yields if any are given."""
    new_yields = region.yields if yields is None else tuple(yields)
    unchanged = tuple(ops) == region.ops and new_yields == region.yields
    return region if unchanged else Region(region.params, tuple(ops), new_yields)


def with_body(function: Function, body: Region) -> Function:
    """Give a function this body."""
    return function if body is function.body else replace(function, body=body)


def map_regions(op: Op, change: Callable[[Region], Region]) -> Op:
    """Rewrite each of an op's own regions."""
    regions = tuple(map(change, op.regions))
    return op if regions == op.regions else replace(op, regions=regions)


def map_ops(region: Region, change: Callable[[Op], Iterable[Op]]) -> Region:
    """Replace each op by any number of ops, in order. An op's regions are rewritten before the op is."""
    ops = (map_regions(op, lambda inner: map_ops(inner, change)) for op in region.ops)
    return with_ops(region, [new for op in ops for new in change(op)])


def map_types(region: Region, change: Callable[[Value], Type]) -> Region:
    """Give every value, parameters included, the type that `change` returns for it."""

    def retype(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(value.name, change(value)) for value in values)

    ops = [map_regions(op, lambda inner: map_types(inner, change)) for op in region.ops]
    ops = [op if (results := retype(op.results)) == op.results else replace(op, results=results) for op in ops]
    params = retype(region.params)
    return with_ops(region, ops) if params == region.params else Region(params, tuple(ops), region.yields)


def map_functions(module: Module, change: Callable[[Function], Function]) -> Module:
    """Rewrite every function."""
    functions = {name: change(function) for name, function in module.functions.items()}
    return module if functions == module.functions else replace(module, functions=functions)


def map_kernels(module: Module, change: Callable[[Function], Function]) -> Module:
    """Rewrite the kernels."""
    return map_functions(module, lambda function: change(function) if function.primitive else function)


def map_graphs(module: Module, change: Callable[[Function], Function]) -> Module:
    """Rewrite the functions that are not kernels."""
    return map_functions(module, lambda function: function if function.primitive else change(function))


def map_graph_ops(module: Module, change: Callable[[Op], Iterable[Op]]) -> Module:
    """Run `map_ops` on every function that is not a kernel. Before `fuse`, that is all of them."""
    return map_graphs(module, lambda function: with_body(function, map_ops(function.body, change)))


def replace_uses(op: Op, names: Mapping[str, str]) -> Op:
    """Make an op read `names[x]` wherever it or its regions read `x`."""
    if not any(name in names for name in op.reads):
        return op

    def inside(region: Region) -> Region:
        ops = [replace_uses(inner, names) for inner in region.ops]
        return with_ops(region, ops, [names.get(name, name) for name in region.yields])

    return replace(map_regions(op, inside), operands=tuple(names.get(name, name) for name in op.operands))


def rename(region: Region, new_name: Callable[[str], str]) -> Region:
    """Rename every definition and use."""

    def values(old: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(new_name(value.name), value.type) for value in old)

    params, ops = values(region.params), []
    for op in region.ops:
        regions = tuple(rename(inner, new_name) for inner in op.regions)
        ops.append(replace(op, operands=tuple(map(new_name, op.operands)), results=values(op.results), regions=regions))
    return Region(params, tuple(ops), tuple(map(new_name, region.yields)))


def prune(region: Region) -> Region:
    """Remove the ops of a graph-level region that its results do not need."""
    live, kept = set(region.yields), []
    for op in reversed(region.ops):
        if not op.results or any(value.name in live for value in op.results):
            kept.append(map_regions(op, prune))
            live.update(kept[-1].reads)
    return with_ops(region, kept[::-1])


def outline(ops: Sequence[Op], results: Sequence[str], types: Mapping[str, Type]) -> tuple[Region, Op]:
    """Make a function body that does `ops`, and a call (its callee not yet named) that stands for them.

    The body's names and origin slots count from 0, so that equal pieces of a graph get equal bodies.
    """
    captured = Region((), tuple(ops), tuple(results)).captures
    body = Region(tuple(Value(name, types[name]) for name in captured), tuple(ops), tuple(results))
    slots: dict[str | int, int] = {}
    body = map_ops(body, lambda op: [replace(op, origin=tuple(slots.setdefault(o, len(slots)) for o in op.origin))])
    names = {name: f"arg{index}" for index, name in enumerate(captured)}
    body = rename(body, lambda name: names.setdefault(name, f"v{len(names) - len(captured)}"))
    return body, Op("call", captured, tuple(Value(name, types[name]) for name in results), origin=tuple(slots))


class FunctionPool:
    """Collects outlined bodies, with one function for each distinct body."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.names = Names(taken)
        self.functions: dict[str, Function] = {}
        self.known: dict[object, str] = {}

    def add(self, stem: str, body: Region, primitive: bool) -> str:
        key = body.digest, tuple((op.origin, op.callee) for op in body.walk()), primitive
        if key not in self.known:
            self.known[key] = name = self.names.fresh(stem)
            self.functions[name] = Function(name, body, primitive)
        return self.known[key]


def call_through_alias(call: Op, callee: str, names: Names) -> list[Op]:
    """Bind a function to a name and call that name, which is how new functions enter a module."""
    alias = Value(names.fresh("fn"), Type("function"))
    binding = Op("let", (), (alias,), {"callee": callee}, origin=call.origin)
    return [binding, replace(call, operands=(alias.name, *call.operands))]


def fill_slots(origin: Sequence[str | int], call: Sequence[str | int]) -> tuple[str | int, ...]:
    """Give an op's origin as seen from one call of its function."""
    filled = (item if isinstance(item, str) else call[item] for item in origin if _fillable(item, len(call)))
    return tuple(dict.fromkeys(filled))


def _fillable(item: str | int, slots: int) -> bool:
    return isinstance(item, str) or 0 <= item < slots
