"""Clocks, and times as people type and read them."""

import math
import re
from datetime import UTC, datetime
from typing import Protocol

from .errors import UsageError

Moment = str | float | datetime
"""A date, an ISO time, an age such as `90m`, a datetime or Unix seconds."""

HOUR = 3600
DAY = 86_400
UNIX_EPOCH_AS_JULIAN_DAY = 2440587.5
_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_AGE = re.compile(r"(\d+(?:\.\d+)?)\s*([smhdw])", re.IGNORECASE)
_UNIX_SECONDS = re.compile(r"\d{9,10}(\.\d+)?")
_YEAR_9000 = 2.2e11


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


def day_of(seconds: float) -> int:
    """UTC days since 1970."""
    return int(seconds // DAY)


def parse_moment(moment: Moment, now: float) -> float:
    """Unix seconds. A time with no zone is local."""
    try:
        seconds = _seconds(moment, now)
    except (ValueError, OverflowError):
        seconds = math.nan
    if not abs(seconds) < _YEAR_9000:
        raise UsageError(
            f"cannot read {moment!r} as a time: give a date (2026-12-31), "
            "an ISO time (2026-12-31T14:00+01:00) or an age (90m, 12h, 7d)"
        )
    return seconds


def parse_window(since: Moment | None, until: Moment | None, now: float) -> tuple[float, float]:
    """From `since`, inclusive, to `until`, exclusive. A missing end is infinite."""
    start = -math.inf if since is None else parse_moment(since, now)
    end = math.inf if until is None else parse_moment(until, now)
    if start > end:
        raise UsageError(f"since ({show_time(start)}) is later than until ({show_time(end)}): swap them")
    return start, end


def _seconds(moment: Moment, now: float) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if not isinstance(moment, str):
        return float(moment)
    text = moment.strip()
    if age := _AGE.fullmatch(text):
        return now - float(age[1]) * _UNITS[age[2].lower()]
    if _UNIX_SECONDS.fullmatch(text):
        return float(text)
    return datetime.fromisoformat(text.upper()).timestamp()


def show_time(seconds: float) -> str:
    """Local time with its zone, in a form that `parse_moment` reads back."""
    return datetime.fromtimestamp(min(seconds, _YEAR_9000), UTC).astimezone().isoformat(" ", "seconds")


def show_duration(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "hours"), (60, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{max(seconds, 0):.0f} s"
