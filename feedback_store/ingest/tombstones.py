"""Hashes of erased text, so that no other copy of a log or an export brings it back."""

import json
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import insert, select

from ..db.query import Query, among, parameter, values
from ..db.schema import lines, logs, tombstones
from ..db.transaction import Transaction
from ..hashes import exchange_hash, hash_of, link_hash
from ..lines import CHAT, EVAL_POINT, TEXT_FIELDS, Line, encode_line, is_ours, parse_line, text_of, time_of
from ..rules.fields import ERASED_TURN, Turn, turns_of, verdict_of
from ..rules.kinds import is_feedback
from .batch import Parsed

Traces = list[int | None]
_TEXT_IN_BAD_LINE = re.compile(rf'"(?:{"|".join(TEXT_FIELDS)})"\s*:\s*("(?:[^"\\]++|\\.)*+")')
# What programs write, as opposed to people. A search for "rewrite" must not erase every correction.
_NOT_TEXT = {
    *("kind", "feedback_kind", "ts", "role", "model", "user", "objective", "components", "error_type"),
    *("response_id", "request_id", "batch_id", "import_id", "model_fingerprint"),
}


class _Grave(NamedTuple):
    seq: int
    time: float


_BURY = insert(tombstones).prefix_with("OR REPLACE")
_ANY = values(int, select(tombstones.c.key).limit(1))
_BEGAN = values(
    int,
    select(lines.c.seq)
    .select_from(logs.join(lines, lines.c.id == logs.c.head))
    .where(logs.c.id == parameter("log"), logs.c.parent.is_(None)),
)
_BURIED = Query(select(tombstones).where(among(tombstones.c.key, "keys")), lambda row: (int(row[0]), _Grave(*row[1:])))


def bury(tx: Transaction, keys: Iterable[int | None], seq: int) -> None:
    tx.many(_BURY, [{"key": key, "seq": seq, "time": tx.now} for key in keys if key is not None])


def returning(tx: Transaction, log: int, batch: Sequence[Parsed]) -> dict[int, bytes]:
    """What to store in place of those lines that repeat erased text, by offset: an edited line, or nothing."""
    if tx.first(_ANY) is None:
        return {}
    read = [(line, Line() if line.error else parse_line(line.raw)) for line in batch]
    traces = [([line.checksum, *in_line(line, fields)], _of_turns(fields), _of_asides(fields)) for line, fields in read]
    graves = _buried(tx, [key for found in traces for keys in found for key in keys])
    began, instead = tx.first(_BEGAN, log=log) or tx.state.seq, {}
    for (line, fields), (whole, turns, loose) in zip(read, traces, strict=True) if graves else ():
        copied = {key for key in (*whole, *loose) if key in graves and _is_copy(line, fields, graves[key], began)}
        if not copied.isdisjoint(whole):
            instead[line.offset] = b""
        elif parts := copied | {key for key in turns if key in graves}:
            instead[line.offset] = _without(fields, parts)
    return instead


def edited(tx: Transaction, fields: Line) -> bytes | None:
    """The line without its erased earlier turns and asides, or None if it has none."""
    graves = _buried(tx, [*_of_turns(fields), *_of_asides(fields)])
    return _without(fields, graves) if graves else None


def _is_copy(line: Parsed, fields: Line, grave: _Grave, log_began: int) -> bool:
    """What was written after the erasure is new. So is a line with no time that a log from before it has gained."""
    if line.kind == EVAL_POINT or is_ours(fields):  # a test may have been under way
        return True
    written = time_of(fields.get("ts"))
    return log_began > grave.seq or line.error is not None if written is None else written <= grave.time


