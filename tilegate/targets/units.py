"""The units of a core, as a target file describes them: what each can run, where, and how fast."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,31}$")]
Count = Annotated[int, Field(gt=0, le=2**50)]

# fmt: off
VectorOp = Literal[
    "neg", "abs", "floor", "round", "not", "sqrt", "exp", "log", "erf", "tanh", "sin", "cos", "atan",
    "add", "sub", "mul", "div", "rem", "pow", "min", "max", "and", "or", "xor", "shl", "shr", "eq", "lt", "le",
    "select", "cast", "bitcast", "requantize", "lookup", "reduce", "scan", "matmul", "iota", "fill", "identity",
]
# fmt: on
ON_EVERY_TYPE = ("fill", "identity")  # a unit can set and move whatever it can hold


def _known_dtype(name: str) -> str:
    from tilegate.ir.dtypes import DTYPES  # it imports numpy, which `tilegate submit` otherwise starts without

    if name not in DTYPES:
        raise ValueError(f"{name!r} is no dtype. They are spelled as numpy spells them: int8, float16, bfloat16")
    return name


def _known_pair(key: str) -> str:
    """Check both types of a pair. A single name goes unchecked: released files may list types that we lack."""
    if "*" in key:
        for name in key.split("*", 1):
            _known_dtype(name)
    return key


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class Cube(Table):
    """A unit that only multiplies matrices."""

    pipe: Name
    left: Name
    right: Name
    accumulator: Name
    block: Count = Field(description="Its time rounds each axis up to this.")
    macs_per_cycle: dict[Annotated[str, AfterValidator(_known_pair)], Count] = Field(
        description='By operand dtype, or by a pair such as "int16*int8".'
    )

    def rate(self, a: str, b: str) -> int | None:
        """Get its MACs a cycle on two types, or None if it cannot multiply them."""
        rates = self.macs_per_cycle
        return rates.get(f"{a}*{b}") or rates.get(f"{b}*{a}") or (rates.get(a) if b in rates else None)


class Capability(Table):
    """Some ops that a vector unit has on some types."""

    types: list[Annotated[str, AfterValidator(_known_dtype)]] = Field(min_length=1)
    ops: list[VectorOp] | None = Field(None, description="By default, all.")
    bytes_per_cycle: Count | None = Field(None, description="By default, the unit's.")

    def has(self, kind: str) -> bool:
        return self.ops is None or kind in self.ops or kind in ON_EVERY_TYPE


class Vector(Table):
    """A unit that works along rows, in one tier."""

    pipe: Name
    tier: Name
    bytes_per_cycle: Count
    slow_factor: Count = Field(description="Division and transcendental functions take this many times longer.")
    runs: list[Capability] | None = Field(None, description="By default, every op on every type.")

    def lacks(self, kind: str, dtypes: Collection[str]) -> list[str]:
        """List those of an op's types on which the unit does not have it."""
        if self.runs is None:
            return []
        return [dtype for dtype in dtypes if not any(dtype in row.types and row.has(kind) for row in self.runs)]

    def rate(self, kind: str, dtypes: Collection[str]) -> int:
        """Get its bytes a cycle for an op: the least of the rows that the op needs."""
        rows = (row for row in self.runs or () if row.has(kind) and any(dtype in row.types for dtype in dtypes))
        return min((row.bytes_per_cycle or self.bytes_per_cycle for row in rows), default=self.bytes_per_cycle)


def _kind_of(unit: Any) -> str:
    is_a_cube = "macs_per_cycle" in unit if isinstance(unit, dict) else isinstance(unit, Cube)
    return "cube" if is_a_cube else "vector"


Unit = Annotated[Annotated[Cube, Tag("cube")] | Annotated[Vector, Tag("vector")], Discriminator(_kind_of)]
