"""Reading a time as people, programs and git write it. One that could mean two things is refused."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import cast

from dateutil import parser

ADVICE = "Write it as 2026-12-25T17:00:00Z, as git does, or as @SECONDS since 1970"

_SECONDS = re.compile(r"@(-?\d+(?:\.\d+)?)(?: [+-]\d{4})?|(\d{9,10}(?:\.\d+)?) [+-]\d{4}")  # git's own forms
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 3))
_YEAR_FIRST = re.compile(r"\d{4}(?:\d{4}|[-/.]\d\d?[-/.]\d\d?)")
_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# People mean east by "GMT+1", and dateutil reads it as POSIX does, as west.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)")


def read_time(given: str | float) -> datetime:
    """Read a time, which is in UTC unless it has an offset. Raises `ValueError` with a reason for the user."""
    try:
        return in_utc(_from_text(given.strip()) if isinstance(given, str) else _from_number(given))
    except (OverflowError, OSError):
        raise ValueError("is out of range") from None


def in_utc(time: datetime) -> datetime:
    try:
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("is out of range") from None


def _from_text(text: str) -> datetime:
    if len(text) > 100:
        raise ValueError(f"is too long for a time. {ADVICE}")
    if seconds := _SECONDS.fullmatch(text):
        return datetime.fromtimestamp(float(seconds[1] or seconds[2]), UTC)
    if _NUMBER.fullmatch(text):
        if text.isdigit() and len(text) in (4, 6, 8) and _compact(text) is None:
            raise ValueError(f"looks like a date, but is not a whole or a real one. {ADVICE}")
        return _from_number(int(text) if text.isdigit() else float(text))
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return _from_words(text)


def _from_number(number: float) -> datetime:
    """Read the digits of a date, or else seconds or milliseconds since 1970."""
    digits = str(number)
    if date := _compact(digits):
        return date
    if not -1e10 < number < 1e10 and not 1e12 <= number < 1e13:
        raise ValueError(f"is neither a date nor a likely count of seconds. {ADVICE}")
    time = datetime.fromtimestamp(number / 1000 if number >= 1e12 else number, UTC)
    if len(digits) == 10 and _compact(f"{digits}00") and time > datetime.now(UTC) + timedelta(days=365):
        raise ValueError(f"may be a date and an hour, or seconds since 1970. {ADVICE}")
    return time


def _compact(digits: str) -> datetime | None:
    if len(digits) in _COMPACT and digits.startswith(("19", "20")):
        with suppress(ValueError):
            return datetime.strptime(digits, _COMPACT[len(digits)])
    return None


def _from_words(text: str) -> datetime:
    if not (_YEAR_FIRST.match(text) or (_MONTH.search(text) and re.search(r"(?<![\d+-])\d{4}|[a-z]-\d{4}", text))):
        raise ValueError(f"is not a date that begins with its year, or names its month and its year. {ADVICE}")
    text = _ZONE_BEFORE_OFFSET.sub("", text)
    try:
        # What the text leaves out is taken from the default, so two defaults show whether it left anything out.
        one, other = (parser.parse(text, default=day, tzinfos=_offset) for day in _DEFAULTS)
    except (parser.ParserError, ArithmeticError):
        raise ValueError(f"cannot be read as a time. {ADVICE}") from None
    if one != other:
        raise ValueError(f"lacks a day, a month or a year. {ADVICE}")
    if len(re.findall(r"(?<![\d:+-])\d\d?:\d\d", text)) > 1:  # as when a URL turns the + of an offset into a space
        raise ValueError(f"has two times of day. {ADVICE}")
    return cast(datetime, one)


def _offset(zone: str | None, seconds: int | None) -> int | None:
    if zone and seconds is None:
        raise ValueError(f"names the zone {zone}, and such names are not unique. Give an offset, such as +01:00")
    return seconds
