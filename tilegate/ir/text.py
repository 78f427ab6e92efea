"""The text form, for people: reports show it and tests are written in it. Large weights appear as digests.

func @main(%x: float32[n, 8]) {
  %y: float32[n, 1] = reduce(%x) [axes=(1,), combine="add"]  #0 from "/pool/Sum"
  return %y
}
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tilegate.ir.dtypes import DTYPES, is_float
from tilegate.ir.nodes import UNTYPED, Attrs, Constant, Function, Module, Op, Region, Value

INLINE_ELEMENTS = 16
PLAIN_NAME = re.compile(r"[A-Za-z0-9_.]+")


def to_text(module: Module, functions: Iterable[str] | None = None) -> str:
    """Print the module, or only some of its functions."""
    names = module.functions if functions is None else [name for name in functions if name in module.functions]
    blocks = [list(_header(module)), *(list(_function(module.functions[name])) for name in names)]
    return "\n".join("".join(f"{line}\n" for line in block) for block in blocks if block)


def _header(module: Module) -> Iterator[str]:
    facts: dict[str, Any] = {"entry": module.entry} if module.entry != "main" else {}
    facts |= {"outputs": module.outputs, "properties": module.properties, "target": module.target}
    if facts := {key: value for key, value in facts.items() if value}:
        yield f"module{_attrs(facts)}"
    for dim in module.dims:
        details = {"label": dim.label if dim.label != dim.name else None, "hint": dim.hint}
        yield f"dim {dim.name}{_attrs({key: value for key, value in details.items() if value is not None})}"
    for guard in module.guards:
        yield f"guard {guard.left} {guard.relation} {guard.right}{_attrs({'reason': guard.reason})}"
    for name, digest in module.pinned.items():
        yield f"pinned %{_name(name)} = {_literal(digest)}"
    for name, size in module.derived:
        yield f"size {name} = {size}"


def _function(function: Function) -> Iterator[str]:
    keyword = "kernel" if function.primitive else "func"
    yield f"{keyword} @{_name(function.name)}({_values(function.body.params)}){_attrs(function.attrs)} {{"
    yield from _region(function.body, "  ", "return", iter(range(len(function.ops))))
    yield "}"


def _region(region: Region, indent: str, closing: str, numbers: Iterator[int]) -> Iterator[str]:
    for op in region.ops:
        yield from _op(op, indent, numbers)
    if region.yields:
        yield f"{indent}{closing} {_uses(region.yields)}"


def _op(op: Op, indent: str, numbers: Iterator[int]) -> Iterator[str]:
    results = f"{_values(op.results)} = " if op.results else ""
    line = f"{indent}{results}{_name(op.kind)}({_uses(op.operands)}){_attrs(op.attrs)}"
    comment = f"  #{next(numbers)}" + (f" from {', '.join(map(_literal, op.origin))}" if op.origin else "")
    for region in op.regions:
        yield f"{line} {f'({_values(region.params)}) ' if region.params else ''}{{{comment}"
        yield from _region(region, indent + "  ", "yield", numbers)
        line, comment = f"{indent}}}", ""
    yield line + comment


def _name(name: str) -> str:
    return name if PLAIN_NAME.fullmatch(name) else _literal(name)


def _uses(names: Iterable[str]) -> str:
    return ", ".join(f"%{_name(name)}" for name in names)


def _values(values: Iterable[Value]) -> str:
    return ", ".join(f"%{_name(v.name)}" + ("" if v.type == UNTYPED else f": {v.type}") for v in values)


def _attrs(attrs: Attrs) -> str:
    return f" [{', '.join(f'{key}={_literal(value)}' for key, value in attrs.items())}]" if attrs else ""


def _literal(value: object) -> str:
    match value:
        case tuple():
            return f"({', '.join(map(_literal, value))}{',' if len(value) == 1 else ''})"
        case str():
            return json.dumps(value, ensure_ascii=False) if value.isprintable() else ascii(value)
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case Constant(dtype=dtype, array=array) if dtype in DTYPES and array.size <= INLINE_ELEMENTS:
            items = (array.astype("float64") if is_float(dtype) else array).ravel().tolist()
            return f"{dtype}({_literal(array.shape)}, {_literal(tuple(items))})"
    return repr(value)
