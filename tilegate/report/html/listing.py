"""Reads the text form line by line. It is lenient, since ONNX's and PyPTO's snapshots only resemble it."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from tilegate.report.details.records import HEADER

QUOTED = r'"(?:\\.|[^"\\])*"'
VALUE = rf"(?<![\w)])%(?:{QUOTED}|(?:[^\s,():\[]|:(?=\S))+)"

_FUNCTION = re.compile(rf"^(?:func|kernel) @({QUOTED}|[^(\n]*)\(", re.MULTILINE)
_COMMENT = re.compile(r"  #(\d{1,18})(?= from |$)")
_VALUE = re.compile(VALUE)
_CALL = re.compile(rf"(?:^\s*| = )({QUOTED}|[\w.:-]+)\(((?:{QUOTED}|[^()])*)\)")


class Line(NamedTuple):
    """One line of IR, split from its comment."""

    code: str
    number: int | None  # of the op that it begins
    origin: str  # the comment after that number


class Statement(NamedTuple):
    """The op on one line of IR."""

    kind: str
    results: list[str]
    operands: list[str]
    type: str  # of the first result


def split_functions(text: str) -> dict[str, str]:
    heads = list(_FUNCTION.finditer(text))
    ends = [*(head.start() for head in heads), len(text)]
    functions = {HEADER: text[: ends[0]]} if text[: ends[0]].strip() else {}
    return functions | {_unquoted(head[1]): text[head.start() : end] for head, end in zip(heads, ends[1:], strict=True)}


def lines_of(text: str) -> list[Line]:
    lines = []
    for line in filter(None, text.split("\n")):
        if comment := _COMMENT.search(line, max(0, line.find("  #"))):
            lines.append(Line(line[: comment.start()], int(comment[1]), line[comment.end() + 1 :]))
        else:
            lines.append(Line(line, None, ""))
    return lines


def statement_of(code: str) -> Statement | None:
    if not (call := _CALL.search(code)):
        return None
    left = code[: call.start()]
    # What a loop carries is named after its attributes, and counts as made by it.
    carried = values_in(code[code.rfind("] (") :]) if code.endswith(") {") and "] (" in code else []
    type_ = re.sub(r" valid\[.*?\]| slots\(\d+\)| at\(.*", "", left.partition(": ")[2].partition(", %")[0])
    return Statement(_unquoted(call[1]), values_in(left) + carried, values_in(call[2]), type_)


def values_in(text: str) -> list[str]:
    return [_unquoted(value[1:]) for value in _VALUE.findall(text)]


def number_in(label: str | None) -> int | None:
    """Read an op's number from its label: the 2 of `mul#2`."""
    digits = re.search(r"#([0-9]{1,18})$", label or "")
    return int(digits[1]) if digits else None


def _unquoted(name: str) -> str:
    with suppress(ValueError):
        return str(json.loads(name)) if name.startswith('"') else name
    return name
