"""A line of IR as HTML, with its op in bold and the words that changed marked."""

import re
from html import escape
from itertools import pairwise

from markupsafe import Markup

from tilegate.report.html.diff import Row
from tilegate.report.html.filters import clipped
from tilegate.report.html.listing import QUOTED, VALUE
from tilegate.report.text import counted

MAX_CODE = 700
MAX_ORIGIN = 160
MAX_REST = 20_000  # characters behind a fold, since a graph's names have no limit of their own

_WORD = re.compile(rf"({VALUE}|{QUOTED}|@?[\w.]+\(?)")
_OP = re.compile(r"(?:^\s*| = )([\w.]+\(|(?:func|kernel|return|yield|module|dim|guard|size|pinned)\b)")
_BETWEEN_MARKS = re.compile(r"</mark>([ =,\[\]()*/%+-]{0,5})<mark>")
_MARK = re.compile(r"<mark>(.*?)</mark>([)\]]*)")


def highlighted(row: Row) -> Markup:
    code, origin = row.line.code, row.line.origin
    op, pieces = _OP.search(code[:MAX_CODE]), _WORD.split(code[:MAX_CODE])
    twin = row.other.code[:MAX_CODE] if row.other and row.kind != "same" else None
    changed = set() if twin is None else _changed(pieces[1::2], _WORD.findall(twin))
    parts, position, op_at = [], 0, op.start(1) if op else -1
    for index, piece in enumerate(pieces):
        html = escape(piece, quote=False)
        if index % 2:
            if position == op_at:
                html = f"<b>{html[:-1]}</b>(" if html.endswith("(") else f"<b>{html}</b>"
            elif piece[0] == "%":
                html = f"<var>{html}</var>"
            html = f"<mark>{html}</mark>" if index // 2 in changed else html
        parts.append(html)
        position += len(piece)
    html = _MARK.sub(_closed, _BETWEEN_MARKS.sub(r"\1", "".join(parts))) if changed else "".join(parts)
    if len(code) > MAX_CODE:
        html += _rest(code[MAX_CODE:])
    if origin and row.kind != "removed":
        html += _origin(origin)
    return Markup(html)


def _origin(origin: str) -> str:
    """Show the first nodes that an op came from, cut between two names if that can be done."""
    if len(origin) <= MAX_ORIGIN:
        return f"  <i>{escape(origin, quote=False)}</i>"
    cut = origin.rfind(", ", 0, MAX_ORIGIN) + 1 or MAX_ORIGIN
    return f"  <i>{escape(origin[:cut], quote=False)}</i> {_rest(origin[cut:].lstrip())}"


def _rest(text: str) -> str:
    """Put the end of a long line behind words that open it."""
    words = f"… {counted(len(text), 'more character')}"
    return f'<details class="rest"><summary>{words}</summary>{escape(clipped(text, MAX_REST), quote=False)}</details>'


def _changed(words: list[str], others: list[str]) -> set[int]:
    """Find the positions of the words that changed.

    Between the common start and end, a word stands if the other line has it beside the same neighbour.

    That is linear, where a true diff of each line would take longer than all the rest of the page.
    """
    start = _common(words, others)
    end = _common(words[start:][::-1], others[start:][::-1])
    known, middle = set(pairwise(others[start : len(others) - end])), words[start : len(words) - end]
    kept = {k + side for k, pair in enumerate(pairwise(middle)) if pair in known for side in (0, 1)}
    return {start + k for k in range(len(middle)) if k not in kept}


def _common(first: list[str], second: list[str]) -> int:
    differing = (k for k, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _closed(mark: re.Match[str]) -> str:
    """Extend a mark over the brackets that close those it opens."""
    inside, closers = mark.groups()
    unclosed = max(0, sum(map(inside.count, "([")) - sum(map(inside.count, ")]")))
    return f"<mark>{inside}{closers[:unclosed]}</mark>{closers[unclosed:]}"
