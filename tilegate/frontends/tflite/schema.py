"""The names in TFLite's schema, read off its bindings."""

import importlib
import re
from functools import cache
from typing import Any

import tflite

VERSION = 3


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


OPERATORS = _names(tflite.BuiltinOperator)
DTYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
ACTIVATIONS = _names(tflite.ActivationFunctionType)
# The schema has two unions of option tables, since one can have only so many members.
OPTION_TABLES = _names(tflite.BuiltinOptions)
LATER_OPTION_TABLES = _names(tflite.BuiltinOptions2)


def bindings_of(table: str) -> Any:
    """Get the module that reads and writes one of the schema's tables."""
    return importlib.import_module(f"tflite.{table}")


@cache
def fields_of(table: str) -> dict[str, str]:
    """Map the schema's name of each field of a table to the bindings' name: `stride_w` to `StrideW`."""
    prefix = f"{table}Add"
    fields = (name.removeprefix(prefix) for name in vars(bindings_of(table)) if name.startswith(prefix))
    return {re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower(): name for name in fields}
