"""Clocks, and times as people type and read them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Protocol

from .errors import UsageError

Moment = str | float | datetime
"""A date or a time as people write them, an age such as `90m`, a datetime or Unix seconds."""

HOUR = 3600
DAY = 86_400
UNIX_EPOCH_AS_JULIAN_DAY = 2440587.5
_UNITS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_AGE = re.compile(r"(\d+(?:\.\d+)?)\s*(s|m|h|d|w|(?:sec|second|min|minute|hr|hour|day|week)s?)(?:\s+ago)?")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_TIME_OF_DAY = re.compile(r"\d{1,2}(:\d\d|\s*[ap]m)[^/]*", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})[./-](\d{1,2})[./-]\d{2,4}\b")
_HOURS_WITH_A_POINT = re.compile(r"[\sTt]\d{1,2}\.\d\d(?![.\d])")  # both parsers would lose the minutes of 14.30
_MAX_CHARACTERS = 100
_UNIX_SECONDS = re.compile(r"\d{9,10}(\.\d+)?")
_YEAR_1000, _YEAR_9000 = -3e10, 2.2e11


class AmbiguousDateError(ValueError):
    """Its day and its month could be swapped."""


class Clock(Protocol):
    """The `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...


def day_of(seconds: float) -> int:
    """UTC days since 1970."""
    return int(seconds // DAY)


def parse_moment(moment: Moment, now: float, zone: tzinfo | None = None, field: str | None = None) -> float:
    """Unix seconds. A time that names no zone is in `zone`, or else local."""
    try:
        seconds = _seconds(moment, now, zone)
    except AmbiguousDateError:
        raise UsageError(
            f"{moment!r} could be two dates: write it as year-month-day, such as 2026-12-31", field
        ) from None
    except (ValueError, OverflowError):
        seconds = math.nan
    if not _YEAR_1000 < seconds < _YEAR_9000:
        raise UsageError(
            f"cannot read {moment!r} as a time: give a date (2026-12-31), a time of day (09:00), "
            "both (2026-12-31 14:00 UTC), an age (90m, 12h, 7 days), now, today or yesterday",
            field,
        )
    return seconds


def parse_window(
    since: Moment | None, until: Moment | None, now: float, zone: tzinfo | None = None
) -> tuple[float, float]:
    """From `since`, inclusive, to `until`, exclusive. A missing end is infinite, and the same day twice is that day."""
    start = -math.inf if since is None else parse_moment(since, now, zone, "since")
    end = math.inf if until is None else parse_moment(until, now, zone, "until")
    if start > end:
        raise UsageError(
            f"since ({show_time(start, zone)}) is later than until ({show_time(end, zone)}): swap them", "until"
        )
    if start == end and isinstance(until, str) and ":" not in until:
        moment = datetime.fromtimestamp(end, zone)
        end = (moment + timedelta(days=moment == _midnight(moment))).timestamp()
    return start, end


def read_date(text: str, day_first: bool | None = None, zone: tzinfo | None = None) -> float:
    """A whole date, with or without a time. Raises ValueError."""
    if len(text) > _MAX_CHARACTERS or _HOURS_WITH_A_POINT.search(text):
        raise ValueError(text)
    with suppress(ValueError):
        return _in_zone(datetime.fromisoformat(text.strip().upper()), zone)
    if _DAY_AND_MONTH.match(text):
        proven, (first, second) = is_day_first(text), re.findall(r"\d+", text)[:2]
        if day_first is None and proven is None and int(first) != int(second):
            raise AmbiguousDateError(text)
        if None not in (proven, day_first) and proven != day_first:
            raise ValueError(text)
        day_first = day_first or proven
    else:
        day_first = False
    # What the text leaves out is taken from the default, so two defaults give it away.
    one, other = (
        _written(text, datetime(year, month, month), bool(day_first)) for year, month in ((2000, 1), (2004, 3))
    )
    if one != other:
        raise ValueError(text)
    return _in_zone(one, zone)


def is_day_first(text: str) -> bool | None:
    """None unless a date such as 31/12/2026 proves its order."""
    found = _DAY_AND_MONTH.match(text)
    return None if not found or max(map(int, found.groups())) <= 12 else int(found[1]) > 12


def _seconds(moment: Moment, now: float, zone: tzinfo | None) -> float:
    if isinstance(moment, datetime):
        return moment.timestamp()
    if not isinstance(moment, str):
        return float(moment)
    text, today = moment.strip().lower(), _midnight(datetime.fromtimestamp(now, zone))
    if text == "now":
        return now
    if text in _DAYS_AGO:
        return (today - timedelta(days=_DAYS_AGO[text])).timestamp()
    if age := _AGE.fullmatch(text):
        return now - float(age[1]) * _UNITS[age[2][0]]
    if _UNIX_SECONDS.fullmatch(text):
        return float(text)
    if _TIME_OF_DAY.fullmatch(text):
        return _in_zone(_written(text, today.replace(tzinfo=None), day_first=False), zone)
    return read_date(text, zone=zone)


def _written(text: str, default: datetime, day_first: bool) -> datetime:
    from dateutil.parser import parse  # slow to load

    # dateutil reads UTC+1 as POSIX does, which is the opposite of what people mean.
    plain = re.sub(r"(?:UTC|GMT)(?=[+-])", "", text.upper())
    try:
        return parse(plain, default=default, dayfirst=day_first, tzinfos=_known_zone)
    except ArithmeticError:
        raise ValueError(text) from None


def _known_zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:  # CST or IST could be any of several
        raise ValueError(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _in_zone(moment: datetime, zone: tzinfo | None) -> float:
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def show_time(seconds: float, zone: tzinfo | None = None) -> str:
    """In `zone`, or else local, with its offset and in a form that `parse_moment` reads back."""
    return datetime.fromtimestamp(min(seconds, _YEAR_9000), UTC).astimezone(zone).isoformat(" ", "seconds")


def show_duration(seconds: float) -> str:
    for unit, name in ((DAY, "days"), (HOUR, "hours"), (60, "minutes")):
        if seconds >= 2 * unit:
            return f"{seconds / unit:.0f} {name}"
    return f"{max(seconds, 0):.0f} s"
