"""What a line of a trajectory log says, read as leniently as is safe."""

import codecs
import json
import math
import re
from datetime import UTC, datetime
from typing import Any, TypedDict, cast

from jiter import from_json

CHAT, TRAIN_STEP, TRAIN_ERROR, EVAL_POINT = "inference", "train_step", "train_error", "eval_point"
OUTCOME_KINDS = (TRAIN_STEP, TRAIN_ERROR)
OUR_REQUESTS = "feedback-store-"
"""Begins the id of each request that we make. The daemon copies that id into a chat's line."""
REVISED_IMPORTS = "open-webui:"
"""Begins an `import_id` whose last part, after a colon, names one revision of a rating."""
TRAINFER_MAX_TOKENS = 2048
"""The daemon cuts a sample there, and says nothing."""
TOO_LONG_FOR_TRAINFER = f"the prompt is longer than the {TRAINFER_MAX_TOKENS:,} tokens that Trainfer takes"
EXPORT_COLUMNS = ("id", "log", "byte_offset", "time", "kind", "objective", "status", "reason")
"""Those by which a row is known for one of our own exports."""
ERASED = "erased"
"""What is left of an error or a reason."""
TEXT_FIELDS = ("prompt", "response", "better_response", "critique")
MAX_LINE_BYTES = 16 * 2**20
_MAX_NAME_CHARACTERS = 100
# Escaped backslashes and whole pairs come first, so that what the group finds is half a pair.
_HALF_A_PAIR = re.compile(rb"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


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
    model: Any
    user: Any
    reason: Any
    unusable: Any
    import_id: Any
    request_id: Any
    batch_id: Any
    commit_token: Any
    loss: Any
    error_type: Any
    error: Any


class BadLineError(ValueError):
    """The line is no JSON object. The message is the reason that is stored with it."""


class MendedLine(dict[str, Any]):
    """A line that is not strict JSON or repeats a key. SQLite cannot read it, or would take the first of the two."""


def parse_line(raw: bytes) -> Line:
    try:
        line = from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        line = _parse_leniently(raw)
    if not isinstance(line, dict):
        raise BadLineError("not a JSON object")
    return cast(Line, line)


def encode_line(line: dict[str, Any]) -> bytes:
    # Browsers export half an emoji as a lone surrogate, which UTF-8 cannot hold.
    return _to_json(line).encode(errors="replace")


def _parse_leniently(raw: bytes) -> object:
    """Python writes NaN, a client that cuts a text may cut an emoji in half, and truncating a log may leave NULs."""
    bare = raw.lstrip(b"\0").removeprefix(codecs.BOM_UTF8)
    try:
        value = from_json(_HALF_A_PAIR.sub(lambda found: rb"\ufffd" if found[1] else found[0], bare))
    except ValueError as error:
        raise BadLineError(_reason(raw, str(error))) from None
    return MendedLine(value) if isinstance(value, dict) else value


def _reason(raw: bytes, detail: str) -> str:
    try:
        raw.decode()
    except UnicodeDecodeError as undecodable:
        return f"not UTF-8: the encoding breaks at byte {undecodable.start} of the line"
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


def is_ours(line: Line) -> bool:
    request_id = line.get("request_id")
    return type(request_id) is str and request_id.startswith(OUR_REQUESTS)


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
