"""What a feedback line means for the pool."""

import re
from typing import Any

from ..db.transaction import Transaction
from ..db.vocabulary import CORRECTION_SLOT, OFFSET_BITS, VERDICT_SLOT
from ..pool.standing import Record
from ..records import (
    FEEDBACK_KINDS,
    TEXT_FIELDS,
    Line,
    chat_key,
    feedback_kind,
    identifier_of,
    key_of,
    link_key,
    parse_line,
    text_of,
)
from ..routing import UnroutableError, route, verdict_of

ERASED = "its text was erased"
_TEXT_OR_NULL = (str, type(None))
_SLOTS = {"kto": VERDICT_SLOT, "weighted_sft": CORRECTION_SLOT}
# Three patterns, because each then starts with a fixed byte, which `re` finds quicker than `in` does.
_NAN = re.compile(b"NaN").search
_INFINITY = re.compile(b"Infinity").search
_ESCAPED_NUL_OR_LETTER = re.compile(rb"\\u00(?:00|[567])").search
_QUOTED_FIELDS = [(name, f'"{name}"'.encode()) for name in TEXT_FIELDS]


def derive(
    tx: Transaction, key: int, time: float, raw: bytes, line: Line, erased: bool = False
) -> tuple[Record, tuple[Any, ...] | None]:
    """The record, and a row of its texts unless the view can read them from the raw line."""
    kind = feedback_kind(line)
    category = (kind == "binary" and verdict_of(line.get("value"))) or (kind if kind in FEEDBACK_KINDS else "other")
    if erased:
        record = Record(
            key, time, category, None, None, None, kind if category != "other" else None, None, None, ERASED
        )
        return record, (key, None, None, None, None)
    full = completed(tx, key, line)
    chat = chat_key(full.get("prompt"), full.get("response"))
    slot = item = weight = problem = None
    try:
        spec = route(kind, full)
    except UnroutableError as error:
        problem = str(error)
    else:
        sample = spec["samples"][0]
        said = sample.get("label") or sample.get("critique") or sample["response"]
        item = key_of(f"{chat} {spec['objective']} {sample.get('weight')}", said, sample.get("good", ""))
        # Different critiques all stand, so each has a slot to itself.
        slot, weight = _SLOTS.get(spec["objective"], item), sample.get("weight")
    record = Record(
        key, time, category, chat, slot, item, kind, identifier_of(line.get("response_id")), weight, problem
    )
    if full is line and _sqlite_reads_alike(raw, line):
        return record, None
    return record, (key, *(text_of(full.get(name)) for name in TEXT_FIELDS))


def completed(tx: Transaction, key: int, line: Line) -> Line:
    """Feedback that lacks its prompt or response takes them from the chat it names."""
    if line.get("prompt") and line.get("response"):
        return line
    _, chat = chat_line(tx, key, line.get("response_id")) or (None, Line())
    return line | Line(
        prompt=line.get("prompt") or chat.get("prompt"), response=line.get("response") or chat.get("response")
    )


def chat_line(tx: Transaction, key: int, response_id: Any) -> tuple[int, Line] | None:
    """The latest `inference` line with that id from before the line at `key`; one in the same log if there is one."""
    row = tx.one(
        f"""SELECT id, raw FROM fs_lines
        WHERE link = :link AND kind = 'inference' AND (seq, id) < (SELECT seq, id FROM fs_lines WHERE id = :key)
        ORDER BY id >> {OFFSET_BITS} = :key >> {OFFSET_BITS} DESC, seq DESC, id DESC LIMIT 1""",
        {"link": link_key("chat", response_id), "key": key},
    )
    return (row.id, parse_line(row.raw)) if row and row.raw else None


def _sqlite_reads_alike(raw: bytes, line: Line) -> bool:
    """SQLite rejects a BOM and NaN, cuts text at NUL, misses escaped keys and takes the first of two equal ones.

    A false alarm only costs a second copy of the texts.
    """
    if raw[:1] != b"{" or _NAN(raw) or _INFINITY(raw) or _ESCAPED_NUL_OR_LETTER(raw):
        return False
    for name, quoted in _QUOTED_FIELDS:
        if name in line and (raw.count(quoted) > 1 or not isinstance(line.get(name), _TEXT_OR_NULL)):
            return False
    return True
