from datetime import UTC, datetime

import pytest

from tilegate.util.times import read_time

FIVE_PM = datetime(2026, 12, 25, 17, tzinfo=UTC)


def test_times_are_read_as_people_programs_and_git_write_them():
    forms = [
        *("2026-12-25T17:00:00Z", "2026-12-25 17:00", "2026-12-25t18:00:00+01:00"),
        *("20261225T170000Z", " 2026/12/25 5pm "),
        *("20261225170000", 20261225170000, "202612251700", "2026-12-25 17:00:00 UTC", "25 December 2026 17:00"),
        *("Fri Dec 25 18:00:00 2026 +0100", "2026-12-25 18:00:00 +0100", "Fri, 25 Dec 2026 12:00:00 -0500"),
        *("Dec 25, 2026 18:00 GMT+1", "1798218000", 1798218000.0, "@1798218000", "1798218000 +0100", 1798218000000),
    ]
    assert {form: read_time(form) for form in forms} == dict.fromkeys(forms, FIVE_PM)
    assert [read_time(day) for day in ("20261225", "2026-12-25", "25 Dec 2026")] == [FIVE_PM.replace(hour=0)] * 3
    assert read_time("0") == datetime(1970, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("01/02/2026", "begins with its year"),
        ("Dec 25 17:00", "its year"),
        ("yesterday", "not a date"),
        ("2026", "not a whole"),
        ("20261325", "a real one"),
        ("20261325170000", "neither a date"),
        ("2096122517", "a date and an hour"),
        ("December 2026", "lacks a day"),
        ("2026-13-01", "cannot be read"),
        ("2026-12-25 17:00 CST", "not unique"),
        ("2026-12-25T17:00:00 01:00", "two times"),
        ("@" + "9" * 30, "out of range"),
        ("0001-01-01T00:00+01:00", "out of range"),
    ],
)
def test_a_time_that_is_unclear_is_refused(text, reason):
    with pytest.raises(ValueError, match=reason):
        read_time(text)
