"""The search index. A scheduler with time to spare brings it up to date, or else a search, so ingest need not."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import func, insert, select, update

from ..lines import TEXT_FIELDS
from ..progress import Progress
from . import logs, schema, views, words
from .engine import Database
from .keys import log_of
from .query import among, parameter, rows, select_fields, values
from .schema import records, search
from .transaction import Transaction

_RECORDS_PER_COMMIT = 4000
_RECORDS_BETWEEN_TICKS = 500
_CHARACTERS_PER_RECORD = 2**11  # on average, or a commit takes fewer
_PAGES_PER_MERGE = 1000


class Texts(NamedTuple):
    key: int
    prompt: str | None
    response: str | None
    better_response: str | None
    critique: str | None


_texts, _key = select_fields(Texts, views.feedback), views.feedback.c.key
TEXTS_OF = rows(Texts, _texts.where(among(_key, "keys")))
# The index has no column for the reason of a rating, so that goes with the comment.
_reason = func.coalesce(views.feedback.c.rating_reason, "")
_searched = select_fields(
    Texts, views.feedback, critique=func.coalesce(views.feedback.c.critique, "").concat(" ").concat(_reason)
)
_ENTRIES_OF = rows(Texts, _searched.where(among(_key, "keys")))
_first, _last = parameter("first"), parameter("last")
_NEXT = rows(Texts, _searched.where(_key.between(_first, _last)).order_by(_key).limit(parameter("most")))
_COUNT = values(int, select(func.count()).where(records.c.id.between(_first, _last)))
_logs = schema.logs.c
_UNCOVERED_LOG = values(int, select(_logs.id).where(_logs.tail > func.coalesce(_logs.searchable, -1)).limit(1))
_COVER_ALL = update(schema.logs)
_COVER = _COVER_ALL.where(_logs.id == parameter("log"))
_CHANGES = values(int, select(func.total_changes()))
_WRITE = insert(search)


def catch_up(db: Database, progress: Progress | None) -> int:
    """Returns the generation of the index, which changes if it is emptied."""
    with db.read() as tx:
        generation = tx.state.index_resets
        behind = {log.id: n for log in logs.every(tx) if (n := tx.one(_COUNT, **_uncovered(log)))}
    done, total = 0, sum(behind.values())
    for log, left in behind.items():
        while left > 0 and (indexed := _index_some(db, log, _RECORDS_PER_COMMIT)) is not None:
            done, left = done + indexed, left - indexed
            if progress and total > _RECORDS_PER_COMMIT:
                progress(min(done, total), total)
    return generation


def catch_up_for(db: Database, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with db.read() as tx:
            log = tx.first(_UNCOVERED_LOG)
        if log is None:
            return
        _index_some(db, log, _RECORDS_BETWEEN_TICKS)


def forget_all(tx: Transaction) -> None:
    """The next search builds the index again."""
    tx.state.texts_changed += 1
    tx.state.index_resets += 1
    tx.run(_WRITE, fs_search="delete-all")
    tx.run(_COVER_ALL, searchable=None)


@contextmanager
def changing_texts(tx: Transaction, keys: Sequence[int]) -> Iterator[None]:
    """The index keeps no text, so it has to be told what a record held before."""
    tx.state.texts_changed += bool(keys)
    covered = {log.id: log.searchable or -1 for log in logs.every(tx)}
    indexed = [key for key in keys if key <= covered[log_of(key)]]
    for texts in tx.all(_ENTRIES_OF, keys=indexed):
        tx.run(_WRITE, fs_search="delete", **_entry(texts))
        tx.state.deleted_words = 1
    yield
    tx.many(_WRITE, [_entry(texts) for texts in tx.all(_ENTRIES_OF, keys=indexed)])


def drop_deleted_words(db: Database) -> bool:
    """FTS5 keeps them until it merges its segments. This merges a little, and returns whether there is more to do."""
    with db.write() as tx:
        if tx.state.deleted_words:
            before = tx.one(_CHANGES)
            tx.run(_WRITE, fs_search="merge", rank=-_PAGES_PER_MERGE)
            tx.state.deleted_words = int(tx.one(_CHANGES) - before > 1)
        return bool(tx.state.deleted_words)


def _entry(texts: Texts) -> dict[str, object]:
    return {"rowid": texts.key, **dict(zip(TEXT_FIELDS, map(words.spaced, texts[1:]), strict=True))}


def _uncovered(log: logs.Log) -> dict[str, int]:
    return {"first": log.first_key if log.searchable is None else log.searchable + 1, "last": log.tail}


def _index_some(db: Database, log: int, most: int) -> int | None:
    """Returns how many records it indexed, or None if none was left."""
    with db.read() as tx:
        version, uncovered = _version(tx, log), _uncovered(logs.one(tx, log))
        entries, characters = [], 0
        for key, *texts in tx.stream(_NEXT, **uncovered, most=most):
            entries.append((key, *map(words.spaced, texts)))
            characters += sum(map(len, filter(None, texts)))
            if characters > most * _CHARACTERS_PER_RECORD:
                break
    with db.write() as tx:
        if _version(tx, log) != version:
            return 0
        tx.insert_rows(search, ("rowid", *TEXT_FIELDS), entries)
        tx.run(_COVER, log=log, searchable=entries[-1][0] if entries else uncovered["last"])
    return len(entries) or None


def _version(tx: Transaction, log: int) -> object:
    """Changes if another process indexes, or changes, what we have just read."""
    return logs.one(tx, log).searchable, tx.state.texts_changed
