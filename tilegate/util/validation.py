"""Words pydantic's errors for users. The input is always left out: it may be an upload, or a secret."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from tilegate.errors import Rejected

ModelT = TypeVar("ModelT", bound=BaseModel)


class Invalid(Protocol):
    """Pydantic's `ValidationError`, or FastAPI's."""

    def errors(self) -> Sequence[Mapping[str, Any]]: ...


def describe(error: Invalid, *, limit: int = 10, within: str = "", whole: str = "") -> str:
    """List what is wrong as `key.path: reason; key: reason`, with no full stop.

    Only the first `limit` are named. `within` begins every path, and `whole` stands in for one that is empty.
    """
    clauses = []
    for detail in error.errors()[:limit]:
        steps = [within, *detail["loc"]] if within else detail["loc"]
        place = ".".join(map(str, steps)) or whole
        clauses.append(f"{place}: {reason(detail)}" if place else reason(detail))
    return "; ".join(clauses)


def reason(detail: Mapping[str, Any]) -> str:
    """Say what is wrong in one entry of `errors()`, without saying where."""
    return str(detail["msg"]).removeprefix("Value error, ")


def validate(model: type[ModelT], table: object, what: str) -> ModelT:
    """Make a model from a user's table, or raise `Rejected` with a message that begins with `what`."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        raise Rejected(f"{what} is wrong at {describe(error)}.") from None