def _without(fields: Line, erased: Container[int | None]) -> bytes:
    def blanked(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: blanked(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(blanked, value))
        return ERASED_TURN if isinstance(value, str) and of_aside(value) in erased else value

    line = dict(fields) | blanked(_aside_fields(fields))
    if turns := turns_of(fields.get("history")):
        line["history"] = [
            Turn(role=turn["role"], content=ERASED_TURN) if key in erased else turn
            for said, key in _grouped(turns)
            for turn in said
        ]
    return encode_line(line)


def of_feedback(prompt: str | None, response: str | None, better: str | None, critique: str | None) -> Traces:
    """What `in_line` finds in any other line that holds this feedback's text."""
    texts = filter(None, (prompt, response, better, critique))
    return [exchange_hash(prompt, response), _of_test(prompt, better), _of_question(prompt), *map(_of_text, texts)]


def of_line(line: Parsed, fields: Line) -> Traces:
    """What an erased line leaves."""
    if line.error:
        return [line.checksum, *in_line(line, fields)]
    traces = [line.checksum, exchange_hash(fields.get("prompt"), fields.get("response"))]
    if line.kind == CHAT:
        return [*traces, line.link, *(_of_text(text) for name in TEXT_FIELDS if (text := text_of(fields.get(name))))]
    return [*traces, _of_content(fields)]


def of_aside(text: str) -> int:
    return hash_of("aside", text, "")


def awaited_chat(link: int | None) -> int:
    """For the chat of erased feedback, if that has not been mirrored yet."""
    return hash_of("awaited", str(link), "")


def in_line(line: Parsed, fields: Line) -> Traces:
    """If one of these is a tombstone, the line is a copy of something erased."""
    traces: Traces = []
    if line.error:  # a torn line cannot be parsed, but still holds whole texts
        for quoted in _TEXT_IN_BAD_LINE.findall(line.raw.decode(errors="replace")):
            with suppress(ValueError):
                traces.append(_of_text(json.loads(quoted)))
        return traces
    prompt, response = fields.get("prompt"), fields.get("response")
    traces.append(exchange_hash(prompt, response))
    if line.kind == EVAL_POINT or is_ours(fields):
        traces += [_of_test(prompt, response), _of_question(prompt)]
    if line.kind == CHAT:
        traces.append(awaited_chat(line.link))
    elif not (prompt and response):
        traces += [link_hash("chat", fields.get("response_id")), _of_content(fields)]
    return traces


def is_feedback_line(line: Parsed, fields: Line) -> bool:
    return is_feedback(fields, line.kind)


def texts_in(line: Parsed, fields: Line) -> list[str]:
    """All that a person may have written in a line."""
    return [line.raw.decode(errors="replace")] if line.error else list(_strings(fields))


def asides(fields: Line) -> Iterator[str]:
    """The texts of a line outside its exchange, its feedback and its earlier turns, such as an error."""
    return _strings(_aside_fields(fields))


def exchanges_in(history: list[Turn]) -> Iterator[tuple[list[str], int]]:
    """The texts of each exchange or lone turn of a conversation, with its hash."""
    return (([turn["content"] for turn in said], key) for said, key in _grouped(history))


def _grouped(history: list[Turn]) -> Iterator[tuple[list[Turn], int]]:
    place = 0
    while place < len(history):
        answered = [turn["role"] for turn in history[place : place + 2]] == ["user", "assistant"]
        said = history[place : place + 1 + answered]
        yield (
            said,
            hash_of(*(turn["content"] for turn in said)) if answered else hash_of("turn", said[0]["content"], ""),
        )
        place += len(said)


def _aside_fields(fields: Line) -> dict[str, Any]:
    own = {*TEXT_FIELDS, *(["history"] if turns_of(fields.get("history")) else [])}
    own |= {"value"} if verdict_of(fields.get("value")) else set()
    return {name: value for name, value in fields.items() if name not in own and name not in _NOT_TEXT}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from [value] if value and value != ERASED_TURN else []
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from () if name in _NOT_TEXT else _strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)


def _of_turns(fields: Line) -> Traces:
    return [key for _, key in _grouped(turns_of(fields.get("history")))]


def _of_asides(fields: Line) -> Traces:
    return list(map(of_aside, asides(fields)))


def _of_content(fields: Line) -> int:
    """The same however the line is laid out."""
    return hash_of("line", json.dumps(fields, sort_keys=True), "")


def _buried(tx: Transaction, keys: Sequence[int | None]) -> dict[int | None, _Grave]:
    return dict(tx.all(_BURIED, keys=keys)) if keys else {}


def _of_test(prompt: Any, answer: Any) -> int | None:
    return hash_of("test", prompt, answer) if text_of(prompt) and text_of(answer) else None


def _of_question(prompt: Any) -> int | None:
    return hash_of("asked", prompt, "") if text_of(prompt) else None


def _of_text(text: str) -> int:
    return hash_of("text", text, "")
