"""The IR, its text form and its JSON form. This package imports nothing else of tilegate's."""

from tilegate.ir.nodes import (
    UNTYPED,
    Attrs,
    Constant,
    Dim,
    Function,
    Guard,
    Module,
    Op,
    Region,
    Shape,
    Type,
    Value,
)
from tilegate.ir.parser import parse_text
from tilegate.ir.reading import from_json, load
from tilegate.ir.sizes import Expr, Size, symbol
from tilegate.ir.syntax import Malformed
from tilegate.ir.text import to_text
from tilegate.ir.writing import save, to_json

__all__ = [
    "UNTYPED",
    "Attrs",
    "Constant",
    "Dim",
    "Expr",
    "Function",
    "Guard",
    "Malformed",
    "Module",
    "Op",
    "Region",
    "Shape",
    "Size",
    "Type",
    "Value",
    "from_json",
    "load",
    "parse_text",
    "save",
    "symbol",
    "to_json",
    "to_text",
]
