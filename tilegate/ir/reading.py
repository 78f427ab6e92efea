"""A module from its JSON form."""

import base64
import json
import math
import os
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from tilegate.ir import schema
from tilegate.ir.dtypes import DTYPES, STRING, Array, is_float, is_integer, limits, numpy_dtype
from tilegate.ir.nodes import UNTYPED, Constant, Dim, Function, Guard, Module, Op, Region, Type, Value
from tilegate.ir.sizes import Size
from tilegate.ir.syntax import Malformed, parse_size
from tilegate.util.validation import reason

MAX_NESTING = 100  # JSON levels: room for regions about 20 deep, and far from the interpreter's stack limit
MISSING = ""  # the name of an operand or result that was given as null


def load(path: str | os.PathLike[str]) -> Module:
    """Read a module from a JSON file, and its sidecar if it has one."""
    path = Path(path)
    return from_json(path.read_bytes(), path.parent)


def from_json(content: str | bytes, folder: Path | None = None) -> Module:
    """Read a module. Its sidecar, if it has one, must be a file directly in `folder`."""
    try:
        document = json.loads(content.removeprefix("\ufeff") if isinstance(content, str) else content)
    except RecursionError:
        raise Malformed(f"it is nested more than {MAX_NESTING} deep") from None
    except ValueError as problem:
        raise Malformed(f"it is not valid JSON, or is truncated: {problem}") from None
    if not isinstance(document, dict) or document.get("format") != schema.FORMAT:
        raise Malformed(f'it is JSON, but has no "format": "{schema.FORMAT}"')
    _check_nesting(document)
    try:
        return _Reader(schema.ModuleJson.model_validate(document), folder).module()
    except ValidationError as problem:
        error = max(problem.errors(), key=lambda error: len(error["loc"]))
        path = (part for part in error["loc"] if isinstance(part, int) or part == part.lower().split("[")[0])
        raise Malformed(f"{'.'.join(map(str, path))}: {reason(error)}") from None


def _check_nesting(document: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING):
        level = [node for node in level if isinstance(node, dict | list)]
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]  # type: ignore[attr-defined]
    if level:
        raise Malformed(f"it is nested more than {MAX_NESTING} deep")


class _Reader:
    """Turns a validated document into nodes."""

    def __init__(self, document: schema.ModuleJson, folder: Path | None) -> None:
        self.document, self.folder = document, folder
        self.sizes: dict[str, Size] = {}

    def module(self) -> Module:
        document = self.document
        for name, count in Counter(function.name for function in document.functions).items():
            if count > 1:
                raise Malformed(f"{count} functions are named {name!r}")
        return Module(
            {f.name: Function(f.name, self.region(f), f.primitive, self.attrs(f.attrs)) for f in document.functions},
            entry=document.entry,
            outputs=tuple(document.outputs),
            dims=tuple(Dim(dim.name, dim.label or dim.name, dim.hint) for dim in document.dims),
            guards=tuple(Guard(self.size(g.left), g.relation, self.size(g.right), g.reason) for g in document.guards),
            pinned=document.pinned,
            derived=tuple((name, self.size(size)) for name, size in document.derived),
            properties=tuple(document.properties),
            target=document.target,
        )

    def region(self, region: schema.RegionJson) -> Region:
        return Region(tuple(map(self.value, region.params)), tuple(map(self.op, region.ops)), tuple(region.yields))

    def op(self, op: schema.OpJson) -> Op:
        operands, results = tuple(name or MISSING for name in op.operands), tuple(map(self.value, op.results))
        return Op(op.op, operands, results, self.attrs(op.attrs), tuple(map(self.region, op.regions)), tuple(op.origin))

    def value(self, value: schema.ValueJson | str | None) -> Value:
        if not isinstance(value, schema.ValueJson):
            return Value(value or MISSING, UNTYPED)
        shape = tuple(map(self.size, value.shape))
        valid = None if value.valid is None else tuple(map(self.size, value.valid))
        address = None if value.address is None else self.size(value.address)
        return Value(value.name, Type(value.dtype, shape, value.tier, valid, value.slots, address))

    def size(self, size: int | str) -> Size:
        if isinstance(size, int):
            return size
        if size not in self.sizes:
            self.sizes[size] = parse_size(size)
        return self.sizes[size]

    def attrs(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {key: self.attr(value) for key, value in attrs.items() if value is not None}

    def attr(self, value: object) -> Any:
        match value:
            case list():
                return tuple(map(self.attr, value))
            case schema.SizeAttr():
                return self.size(value.size)
            case schema.FloatAttr():
                return float(value.float)
            case schema.TensorAttr():
                return Constant(self.tensor(value))
        return value

    def tensor(self, tensor: schema.TensorAttr) -> Array:
        if tensor.dtype not in DTYPES and (tensor.dtype != STRING or tensor.values is None):
            raise Malformed(f"a constant has the unknown dtype {tensor.dtype!r}")
        dtype = numpy_dtype(tensor.dtype)
        try:
            if tensor.values is not None:
                flat = _listed(tensor.values, tensor.dtype)
            elif tensor.base64 is not None:
                flat = np.frombuffer(base64.b64decode(tensor.base64, validate=True), dtype)
            elif tensor.offset is not None:
                flat = self.sidecar[tensor.offset :][: math.prod(tensor.shape) * dtype.itemsize].view(dtype)
            else:
                raise Malformed("it has none of values, base64 and offset")
            return flat.reshape(tensor.shape)
        except (ValueError, OverflowError) as problem:
            raise Malformed(f"a {tensor.dtype}{tensor.shape} constant cannot be read: {problem}") from None

    @cached_property
    def sidecar(self) -> Array:
        name = self.document.weights
        if not name or self.folder is None:
            raise Malformed("its weights are in a sidecar file, and none came with it")
        path = self.folder / name
        if path.resolve().parent != self.folder.resolve():
            raise Malformed(f"its sidecar {name!r} is not beside it")
        try:
            return np.asarray(np.memmap(path, np.uint8, "r"))
        except OSError as problem:
            raise Malformed(f"its sidecar {name!r} is unreadable: {problem.strerror}") from None


def _listed(values: list[Any], dtype: str) -> Array:
    for value in values:
        if is_integer(dtype):
            fits = isinstance(value, int) and limits(dtype)[0] <= value <= limits(dtype)[1]
        elif is_float(dtype):
            fits = not isinstance(value, str) or value in ("inf", "-inf", "nan")
        else:
            fits = isinstance(value, str) if dtype == STRING else value in (0, 1)
        if not fits:
            raise Malformed(f"{value!r} is not of that type")
    with np.errstate(over="ignore"):
        return np.array([float(value) for value in values] if is_float(dtype) else values, numpy_dtype(dtype))
