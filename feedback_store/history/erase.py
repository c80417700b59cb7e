"""Removes text from the store for good. Tombstones keep the audit whole."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from ..db import journal
from ..db.engine import Database
from ..db.filters import Selection
from ..db.transaction import Transaction, json_list
from ..db.vocabulary import MAX_OFFSET, line_key, record_id
from ..errors import StoreError
from ..ingest import own_log, tombstones
from ..ingest.feedback import ERASED
from ..pool import standing
from ..records import TEXT_FIELDS, checksum
from . import search

OUT_OF_REACH = (
    "the source log",
    "backups of the store, including those made before an upgrade",
    "exports",
    "the file trainer's output",
    "the model",
)
_AMONG = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Erased:
    ids: list[str]
    """The records selected, and all others with the same prompt and response."""
    other_lines: int
    """Chats, tests and torn lines that held the same text."""
    out_of_reach: tuple[str, ...] = OUT_OF_REACH


def erase(db: Database, selection: Selection, reason: str | None, dry_run: bool) -> Erased:
    with db.read() if dry_run else db.write() as tx:
        keys = tx.column(
            """WITH chosen AS (SELECT id, chat FROM fs_records WHERE id IN (SELECT value FROM json_each(?)))
            SELECT r.id FROM fs_records AS r JOIN fs_lines USING (id) WHERE erased IS NULL AND r.id IN (
                SELECT id FROM chosen UNION SELECT id FROM fs_records WHERE chat IN (SELECT chat FROM chosen)
            ) ORDER BY r.id""",
            (json_list(selection.everything(tx)),),
        )
        traces = _traces(tx, keys) - {None}
        others = _other_lines(tx, traces) if keys else []
        result = Erased([record_id(key) for key in keys], len(others))
        if keys and not dry_run:
            seq = journal.write(tx, "erase", journal.name_records(keys), reason, journal.operator())
            tombstones.bury(tx, traces, seq)
            _blank_lines(tx, keys + others, seq)
            _blank_records(tx, keys)
            _blank_earlier_turns(tx)
            search.forget_all(tx)
    if not dry_run:
        _scrub_file(db)
    return result


def _traces(tx: Transaction, keys: list[int]) -> set[int | None]:
    rows = tx.stream(f"SELECT {', '.join(TEXT_FIELDS)} FROM feedback WHERE key {_AMONG}", (json_list(keys),))
    return {trace for row in rows for trace in tombstones.traces_of_feedback(*row)}


def _other_lines(tx: Transaction, traces: set[int | None]) -> list[int]:
    lines = tx.stream(
        """SELECT id, kind, error, raw FROM fs_lines AS l
        WHERE erased IS NULL AND kind IS NOT 'train_step' AND NOT EXISTS (SELECT 1 FROM fs_records WHERE id = l.id)"""
    )
    return [key for key, *line in lines if not traces.isdisjoint(tombstones.traces_in_line(*line)[0])]


def _blank_lines(tx: Transaction, keys: list[int], seq: int) -> None:
    among = (json_list(keys),)
    rows = tx.all(f"SELECT checksum, iif(kind = 'inference', link, NULL) FROM fs_lines WHERE id {_AMONG}", among)
    tombstones.bury(tx, (key for row in rows for key in row), seq)
    tx.run(f"UPDATE fs_lines SET raw = x'', erased = {seq} WHERE id {_AMONG}", among)


def _blank_records(tx: Transaction, keys: Sequence[int]) -> None:
    among = json_list(keys)
    tx.many("INSERT OR REPLACE INTO fs_texts (id) VALUES (?)", [(key,) for key in keys])
    tx.run(
        f"""UPDATE fs_records SET slot = NULL, problem = ?, response_id = NULL, weight = NULL,
            kind = iif(category = 'other', NULL, kind) WHERE id {_AMONG}""",
        (ERASED, among),
    )
    # A trainer's error may quote the sample.
    tx.run(f"UPDATE fs_draws SET error = 'erased' WHERE error IS NOT NULL AND record {_AMONG}", (among,))
    standing.restate(tx, keys)


def _blank_earlier_turns(tx: Transaction) -> None:
    """A later rating from the same imported conversation repeats the erased exchange."""
    log = tx.value("SELECT id FROM fs_logs WHERE path IS NULL") or 0
    rewritten = []
    for key, raw in tx.stream(
        "SELECT id, raw FROM fs_lines WHERE id BETWEEN ? AND ? AND erased IS NULL",
        (line_key(log, 0), line_key(log, MAX_OFFSET)),
    ):
        line = json.loads(raw)
        if (turns := tombstones.without_erased_turns(tx, line.get("history", []))) != line.get("history", []):
            blanked = own_log.encode(line | {"history": turns})
            rewritten.append((blanked, checksum(blanked), key))
    tx.many("UPDATE fs_lines SET raw = ?, checksum = ? WHERE id = ?", rewritten)


def _scrub_file(db: Database) -> None:
    """Old bytes linger in free pages, in the slack of pages in use and in the WAL."""
    with db.connection() as connection:
        connection.exec_driver_sql("VACUUM")
        if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            raise StoreError(
                f"the text is erased from the tables, but an open reader keeps it in the files of {db.path}: "
                "close that program and run `erase` again"
            )
