"""Reading sizes and attribute values, which are written as Python expressions and never run as such."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilegate.ir.dtypes import DTYPES, numpy_dtype
from tilegate.ir.nodes import Constant
from tilegate.ir.sizes import Expr, Size, maximum, minimum, symbol, terms_of

MAX_LENGTH = 4000
MAX_TERMS = 64

_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


class Malformed(ValueError):
    """The text or JSON is not the form of any module, not even a broken one."""


def parse_size(text: str) -> Size:
    """Read a size, such as `min(128, seq - 128*i)`."""
    if len(text) > MAX_LENGTH:
        raise Malformed(f"a size is longer than {MAX_LENGTH} characters")
    try:
        return _size(_expression(text))
    except (Malformed, ZeroDivisionError, RecursionError):
        raise Malformed(f"{text[:80]!r} is not a size: use integers, names, + - * // %, min and max") from None


def parse_value(text: str) -> Any:
    """Read an attribute's value."""
    return _value(_expression(text))


def parse_attrs(text: str) -> dict[str, Any]:
    """Read `axes=(1,), combine="add"` as a dictionary."""
    match _expression(f"attrs({text})"):
        case ast.Call(args=[], keywords=keywords):
            return {str(keyword.arg): _value(keyword.value) for keyword in keywords}
    raise Malformed(f"{text!r} is not a list of name=value")


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Malformed(f"cannot read {text[:80]!r}") from None


def _size(node: ast.expr) -> Size:
    size: Size
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_size(operand)
        case ast.Call(func=ast.Name(id="min" | "max" as kind), args=[_, *_] as args, keywords=[]):
            return (minimum if kind == "min" else maximum)(*map(_size, args))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            size = _OPERATORS[type(op)](_size(left), _size(right))
            if not isinstance(size, Expr) or len(terms_of(size)) <= MAX_TERMS:
                return size
    raise Malformed(f"{ast.unparse(node)[:80]!r} is not a size")


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_value, items))
        case ast.Constant(value=bool() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float(number))):
            return -number
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value="inf" | "-inf" | "nan" as word)]):
            return float(str(word))
        case ast.Call(func=ast.Name(id=dtype), args=[shape, values]) if dtype in DTYPES:
            return Constant(np.array(_value(values), numpy_dtype(dtype)).reshape(_value(shape)))
    return _size(node)
