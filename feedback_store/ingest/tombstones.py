"""Keys of erased text, so that no other copy of a log or an export brings it back."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from sqlalchemy import insert, select

from ..db.query import among, pairs, values
from ..db.schema import tombstones
from ..db.transaction import Transaction
from ..hashes import exchange_hash, hash_of, link_hash
from ..lines import EVAL_POINT, TEXT_FIELDS, parse_line, text_of, time_of
from ..rules.fields import ERASED_TURN, Turn
from .batch import Parsed

Traces = list[int | None]
_BURY = insert(tombstones).prefix_with("OR REPLACE")
_ANY = values(int, select(tombstones.c.key).limit(1))
_BURIED = pairs(select(tombstones.c.key, tombstones.c.time).where(among(tombstones.c.key, "keys")))
_TEXT_IN_BAD_LINE = re.compile(rf'"(?:{"|".join(TEXT_FIELDS)})"\s*:\s*("(?:[^"\\]++|\\.)*+")')


def bury(tx: Transaction, keys: Iterable[int | None], seq: int) -> None:
    tx.many(_BURY, [{"key": key, "seq": seq, "time": tx.now} for key in keys if key is not None])


def buried(tx: Transaction, keys: Iterable[int | None]) -> dict[int | None, float]:
    """When each of these keys was erased, for those that were."""
    return dict(tx.all(_BURIED, keys=keys))


def returning(tx: Transaction, lines: Sequence[Parsed]) -> set[int]:
    """The offsets of the lines of a batch that repeat erased text. What was written after the erasure is new."""
    if tx.first(_ANY) is None:
        return set()
    suspects: list[tuple[int | None, int, float]] = []
    for line in lines:
        traces, time = traces_in_line(line.kind, line.error, line.raw)
        suspects += [(line.checksum, line.offset, 0.0), *((trace, line.offset, time) for trace in traces)]
    erased_at = buried(tx, (key for key, _, _ in suspects))
    return {offset for key, offset, time in suspects if time <= erased_at.get(key, -1)}


def traces_of_feedback(prompt: str | None, response: str | None, better: str | None, critique: str | None) -> Traces:
    """What `traces_in_line` finds in any other line that holds this feedback's text."""
    texts = filter(None, (prompt, response, better, critique))
    return [exchange_hash(prompt, response), _test_key(prompt, better), *map(_text_key, texts)]


def traces_in_line(kind: str | None, error: str | None, raw: bytes) -> tuple[Traces, float]:
    """Also returns the line's own time, or 0."""
    traces: Traces = []
    if error:  # a torn line cannot be parsed, but still holds whole texts
        for quoted in _TEXT_IN_BAD_LINE.findall(raw.decode(errors="replace")):
            with suppress(ValueError):
                traces.append(_text_key(json.loads(quoted)))
        return traces, 0.0
    line = parse_line(raw)
    prompt, response = line.get("prompt"), line.get("response")
    traces.append(exchange_hash(prompt, response))
    if kind == EVAL_POINT:  # how the daemon logs a test of a better response
        traces.append(_test_key(prompt, response))
    if not (prompt and response):
        traces.append(link_hash("chat", line.get("response_id")))
    return traces, time_of(line.get("ts")) or 0.0


def without_erased_turns(tx: Transaction, history: list[Turn]) -> list[Turn]:
    """The earlier turns of a conversation, with each erased exchange blanked."""
    exchanges = [exchange_hash(asked["content"], answer["content"]) for asked, answer in pairwise(history)]
    erased = buried(tx, exchanges) if exchanges else {}
    blank = {turn for first, key in enumerate(exchanges) if key in erased for turn in (first, first + 1)}
    return [
        Turn(role=turn["role"], content=ERASED_TURN) if number in blank else turn for number, turn in enumerate(history)
    ]


def _test_key(prompt: Any, answer: Any) -> int | None:
    return hash_of("test", prompt, answer) if text_of(prompt) and text_of(answer) else None


def _text_key(text: str) -> int:
    return hash_of("text", text, "")
