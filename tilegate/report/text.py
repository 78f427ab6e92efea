"""Wording that the renderings share."""

from tilegate.report.model import Access, Finding, Mismatch

SHOWN_ORIGINS = 5
SHOWN_LOG_LINES = 12


def printable(text: str) -> str:
    """Escape all but newlines that is not plain text. Names come from graphs, and must not drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def details(finding: Finding) -> list[str]:
    """Write the lines that follow a finding's message: where it is, and what was seen."""
    lines = []
    if place := " in ".join(part for part in (finding.op, finding.function) if part):
        lines.append(f"at {place}")
    if finding.origin:
        lines.append(f"from {_origins(finding.origin)}")
    if finding.mismatch:
        lines.append(_mismatch(finding.mismatch))
    lines += map(_access, finding.accesses)
    lines += (f"| {line}" for line in (finding.log or "").strip().splitlines()[-SHOWN_LOG_LINES:])
    return [one_line(line) for line in lines]


def _origins(nodes: list[str]) -> str:
    more = len(nodes) - SHOWN_ORIGINS
    return ", ".join(nodes[:SHOWN_ORIGINS]) + (f" and {more} more" if more > 0 else "")


def _mismatch(mismatch: Mismatch) -> str:
    extent = f"{mismatch.tensor}, input set {mismatch.input_set}: {mismatch.count:,} of {mismatch.size:,} differ"
    pattern = f" ({mismatch.pattern})" if mismatch.pattern else ""
    return f"{extent}{pattern}; worst at {mismatch.index}: got {mismatch.got}, want {mismatch.want}"


def _access(access: Access) -> str:
    text = f"{access.op} in {access.function}, on pipe {access.pipe} of core {access.core}"
    if access.tier:
        text += f": {access.tier}" + (f"[{access.bytes[0]}:{access.bytes[1]}]" if access.bytes else "")
    return text + (f", from {_origins(access.origin)}" if access.origin else "")
