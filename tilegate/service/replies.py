"""The replies that are the API's own. The others are the store's views, and the report."""

from typing import Literal

from pydantic import BaseModel, Field

from tilegate.report import PassReport


class Passes(BaseModel):
    attempt: int = Field(description="The rows start again when this changes.")
    items: list[PassReport]


class Health(BaseModel):
    status: Literal["ok"] = "ok"
