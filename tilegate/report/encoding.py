"""A report as JSON, whatever the names in it."""

from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json


def as_json(record: BaseModel, indent: int | None = None) -> str:
    try:
        return record.model_dump_json(indent=indent)
    except PydanticSerializationError:
        # A name from a JSON graph or from the file system may hold a lone surrogate, which UTF-8 cannot.
        return to_json(_encodable(record.model_dump()), indent=indent, inf_nan_mode="null").decode()


def _encodable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value
