"""Wording that the renderings share."""

from collections.abc import Sequence

from tilegate.report.model import Access, Finding, Mismatch

SHOWN_ORIGINS = 5
SHOWN_LOG_LINES = 12


def printable(text: str) -> str:
    """Escape all but newlines that is not plain text. Names come from graphs, and must not drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def details(finding: Finding) -> list[str]:
    """Write the lines that follow a finding's message: where it is, and what was seen."""
    lines = []
    if place := " in ".join(part for part in (finding.op, finding.function) if part):
        lines.append(f"at {place}")
    if finding.origin:
        lines.append(f"from {some(finding.origin)}")
    if seen := evidence(finding):
        lines.append(seen)
    lines += map(_access, finding.accesses)
    lines += (f"| {line}" for line in (finding.log or "").strip().splitlines()[-SHOWN_LOG_LINES:])
    return [one_line(line) for line in lines]


def evidence(finding: Finding) -> str | None:
    """Say which input set shows a finding, and what differed on it."""
    shown_by = showing(finding)
    if finding.mismatch:
        return f"{finding.mismatch.tensor}, {shown_by}: {_mismatch(finding.mismatch)}"
    return shown_by and f"on {shown_by}"


def showing(finding: Finding) -> str | None:
    """Name the input set that shows a finding, if one does. An older report has it only in the mismatch."""
    number = finding.mismatch.input_set if finding.input_set is None and finding.mismatch else finding.input_set
    if number is None:
        return None
    return f"input set {number}" + (f", a probe with {finding.probe}" if finding.probe else "")


def some(names: Sequence[str], most: int = SHOWN_ORIGINS) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def _mismatch(mismatch: Mismatch) -> str:
    if mismatch.kind == "type":
        return f"got {mismatch.got}, want {mismatch.want}"
    extent = f"{mismatch.count:,} of {mismatch.size:,} differ"
    bound = f" ± {mismatch.bound:.2g}" if mismatch.bound else ""
    pattern = f" ({mismatch.pattern})" if mismatch.pattern else ""
    return f"{extent}{pattern}; worst at {mismatch.index}: got {mismatch.got}, want {mismatch.want}{bound}"


def _access(access: Access) -> str:
    text = f"{access.op} in {access.function}, on pipe {access.pipe} of core {access.core}"
    if access.tier:
        text += f": {access.tier}" + (f"[{access.bytes[0]}:{access.bytes[1]}]" if access.bytes else "")
    return text + (f", from {some(access.origin)}" if access.origin else "")
