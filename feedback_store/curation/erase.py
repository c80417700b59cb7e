"""Removes text from the store for good. Tombstones keep the audit whole."""

import json
from dataclasses import dataclass

from sqlalchemy import exists, or_, select, update

from ..db import journal, logs, search_index
from ..db.engine import Database
from ..db.keys import id_of
from ..db.query import among, parameter, values
from ..db.schema import lines, records, steps
from ..db.selection import Selection
from ..db.transaction import Transaction
from ..errors import StoreError
from ..hashes import checksum
from ..ingest import own_log, revising, stored_lines, tombstones
from ..lines import CHAT, TRAIN_STEP
from ..rules.fields import turns_of
from ..rules.reasons import Reason

OUT_OF_REACH = (
    "the source log",
    "backups of the store, including those made before an upgrade",
    "exports",
    "the file trainer's output",
    "the model",
)
_r, _l = records.c, lines.c
_chosen = records.alias("chosen")
_exchanges = select(_chosen.c.exchange).where(among(_chosen.c.id, "keys"))
_SAME_EXCHANGE = values(
    int,
    select(_r.id)
    .where(or_(among(_r.id, "keys"), _r.exchange.in_(_exchanges)), _r.problem.is_distinct_from(Reason.ERASED))
    .order_by(_r.id),
)
_OTHER_LINES = stored_lines.query(
    stored_lines.LINES.where(_l.erased.is_(None), _l.kind.is_distinct_from(TRAIN_STEP), ~exists().where(_r.id == _l.id))
)
_BLANK = update(lines).where(among(_l.id, "keys")).values(raw=b"", erased=parameter("erasure"))
_REWRITE = update(lines).where(_l.id == parameter("key"))
_BORROWERS = values(int, select(_r.id).where(among(_r.chat, "keys")))
# A trainer's error may quote the sample.
_of_records = update(steps).where(among(steps.c.record, "keys"))
_BLANK_STEPS = (_of_records.where(steps.c.error.is_not(None)).values(error="erased"), _of_records.values(answer=None))


@dataclass(frozen=True)
class Erased:
    ids: list[str]
    """The records selected, and all others with the same prompt and response."""
    other_lines: int
    """Chats, tests and torn lines that held the same text."""
    out_of_reach: tuple[str, ...] = OUT_OF_REACH


def erase(db: Database, selection: Selection, reason: str | None, dry_run: bool) -> Erased:
    with db.read() if dry_run else db.write() as tx:
        keys = tx.all(_SAME_EXCHANGE, keys=selection.everything(tx))
        traces = _traces(tx, keys) - {None}
        others = _other_lines(tx, traces) if keys else []
        result = Erased([id_of(key) for key in keys], len(others))
        if keys and not dry_run:
            seq = journal.write(tx, journal.Action.ERASE, journal.name_records(keys), reason, journal.operator())
            search_index.forget_all(tx)  # a deleted entry would linger in its segments
            tombstones.bury(tx, traces, seq)
            revising.blank(tx, keys, seq)
            _blank_lines(tx, keys + others, seq)
            for statement in _BLANK_STEPS:
                tx.run(statement, keys=keys)
            revising.derive_again(tx, tx.all(_BORROWERS, keys=others) + _blank_earlier_turns(tx), seq)
    if not dry_run:
        _scrub_file(db)
    return result


def _traces(tx: Transaction, keys: list[int]) -> set[int | None]:
    found = tx.stream(search_index.TEXTS_OF, keys=keys)
    return {trace for texts in found for trace in tombstones.traces_of_feedback(*texts[1:])}


def _other_lines(tx: Transaction, traces: set[int | None]) -> list[int]:
    return [
        key
        for key, _, _, line in tx.stream(_OTHER_LINES)
        if not traces.isdisjoint(tombstones.traces_in_line(line.kind, line.error, line.raw)[0])
    ]


def _blank_lines(tx: Transaction, keys: list[int], seq: int) -> None:
    found = [line.parsed for line in stored_lines.at(tx, keys)]
    tombstones.bury(tx, [line.checksum for line in found] + [line.link for line in found if line.kind == CHAT], seq)
    tx.run(_BLANK, keys=keys, erasure=seq)


def _blank_earlier_turns(tx: Transaction) -> list[int]:
    """A later rating from the same imported conversation repeats the erased exchange. Returns those ratings."""
    own, rewritten = logs.own(tx), []
    for line in stored_lines.between(tx, own.first_key, own.tail) if own else ():
        history = turns_of(line.fields().get("history"))
        if (turns := tombstones.without_erased_turns(tx, history)) != history:
            raw = own_log.encode(json.loads(line.parsed.raw) | {"history": turns})
            rewritten.append((line.key, raw))
    tx.many(_REWRITE, [{"key": key, "raw": raw, "checksum": checksum(raw)} for key, raw in rewritten])
    return [key for key, _ in rewritten]


def _scrub_file(db: Database) -> None:
    """Old bytes linger in free pages, in the slack of pages in use and in the WAL."""
    with db.connection() as connection:
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            raise StoreError(
                f"the text is erased from the tables, but an open reader keeps it in the files of {db.path}: "
                "close that program and run `erase` again"
            )
