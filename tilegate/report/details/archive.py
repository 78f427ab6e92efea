"""The details as one zip file, so that a page inflates only the members that it shows."""

import io
import json
import math
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from tilegate.report.details.records import VERSION, Index, MemoryMap, Schedule
from tilegate.util import archives

T = TypeVar("T")


class Unreadable(Exception):
    """The details cannot be shown. The message is for the page."""


class Writer:
    """A new archive of details, which stores equal texts once."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._zip = archives.create(self._buffer)
        self._texts: dict[str, int] = {}
        self._counts = {"memory": 0, "schedule": 0}
        self.characters = 0

    def text(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = len(self._texts)
            self.characters += len(text)
            self._put(f"ir/{self._texts[text]}", text)
        return self._texts[text]

    def add(self, record: MemoryMap | Schedule) -> int:
        folder = "memory" if isinstance(record, MemoryMap) else "schedule"
        number = self._counts[folder]
        self._put(f"{folder}/{number}", _json(record))
        self._counts[folder] += 1
        return number

    def finish(self, index: Index) -> bytes:
        self._put("version", str(VERSION))
        self._put("index", _json(index))
        self._zip.close()
        return self._buffer.getvalue()

    def _put(self, name: str, text: str) -> None:
        self._zip.writestr(name, text.encode(errors="replace"))  # a name from a graph may hold a lone surrogate


class Details:
    """A stored archive of details. Only its index is read at once."""

    def __init__(self, content: bytes, max_bytes: float = math.inf) -> None:
        try:
            self._zip = archives.Archive(io.BytesIO(content))
            if self._zip.size > max_bytes:
                raise Unreadable(f"Its details unpack to more than {max_bytes:,} bytes.")
            archives.require_version(int(self._zip.read("version")), VERSION)
            self.index = self._read(Index, "index")
        except archives.WrongVersion as version:
            message = f"Its details are in format {version.found}, and this tilegate reads {VERSION}. Rerun it."
            raise Unreadable(message) from None
        except (archives.BadArchive, ValueError):
            raise Unreadable("Its stored details are damaged. Rerun it.") from None

    def text(self, number: int) -> str:
        return self._zip.read(f"ir/{number}").decode()

    def memory(self, number: int) -> MemoryMap:
        return self._read(MemoryMap, f"memory/{number}")

    def schedule(self, number: int) -> Schedule:
        return self._read(Schedule, f"schedule/{number}")

    def _read(self, kind: type[T], name: str) -> T:
        record: T = _adapter(kind).validate_json(self._zip.read(name))  # type: ignore[arg-type]
        return record


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _json(record: object) -> str:
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"))
