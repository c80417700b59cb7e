"""Brings the search index up to date. Searching does this, so that ingest need not."""

from ..db import journal, words
from ..db.engine import Database
from ..db.filters import Filter, Selection
from ..db.transaction import Transaction
from ..db.vocabulary import OFFSET_BITS, log_of
from ..ingest.mirror import Progress
from ..records import TEXT_FIELDS

_RECORDS_PER_COMMIT = 4000
_CHARACTERS_PER_COMMIT = 2**23
_COLUMNS = ", ".join(TEXT_FIELDS)
_UNINDEXED = f"""FROM fs_logs AS l CROSS JOIN fs_records AS r
    ON r.id > coalesce(l.searchable, (l.id << {OFFSET_BITS}) - 1) AND r.id <= l.tail"""


def select(db: Database, where: Filter, progress: Progress | None) -> Selection:
    if where.search:
        _catch_up(db, progress)
    with db.read() as tx:
        return Selection(tx, where)


def forget_all(tx: Transaction) -> None:
    """A deleted entry would linger in FTS5's segments. The next search builds the index again."""
    tx.run("INSERT INTO fs_search (fs_search) VALUES ('delete-all')")
    tx.run("UPDATE fs_logs SET searchable = NULL")


def _catch_up(db: Database, progress: Progress | None) -> None:
    with db.read() as tx:
        total = tx.value(f"SELECT count(*) {_UNINDEXED}")
    done = 0
    while done < total and (indexed := _index_some(db)) is not None:
        done += indexed
        if progress and total > _RECORDS_PER_COMMIT:
            progress(min(done, total), total)


def _index_some(db: Database) -> int | None:
    with db.read() as tx:
        first = tx.one(f"SELECT r.id, l.tail {_UNINDEXED} LIMIT 1")
        if first is None:
            return None
        log = log_of(first.id)
        version = _version(tx, log)
        rows, characters = [], 0
        for key, *texts in tx.stream(
            f"SELECT key, {_COLUMNS} FROM feedback WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?",
            (*first, _RECORDS_PER_COMMIT),
        ):
            rows.append((key, *map(words.spaced, texts)))
            characters += sum(map(len, filter(None, texts)))
            if characters > _CHARACTERS_PER_COMMIT:
                break
    with db.write() as tx:
        if _version(tx, log) != version:
            return 0
        tx.many(f"INSERT INTO fs_search (rowid, {_COLUMNS}) VALUES (?, ?, ?, ?, ?)", rows)
        tx.run("UPDATE fs_logs SET searchable = ? WHERE id = ?", (rows[-1][0], log))
    return len(rows)


def _version(tx: Transaction, log: int) -> object:
    """Changes if another process indexes, or erases, what we have just read."""
    return tx.value("SELECT searchable FROM fs_logs WHERE id = ?", (log,)), journal.latest(tx, "erase")
