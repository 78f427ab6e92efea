"""Figures as people read them. Each is a filter in the templates."""

from datetime import UTC, datetime
from itertools import groupby

from tilegate.report.text import counted

NOTHING = "–"


def count(number: float | None) -> str:
    return NOTHING if number is None else f"{number:,.0f}"


def compact(number: float | None) -> str:
    """Write a number in a few characters, for an axis or a cell."""
    if number is None:
        return NOTHING
    if 1000 <= abs(number) < 10_000:
        return count(number)
    for unit, scale in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= scale:
            return f"{number / scale:.4g}{unit}"
    return f"{number:.4g}"


def size(number: float | None) -> str:
    if number is None:
        return NOTHING
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(number) >= scale:
            return f"{round(number / scale, 1):g} {unit}"
    return f"{number:.0f} B"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.01:
        return f"{1000 * seconds:.1f} ms" if seconds else "0 ms"
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def error(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:.2g}" if value == 0 or 0.01 <= value < 100 else f"{value:.1e}"


def percent(share: float | None) -> str:
    """Write a share as a percentage. Only none is 0%, and only all is 100%."""
    if share is None:
        return NOTHING
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def change(new: float | None, old: float | None) -> str:
    if not old or new is None or new == old:
        return ""
    return f"{(new - old) / old:+.1%}".replace("-", "−")


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    if seconds >= 30 * 86400:
        return f"{time.day} {time:%b %Y}"
    for unit, scale in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= scale:
            return f"{seconds // scale:.0f} {unit} ago"
    return "just now"


def utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def short(name: str) -> str:
    """Shorten a hash to its first digits. Any other name is left whole."""
    return name[:8] if len(name) >= 20 and not name.strip("0123456789abcdef") else name


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def cores(numbers: list[int]) -> str:
    runs = [[core for _, core in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    ranges = ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{'cores' if numbers[1:] else 'core'} {ranges}"


FILTERS = (count, counted, compact, size, duration, error, percent, change, ago, utc, short, clipped, cores)
