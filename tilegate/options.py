"""What a user can ask of a check. The command line, Python and HTTP share this one model."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

Precision = Literal["float32", "float16", "bfloat16", "int8"]
Goal = Literal["speed", "size"]
Length = Annotated[int, Field(ge=0, le=2**31)]


def _read_range(given: object) -> object:
    """Take `LOW..HIGH` for a pair. Either end may be left out, and one number is both ends."""
    if not isinstance(given, str):
        return given
    if match := re.fullmatch(r"\s*(\d*)\s*\.\.\s*(\d*)\s*", given):
        return match[1] or 0, match[2] or None
    if given.strip().isdecimal():
        return given, given
    raise ValueError(f"{given!r} is not LOW..HIGH, as in 1..512")


def _in_order(ends: tuple[int, int | None]) -> tuple[int, int | None]:
    if ends[1] is not None and ends[1] < ends[0]:
        raise ValueError(f"{ends[0]}..{ends[1]} ends before it begins")
    return ends


Ends = Annotated[tuple[Length, Length | None], BeforeValidator(_read_range), AfterValidator(_in_order)]


class CheckOptions(BaseModel):
    """Options of a check. None of them names a file, so they are safe to take from a request."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    dims: dict[str, Length] = Field(
        default_factory=dict, description="Sizes for the dynamic dimensions of generated inputs, and to tune for."
    )
    ranges: dict[str, Ends] = Field(
        default_factory=dict,
        description="The least and the greatest size of dynamic dimensions: what is proved, and planned for.",
    )
    tune_for_inputs: bool = Field(True, description="Tune for the given inputs' sizes, and not for `dims` or `ranges`.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds generated inputs and the site of an injected fault.")
    harsh: bool = Field(False, description="Add harsh input sets: negatives, ties, NaN, large integers, odd sizes.")
    opt_level: int = Field(1, ge=0, le=1, description="0 leaves out the passes that only make the program faster.")
    optimise: Goal = Field("speed", description="Plan for the fewest cycles, or for the least on-chip memory.")
    forbid_host: bool = Field(False, description="Fail if any op has to run on the host.")
    inject: str | None = Field(None, max_length=200, description="FAULT@PASS: damage the result of that pass.")
    tolerance: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="The share by which a float output may differ from its witness."
    )
    pass_tolerance: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="The share by which a single pass may move a float."
    )
    precision: dict[str, Precision] = Field(
        default_factory=dict, description="By pass or snapshot: the type down to which it may lose precision."
    )
    probes: int | None = Field(
        None, ge=0, le=1000, description="The most input sets to add for coverage. By default the graph's size decides."
    )
    numerics: Literal["every-pass", "end-to-end"] = Field("every-pass", description="When values are compared.")
    check_types: bool = Field(True, description="Check each op against its type rule.")
    check_before: bool = Field(True, description="Apply the rules before each pass as well as after it.")
    unchecked: list[str] = Field(default_factory=list, description="Passes to run with no checker around them.")
    twice: bool = Field(False, description="Run each pass twice, and fail if the results differ.")
    pass_limit: int | None = Field(None, ge=0, description="Run only this many passes after import, for bisecting.")
