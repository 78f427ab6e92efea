"""A line of IR as HTML, with its op in bold and the words that changed marked."""

import re
from collections import Counter
from html import escape

from markupsafe import Markup

from tilegate.pages.diff import Row
from tilegate.pages.listing import QUOTED, VALUE

MAX_CODE = 700
MAX_ORIGIN = 160

_WORD = re.compile(rf"({VALUE}|{QUOTED}|@?[\w.]+\(?)")
_OP = re.compile(r"(?:^\s*| = )([\w.]+\(|(?:func|kernel|return|yield|module|dim|guard|size|pinned)\b)")


def highlighted(row: Row) -> Markup:
    code, origin = row.line.code, row.line.origin
    op = _OP.search(code[:MAX_CODE])
    twin = Counter(_WORD.findall(row.other.code[:MAX_CODE])) if row.other and row.kind != "same" else None
    parts, position, body = [], 0, code[:MAX_CODE]
    for index, word in enumerate(_WORD.split(body)):
        html = escape(word, quote=False)
        if index % 2:
            if op and position == op.start(1):
                html = f"<b>{html.removesuffix('(')}</b>{'(' * html.endswith('(')}"
            elif word[0] == "%":
                html = f"<var>{html}</var>"
            if twin is not None:
                twin[word] -= 1
                html = f"<mark>{html}</mark>" if twin[word] < 0 else html
        parts.append(html)
        position += len(word)
    html = re.sub(r"</mark>([ =,\[\]()*+-]{0,4})<mark>", r"\1", "".join(parts))
    if len(code) > MAX_CODE:
        html += f"<i> … {len(code) - MAX_CODE:,} more characters</i>"
    if origin and row.kind != "removed":
        html += f"  <i>{escape(origin[:MAX_ORIGIN], quote=False)}{'…' * (len(origin) > MAX_ORIGIN)}</i>"
    return Markup(html)
