"""The JSON form's layout. `docs/graph.schema.json` is generated from these models.

They check shape only: what a module means is for the rules, which can say much more about it.
"""

from __future__ import annotations

import json
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypeAliasType

FORMAT = "tilegate"

Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Integer = Annotated[int, Field(ge=-(2**63), lt=2**64)]
SizeJson = TypeAliasType(
    "SizeJson",
    Annotated[Integer | str, Field(description="An integer, or an expression such as `min(128, seq - 128*i)`.")],
)


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)  # most checks read no IR


class SizeAttr(StrictModel):
    size: str


class FloatAttr(StrictModel):
    float: Literal["inf", "-inf", "nan"]


class TensorAttr(StrictModel):
    """A constant: its `values` in row-major order, its bytes in `base64`, or their `offset` in the sidecar."""

    dtype: str
    shape: list[Annotated[int, Field(ge=0)]]
    values: list[bool | Integer | float | str] | None = None
    base64: str | None = None
    offset: Annotated[int, Field(ge=0)] | None = None


AttrJson = TypeAliasType(
    "AttrJson",
    "bool | Integer | float | str | SizeAttr | FloatAttr | TensorAttr | list[AttrJson]",
)


class ValueJson(StrictModel):
    name: str
    dtype: str
    shape: list[SizeJson] = []
    tier: str | None = None
    valid: list[SizeJson] | None = None
    slots: int = 1
    address: SizeJson | None = None


class OpJson(StrictModel):
    op: str
    operands: list[str | None] = Field([], description="Names of values. Null is an operand that is missing.")
    results: list[ValueJson | str | None] = Field([], description="A bare name leaves the type to be inferred.")
    attrs: dict[Identifier, AttrJson | None] = {}
    regions: list[RegionJson] = []
    origin: list[str | int] = []


class RegionJson(StrictModel):
    params: list[ValueJson] = []
    ops: list[OpJson] = []
    yields: list[str] = []


class FunctionJson(RegionJson):
    name: str
    primitive: bool = False
    attrs: dict[Identifier, AttrJson | None] = {}


class DimJson(StrictModel):
    name: Identifier
    label: str | None = None
    hint: Annotated[int, Field(ge=0, le=2**40)] | None = None


class GuardJson(StrictModel):
    left: SizeJson
    relation: Literal["==", "<="]
    right: SizeJson
    reason: str = ""


class ModuleJson(StrictModel):
    """A tilegate module, at the graph, tile or machine level."""

    model_config = ConfigDict(title="tilegate module")

    format: Literal["tilegate"]
    version: Literal[1]
    entry: str = "main"
    outputs: list[str] = []
    properties: list[str] = []
    target: str | None = None
    dims: list[DimJson] = []
    guards: list[GuardJson] = []
    pinned: dict[str, str] = {}
    derived: list[Annotated[tuple[Identifier, SizeJson], Field(strict=False)]] = []
    weights: str | None = Field(None, description="The name of the sidecar file, beside this one.")
    functions: list[FunctionJson]


def published() -> str:
    """Write the JSON Schema of the JSON form."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | ModuleJson.model_json_schema(), indent=1) + "\n"
