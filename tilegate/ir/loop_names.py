"""Names a kernel's loop variables and counters by their order alone, so that what they were called changes no hash."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tilegate.ir.sizes import Expr, names_in, substitute, symbol

if TYPE_CHECKING:
    from tilegate.ir.nodes import Op, Region, Value


def with_usual_names(body: Region) -> Region:
    """Rename as tilegate's own passes would have named. If that could confuse two sizes, nothing is renamed."""
    variables = [name for op in body.walk() if op.kind == "for" for name in _listed(op.attrs.get("vars"))]
    counters = [op.attrs["counter"] for op in _inner_first(body) if op.kind == "for" and "counter" in op.attrs]
    old = [*variables, *counters]
    new = [*(f"i_{k}" for k in range(len(variables))), *(f"trip_{k}" for k in range(len(counters)))]
    if old == new or not all(isinstance(name, str) for name in old) or len(set(old)) < len(old):
        return body
    if not _names_used(body).difference(old).isdisjoint(new):
        return body
    return _Renaming({was: now for was, now in zip(old, new, strict=True) if was != now}).region(body)


def _listed(value: object) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else ()


def _inner_first(region: Region) -> Iterator[Op]:
    for op in region.ops:
        for inner in op.regions:
            yield from _inner_first(inner)
        yield op


def _names_used(body: Region) -> frozenset[str]:
    ops = list(body.walk())
    regions = [body, *(region for op in ops for region in op.regions)]
    values = [*(value for op in ops for value in op.results), *(value for each in regions for value in each.params)]
    types = tuple((value.type.shape, value.type.valid, value.type.address) for value in values)
    return names_in((types, tuple(tuple(op.attrs.values()) for op in ops)))


class _Renaming:
    def __init__(self, names: Mapping[str, str]) -> None:
        self.names, self.symbols = names, {was: symbol(now) for was, now in names.items()}

    def region(self, region: Region) -> Region:
        return replace(region, params=tuple(map(self._value, region.params)), ops=tuple(map(self._op, region.ops)))

    def _op(self, op: Op) -> Op:
        attrs = {key: self._sizes(value) for key, value in op.attrs.items()}
        if op.kind == "for" and isinstance(attrs.get("vars"), tuple):
            attrs["vars"] = tuple(self.names.get(name, name) for name in attrs["vars"])
        if op.kind == "for" and "counter" in attrs:
            attrs["counter"] = self.names.get(attrs["counter"], attrs["counter"])
        results, regions = tuple(map(self._value, op.results)), tuple(map(self.region, op.regions))
        return replace(op, attrs=attrs, results=results, regions=regions)

    def _value(self, value: Value) -> Value:
        shape, valid, address = self._sizes((value.type.shape, value.type.valid, value.type.address))
        return replace(value, type=replace(value.type, shape=shape, valid=valid, address=address))

    def _sizes(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._sizes, value))
        return substitute(value, self.symbols) if isinstance(value, Expr) else value
