"""What a line of a trajectory log says, read as leniently as is safe."""

import codecs
import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict
from xxhash import xxh3_64_intdigest

FEEDBACK_KINDS = ("binary", "rewrite", "preferred", "nl_critique", "nl_critique_with_rewrite")
OUTCOME_KINDS = ("train_step", "train_error")
TEXT_FIELDS = ("prompt", "response", "better_response", "critique")
MAX_LINE_BYTES = 16 * 2**20
_MAX_NAME_CHARACTERS = 100


class Line(TypedDict, total=False):
    """The fields we read. The daemon logs whatever a client posts, so any of them can hold any type."""

    kind: Any
    ts: Any
    response_id: Any
    feedback_kind: Any
    prompt: Any
    response: Any
    value: Any
    better_response: Any
    critique: Any
    weight: Any
    history: Any
    import_id: Any
    batch_id: Any
    loss: Any
    error_type: Any
    error: Any


class BadLineError(ValueError):
    """The line is no JSON object. The message is the reason that is stored with it."""


@cache
def _validator() -> Callable[[bytes], Line]:
    return TypeAdapter(Line).validator.validate_json


def parse_line(raw: bytes) -> Line:
    try:
        return _validator()(raw.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise BadLineError(_reason(raw, error)) from None


def _reason(raw: bytes, error: ValidationError) -> str:
    try:
        raw.decode()
    except UnicodeDecodeError as undecodable:
        return f"not UTF-8: the encoding breaks at byte {undecodable.start} of the line"
    detail = error.errors()[0].get("ctx", {}).get("error")
    if detail is None:
        return "not a JSON object"
    if "recursion limit" in detail:
        return "nested deeper than 200 levels"
    return f"not valid JSON: {detail}".replace("line 1 column", "byte")


def name_of(value: Any) -> str | None:
    """A kind or a verdict, with letter case and outer spaces ignored."""
    return (value.strip().lower()[:_MAX_NAME_CHARACTERS] or None) if type(value) is str else None


def text_of(value: Any) -> str | None:
    return (value or None) if type(value) is str else None


def identifier_of(value: Any) -> str | None:
    return str(value) if type(value) is int else text_of(value)


def number_of(value: Any) -> float | None:
    """A finite number, which may be written as text."""
    if type(value) not in (float, int, str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def is_feedback(line: Line, kind: str | None) -> bool:
    return kind == "feedback" or kind in FEEDBACK_KINDS or (kind is None and "feedback_kind" in line)


def feedback_kind(line: Line) -> str | None:
    if kind := name_of(line.get("feedback_kind")):
        return kind
    kind = name_of(line.get("kind"))
    return kind if kind in FEEDBACK_KINDS else None


def time_of(ts: Any) -> float | None:
    """Unix seconds, or None if `ts` is not usable."""
    if type(ts) is float and 0 <= ts < 1e11:  # nearly always
        return ts
    seconds = number_of(ts)
    if seconds is None:
        try:
            moment = datetime.fromisoformat(ts.strip().upper())
        except (AttributeError, ValueError):
            return None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    # As seconds, 1e11 is the year 5138: such a number counts milli-, micro- or nanoseconds.
    while 1e11 <= seconds < 1e20:
        seconds /= 1000
    return seconds if seconds >= 0 else None


def checksum(data: bytes) -> int:
    """63 bits, to fit an SQLite integer."""
    return xxh3_64_intdigest(data) >> 1


def key_of(*texts: str) -> int:
    # No UTF-8 text holds the byte 0xFF, so different texts never join alike.
    return checksum(b"\xff".join(map(str.encode, texts)))


def chat_key(prompt: Any, response: Any) -> int | None:
    """Names a group: all that is about the same prompt and the same original response."""
    return key_of(prompt, text_of(response) or "") if text_of(prompt) else None


def link_key(family: str, identifier: Any) -> int | None:
    """Finds a chat by its `response_id`, a step by its `batch_id` or an imported rating by its `import_id`."""
    name = identifier_of(identifier)
    return checksum(f"{family}:{name}".encode()) if name else None
