"""Checks each stored line: against its checksum, against what was derived from it, and against the log itself."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import func, select, union_all

from ..db import schema
from ..db.keys import id_of
from ..db.query import Query, parameter, values
from ..db.schema import chats, lines, records, steps, texts
from ..db.transaction import Transaction
from ..errors import MismatchError
from ..ingest import identity, stored_lines
from ..ingest.batch import OVERSIZED, Batch, Parsed
from ..ingest.deriving import Derived, complete, derive
from ..ingest.logfile import LogFile
from ..lines import TEXT_FIELDS, Line
from ..pool.record import Record
from ..rules.kinds import Stance, digest_of, lesson, route


class _StoredRecord(NamedTuple):
    derived: Derived
    digests: str | None  # of its item's steps under the rules in force, with commas between


def _stored_record(row: Sequence[Any]) -> _StoredRecord:
    digests, copied, *rest = row
    copy, record = rest[: len(TEXT_FIELDS)], rest[len(TEXT_FIELDS) :]
    return _StoredRecord(Derived(Record._make(record), None if copied is None else tuple(copy)), digests)


_digests = select(func.group_concat(steps.c.digest.distinct())).where(
    steps.c.item == records.c.item, steps.c.seq > parameter("rules_changed")
)
_EVERY_LINE = Query(stored_lines.LINES.add_columns(lines.c.rewritten).order_by(lines.c.id), tuple)
_EVERY_RECORD = Query(
    select(_digests.scalar_subquery(), *texts.c, *(records.c[name] for name in Record._fields))
    .select_from(records.outerjoin(texts, texts.c.id == records.c.id))
    .order_by(records.c.id),
    _stored_record,
)
_LOST = values(
    int,
    union_all(*(select(key).where(key.not_in(select(lines.c.id))) for key in (records.c.id, schema.logs.c.tail))),
)
_NUMBERED = Query(
    select(chats.c.number, lines.c.seq, lines.c.id, lines.c.erased, chats.c.exchange)
    .select_from(chats.join(lines, lines.c.id == chats.c.line))
    .order_by(chats.c.number),
    lambda row: (int(row[0]), int(row[1]), int(row[2]), 0 if row[3] else int(row[2] + (row[4] or 0))),
)


def check_stored(tx: Transaction, rules_changed: int) -> tuple[int, int]:
    """Returns the number of lines, and the sum of the keys and exchanges of the chats among them."""
    if (lost := tx.first(_LOST)) is not None:
        raise MismatchError(f"line {id_of(lost)} is missing")
    every_line, every_record = tx.stream(_EVERY_LINE), tx.stream(_EVERY_RECORD, rules_changed=rules_changed)
    count, chat_keys, upcoming, batch = 0, 0, next(every_record, None), Batch()
    for *fields, key, _, erased, rewritten in every_line:
        count, line, stored = count + 1, Parsed._make(fields), None
        if upcoming and upcoming.derived.record.id == key:
            stored, upcoming = upcoming, next(every_record, None)
        if erased or line.error == OVERSIZED:
            problem = (
                "should hold no text, but does" if line.raw or any((stored and stored.derived.texts) or ()) else None
            )
        else:
            problem = _problem_with_line(line, rewritten, batch) or _problem_with_record(tx, key, line, stored, batch)
        if problem:
            raise MismatchError(f"line {id_of(key)} {problem}")
        if batch.chats:
            chat_keys += key + (batch.chats.pop()[1] or 0)
    return count, chat_keys


def check_chats(tx: Transaction, chat_keys: int) -> None:
    last = (0, 0)
    for expected, (number, seq, key, share) in enumerate(tx.stream(_NUMBERED), 1):
        if number != expected or (seq, key) <= last:
            raise MismatchError(f"chat {expected} is missing, or out of order")
        last, chat_keys = (seq, key), chat_keys - share
    if chat_keys:
        raise MismatchError("the chats that anchor steps are drawn from are not those of the logs")


def check_against(tx: Transaction, path: Path) -> int:
    """Returns how many of the file's bytes come after what is mirrored. A live log may well have some."""
    with closing(LogFile(path)) as file:
        comparisons = [identity.compare(tx, file, log) for log in identity.relatives(tx, file)]
        place, lacking = max(
            comparisons, key=lambda found: (found[0].offset, found[1] is None), default=(identity.Place(), None)
        )
        rest = next(file.blocks(place.offset))
        if rest and place.last is None:
            raise MismatchError(f"{path} begins with a line that no mirrored log begins with: `ingest` it")
        if rest and lacking:
            offset = rest.oversized.offset if rest.oversized else rest.lines[0][0]
            raise MismatchError(f"{path} differs from log {place.parent} at byte {offset}")
        return max(file.stat().st_size - file.on_disk(place.offset), 0) if rest else 0


def _problem_with_line(line: Parsed, rewritten: int | None, batch: Batch) -> str | None:
    """It reads the line again, and leaves in `batch` only what that is if it is a chat or feedback."""
    batch.add(line.offset, line.raw, line.ahead or line.time, line.time)
    again = batch.lines.pop()
    batch.outcomes.clear()
    batch.bad.clear()
    if again.checksum != (rewritten or line.checksum):
        return "was changed after it was mirrored"
    if (again.kind, again.time, again.ahead, not again.error) != (line.kind, line.time, line.ahead, not line.error):
        return "has a kind, time or error that its text does not give"
    return None


def _problem_with_record(
    tx: Transaction, key: int, line: Parsed, stored: _StoredRecord | None, batch: Batch
) -> str | None:
    if not batch.feedback:
        return None if stored is None else "is no feedback, but has a record"
    _, fields = batch.feedback.pop()
    if stored is None or derive(tx, key, line, fields) != stored.derived:
        return "has no record, or one that its text does not give"
    if stored.digests:
        whole = complete(tx, key, line, fields).fields
        if not set(stored.digests.split(",")) <= _digests_of(stored.derived.record, whole):
            return "gives another spec than its replays sent"
    return None


def _digests_of(record: Record, fields: Line) -> set[str]:
    spec = route(record.kind, fields)
    return {digest_of(spec), digest_of(lesson(fields, spec) if record.stance is Stance.CORRECTION else spec)}
