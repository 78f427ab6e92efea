"""The ops and the types that a user's graphs may have."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

import onnx

from tilegate.errors import Rejected

DTYPES = (
    *("float32", "float16", "float64", "bfloat16", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)


@dataclass(frozen=True)
class Limits:
    """None allows all. Types are those of inputs and results, so axes and other constants need not be listed."""

    ops: frozenset[str] | None = None
    dtypes: frozenset[str] | None = None

    @classmethod
    def of(cls, ops: Iterable[str] = (), dtypes: Iterable[str] = ()) -> Self:
        """Read names in any case, where none means no limit. Raises `Rejected` for one that is unknown."""
        known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
        return cls(_spelled(ops, known, "ONNX op"), _spelled(dtypes, DTYPES, "type"))

    def allows_op(self, kind: str) -> bool:
        return self.ops is None or kind in self.ops

    def allows_dtype(self, dtype: str) -> bool:
        return self.dtypes is None or dtype in self.dtypes


def _spelled(names: Iterable[str], known: Collection[str], what: str) -> frozenset[str] | None:
    spellings, found = {name.lower(): name for name in known}, set()
    for name in names:
        if name.lower() not in spellings:
            matches = get_close_matches(name.lower(), spellings, 1)
            near = "".join(f" Did you mean {spellings[each]}?" for each in matches)
            raise Rejected(f"There is no {what} {name!r} to draw.{near}")
        found.add(spellings[name.lower()])
    return frozenset(found) or None
