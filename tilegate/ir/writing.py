"""A module into its JSON form."""

import base64
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from tilegate.ir.dtypes import STRING, is_float
from tilegate.ir.nodes import UNTYPED, Attrs, Constant, Module, Op, Region, Value
from tilegate.ir.schema import FORMAT
from tilegate.ir.sizes import Expr, Size

LISTED_ELEMENTS = 64
SIDECAR_BYTES = 8 << 20  # weights up to this in all stay inside the JSON
SIDECAR_ALIGNMENT = 64


def to_json(module: Module) -> str:
    """Serialise the whole module, weights included."""
    return _Writer(None).module(module)


def save(module: Module, path: str | os.PathLike[str]) -> None:
    """Write the JSON form. If the weights are large they go beside it, in `<name>.weights`."""
    path = Path(path)
    attrs = (value for function in module.functions.values() for op in function.ops for value in op.attrs.values())
    weights = sum(value.array.nbytes for value in attrs if isinstance(value, Constant))
    writer = _Writer(f"{path.name}.weights" if weights > SIDECAR_BYTES else None)
    text = writer.module(module)
    if writer.sidecar:
        # The module's own weights may be mapped from an earlier file of this name, so never write into that.
        partial = path.with_name(f"{writer.sidecar}.partial")
        with partial.open("wb") as file:
            for constant, offset in writer.offsets.items():
                file.seek(offset)
                file.write(_bytes(constant))
        partial.replace(path.with_name(writer.sidecar))
    path.write_text(text, encoding="utf-8")


class _Writer:
    """Turns nodes into JSON, and notes where in the sidecar each large weight goes."""

    def __init__(self, sidecar: str | None) -> None:
        self.sidecar = sidecar
        self.offsets: dict[Constant, int] = {}
        self.end = 0

    def module(self, module: Module) -> str:
        functions = [
            {"name": f.name, **_present(primitive=f.primitive, attrs=self.attrs(f.attrs)), **self.region(f.body)}
            for f in module.functions.values()
        ]
        guards = [
            {"left": _size(guard.left), "relation": guard.relation, "right": _size(guard.right), "reason": guard.reason}
            for guard in module.guards
        ]
        facts = _present(
            outputs=module.outputs,
            properties=module.properties,
            target=module.target,
            dims=[{"name": dim.name, "label": dim.label, "hint": dim.hint} for dim in module.dims],
            guards=guards,
            pinned=dict(module.pinned),
            derived=[(name, _size(size)) for name, size in module.derived],
            weights=self.sidecar,
        )
        return _layout({"format": FORMAT, "version": 1, "entry": module.entry, **facts, "functions": functions}) + "\n"

    def region(self, region: Region) -> dict[str, Any]:
        params, ops = list(map(_value, region.params)), list(map(self.op, region.ops))
        return {"params": params, "ops": ops, "yields": region.yields}

    def op(self, op: Op) -> dict[str, Any]:
        results = [value.name if value.type == UNTYPED else _value(value) for value in op.results]
        parts = _present(operands=op.operands, results=results, attrs=self.attrs(op.attrs), origin=op.origin)
        return {"op": op.kind, **parts, **_present(regions=list(map(self.region, op.regions)))}

    def attrs(self, attrs: Attrs) -> dict[str, Any]:
        return {key: self.attr(value) for key, value in attrs.items()}

    def attr(self, value: object) -> Any:
        match value:
            case tuple():
                return list(map(self.attr, value))
            case Expr():
                return {"size": value.text}
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case Constant():
                return {"dtype": value.dtype, "shape": value.array.shape, **self.content(value)}
        return value

    def content(self, constant: Constant) -> dict[str, Any]:
        if constant.dtype == STRING:
            return {"values": constant.array.ravel().tolist()}
        if constant.array.size <= LISTED_ELEMENTS:
            values = constant.array.astype("float64") if is_float(constant.dtype) else constant.array
            if not is_float(constant.dtype) or np.isfinite(values).all():
                return {"values": values.ravel().tolist()}
        if self.sidecar is None:
            return {"base64": base64.b64encode(_bytes(constant)).decode()}
        if constant not in self.offsets:
            self.offsets[constant] = self.end + -self.end % SIDECAR_ALIGNMENT
            self.end = self.offsets[constant] + constant.array.nbytes
        return {"offset": self.offsets[constant]}


def _bytes(constant: Constant) -> memoryview:
    return np.ascontiguousarray(constant.array).reshape(-1).view(np.uint8).data


def _present(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}


def _size(size: Size) -> int | str:
    return size if isinstance(size, int) else size.text


def _value(value: Value) -> dict[str, Any]:
    type_ = value.type
    optional = {
        "tier": type_.tier,
        "valid": None if type_.valid is None else list(map(_size, type_.valid)),
        "slots": None if type_.slots == 1 else type_.slots,
        "address": None if type_.address is None else _size(type_.address),
    }
    fields = {"name": value.name, "dtype": type_.dtype, "shape": list(map(_size, type_.shape))}
    return fields | {key: item for key, item in optional.items() if item is not None}


def _layout(node: Any, indent: str = "") -> str:
    """Write JSON with one op to a line, so that files read and diff well."""
    inner = indent + " "
    if isinstance(node, dict) and node.keys() & {"functions", "ops", "regions"}:
        lines = [f"{inner}{json.dumps(key)}: {_items(key, value, inner)}" for key, value in node.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(node)


def _items(key: str, value: Any, indent: str) -> str:
    if key not in ("functions", "ops", "regions", "guards", "derived") or not value:
        return json.dumps(value)
    return "[\n" + ",\n".join(f"{indent} {_layout(item, indent + ' ')}" for item in value) + f"\n{indent}]"
