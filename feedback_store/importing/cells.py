"""Reads the cells of a table. Where a guess could train the model the wrong way, it refuses."""

import math
import reprlib
from collections.abc import Collection
from typing import Any

from ..lines import number_of, time_of
from ..rules.fields import Verdict
from ..times import AmbiguousDateError, read_date
from .reading import BadRowError, Options
from .source import plain_name

_UP = "up true yes y positive good like liked upvote thumbs_up thumbsup helpful correct desirable 👍"
_DOWN = "down false no n negative bad dislike disliked downvote thumbs_down thumbsdown unhelpful not_helpful incorrect"
_WORDS = dict.fromkeys(_UP.split(), Verdict.UP) | dict.fromkeys([*_DOWN.split(), "undesirable", "👎"], Verdict.DOWN)
_NOTHING = ("", "-", "--", "\u2013", "\u2014", "n/a", "#n/a", "na", "nan", "null", "none")
_LONGER_THAN_NOTHING = max(map(len, _NOTHING)) + 1
_SCALES = ("rating", "score", "stars")
_YEAR_1973 = 1e8


def is_blank(cell: Any) -> bool:
    """Also what people and programs write for nothing."""
    if isinstance(cell, str):
        return cell.strip()[:_LONGER_THAN_NOTHING].casefold() in _NOTHING
    return cell is None or cell in ([], {}) or (isinstance(cell, float) and math.isnan(cell))


def text(cell: Any, column: str) -> str | None:
    if isinstance(cell, str):
        return cell if cell.strip() else None
    if type(cell) in (int, float):
        return None if is_blank(cell) else str(cell)
    if is_blank(cell):
        return None
    raise BadRowError(f"{column} is {reprlib.repr(cell)}, and should be text")


def word(cell: Any) -> str:
    """A verdict in one spelling, so that `1.0` is `1` and `Thumbs Up` is `thumbs_up`."""
    number = None if isinstance(cell, bool) else number_of(cell.replace(",", ".") if isinstance(cell, str) else cell)
    return plain_name(str(cell)[:100].replace("\ufe0f", "")) if number is None else f"{number:g}"


def verdicts(column: str, words: Collection[str], options: Options) -> dict[str, Verdict | None] | None:
    """What each of a column's words means, or None if that would be a guess."""
    listed = dict.fromkeys(map(word, options.up), Verdict.UP) | dict.fromkeys(map(word, options.down), Verdict.DOWN)
    if listed:
        return {one: listed.get(one) or _WORDS.get(one) for one in words}
    known: dict[str, Verdict | None] = {**_WORDS, "neutral": None}
    could_be_one_star = column == "stars" or (column in _SCALES and set(words) == {"1"})
    if not could_be_one_star:
        known |= {"1": Verdict.UP, "-1": Verdict.DOWN, "0": None if "-1" in words else Verdict.DOWN}
    return known if known.keys() >= set(words) else None


def time(cell: Any, column: str, day_first: bool | None) -> float | None:
    if is_blank(cell):
        return None
    try:
        if number_of(cell) is None:
            return read_date(str(cell), day_first)
        if (seconds := time_of(cell) or 0) > _YEAR_1973:  # a smaller number is a spreadsheet's count of days
            return seconds
    except AmbiguousDateError:
        raise BadRowError(f"{column} is {cell!r}, which could be two dates: add --day-first or --month-first") from None
    except ValueError:
        pass
    raise BadRowError(
        f"{column} is {reprlib.repr(cell)}, which is no time: "
        "write it as 2026-12-31 14:00, or add --map time= to go without"
    )
