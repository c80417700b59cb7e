"""Keys of erased text, so that no other copy of a log or an export brings it back."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ..db.transaction import Transaction, json_list
from ..records import TEXT_FIELDS, Line, chat_key, key_of, link_key, parse_line, time_of

ERASED_TURN = "[erased]"
_TEXT_IN_BAD_LINE = re.compile(rf'"(?:{"|".join(TEXT_FIELDS)})"\s*:\s*("(?:[^"\\]++|\\.)*+")')


def bury(tx: Transaction, keys: Iterable[int | None], seq: int) -> None:
    tx.many(
        "INSERT OR REPLACE INTO fs_tombstones VALUES (?, ?, ?)", [(key, seq, tx.now) for key in keys if key is not None]
    )


def buried(tx: Transaction, keys: Iterable[int | None]) -> dict[int | None, float]:
    """When each of these keys was erased, for those that were."""
    return dict(
        tx.all("SELECT key, time FROM fs_tombstones WHERE key IN (SELECT value FROM json_each(?))", (json_list(keys),))
    )


def returning(tx: Transaction, rows: Sequence[tuple[Any, ...]]) -> set[int]:
    """The offsets of the rows of a batch that repeat erased text. What was written after the erasure is new."""
    if tx.value("SELECT 1 FROM fs_tombstones LIMIT 1") is None:
        return set()
    suspects = []
    for offset, _, _, _, _, checksum, error, raw in rows:
        line = Line() if error else parse_line(raw)
        keys = keys_in_bad_line(raw) if error else _keys_in(line)
        time = time_of(line.get("ts")) or 0.0
        suspects += [(checksum, offset, 0.0), *((key, offset, time) for key in keys)]
    erased_at = buried(tx, (key for key, _, _ in suspects))
    return {offset for key, offset, time in suspects if time <= erased_at.get(key, -1)}


def text_key(text: str) -> int:
    return key_of("text", text, "")


def keys_in_bad_line(raw: bytes) -> list[int]:
    """A torn line cannot be parsed, but still holds whole texts."""
    keys = []
    for quoted in _TEXT_IN_BAD_LINE.findall(raw.decode(errors="replace")):
        with suppress(ValueError):
            keys.append(text_key(json.loads(quoted)))
    return keys


def without_erased_turns(tx: Transaction, history: list[dict[str, str]]) -> list[dict[str, str]]:
    """The earlier turns of a conversation, with each erased exchange blanked."""
    exchanges = [chat_key(asked["content"], answer["content"]) for asked, answer in pairwise(history)]
    erased = buried(tx, exchanges) if exchanges else {}
    blank = {turn for first, key in enumerate(exchanges) if key in erased for turn in (first, first + 1)}
    return [turn | {"content": ERASED_TURN} if number in blank else turn for number, turn in enumerate(history)]


def _keys_in(line: Line) -> list[int | None]:
    keys = [chat_key(line.get("prompt"), line.get("response"))]
    if not (line.get("prompt") and line.get("response")):
        keys.append(link_key("chat", line.get("response_id")))
    return keys
