"""Hashes values by their content."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass

import numpy as np
from pydantic import BaseModel

from tilegate.ir import Constant, Expr, Function, Module, Op, Region


class NoDigest(Exception):
    """A value has no content to go by, so nothing that depends on it is kept."""


def digest_of(*parts: object) -> str:
    """Hash numbers, text, sizes, arrays and records, nested in any way. Raises `NoDigest` for anything else."""
    return hashlib.sha256(ascii(_plain(parts)).encode()).hexdigest()


def _plain(value: object) -> object:
    """Turn a value into one whose `repr` says all of it. Each kind is tagged, so that no two spell the same."""
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, Expr):
        return "size", value.text
    if isinstance(value, np.ndarray | np.generic):
        return "array", Constant(np.asarray(value)).digest
    if isinstance(value, Mapping):
        return "map", sorted((ascii(_plain(key)), _plain(each)) for key, each in value.items())
    if isinstance(value, BaseModel):
        return type(value).__name__, value.model_dump_json()
    # The IR's digests leave out names and stages, so whoever makes a key must say which of those matter.
    is_code = isinstance(value, Module | Function | Region | Op)
    if is_dataclass(value) and not is_code:
        return type(value).__name__, [_plain(getattr(value, field.name)) for field in fields(value)]
    raise NoDigest(type(value).__name__)
