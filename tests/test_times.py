"""Times as people type them."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from feedback_store import UsageError
from feedback_store.times import parse_moment, parse_window

OSLO = ZoneInfo("Europe/Oslo")
NOW = datetime(2026, 12, 10, 15, 30, tzinfo=OSLO).timestamp()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" Now", "12-10 15:30"),
        ("today", "12-10 00:00"),
        ("yesterday", "12-09 00:00"),
        ("7 days", "12-03 15:30"),
        ("90 minutes ago", "12-10 14:00"),
        ("09:00", "12-10 09:00"),
        ("9pm", "12-10 21:00"),
        ("09:00 UTC", "12-10 10:00"),
        ("2026-12-3", "12-03 00:00"),
        ("2026/12/03 9:05", "12-03 09:05"),
        ("2026-12-03 09:00 UTC", "12-03 10:00"),
        ("2026-12-03 09:00 UTC+2", "12-03 08:00"),
        ("3 December 2026", "12-03 00:00"),
        ("24.12.2026", "12-24 00:00"),
        ("12/24/2026", "12-24 00:00"),
    ],
)
def test_time_is_understood(typed, meant):
    assert datetime.fromtimestamp(parse_moment(typed, NOW, OSLO), OSLO).strftime("%Y-%m-%d %H:%M") == f"2026-{meant}"


@pytest.mark.parametrize(
    "typed",
    [
        "09.00",
        "01/02/2026",
        "2026-12-03 14.30",
        "2026-12-03 09:00 CST",
        "December",
        "7",
        "25:00",
        "1000000d",
        "9" * 400,
    ],
)
def test_time_that_would_be_a_guess_is_refused(typed):
    with pytest.raises(UsageError, match=r"cannot read|two dates"):
        parse_moment(typed, NOW, OSLO)


def test_the_same_day_twice_is_that_whole_day_even_if_it_has_25_hours():
    start, end = parse_window("2026-10-25", "2026-10-25", NOW, OSLO)
    assert end - start == 25 * 3600
