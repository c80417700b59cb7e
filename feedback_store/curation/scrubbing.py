"""Removes from the store's files what is left of erased text: in the search index, in unused bytes and in the WAL."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import text

from ..db import search_index, slack
from ..db.engine import Database
from ..db.query import values
from ..errors import StoreError

_PAGES_PER_STEP = 8192
_CHECKPOINT_WAIT_S = 0.1
_PAGES = values(int, text("PRAGMA page_count"))


def scrub(db: Database) -> Iterator[bool]:
    """Does a little each time that it is advanced, and yields whether it could: a reader may be in the way."""
    with db.read() as tx:
        erasure = tx.state.unscrubbed
    while search_index.drop_deleted_words(db):
        yield True
    yield from _empty_wal(db)
    first, pages = 1, 1
    while first <= pages:
        with db.write() as tx:
            pages = tx.one(_PAGES)
            status = _zero_slack(db.path, first) if _checkpoint(db, "PASSIVE") else None
            if status == 0:
                first += _PAGES_PER_STEP
                tx.state.scrubs += 1  # a commit makes other connections forget the pages that they have read
                tx.connection.exec_driver_sql("PRAGMA shrink_memory")  # and this makes ours
        if status == slack.NOT_SUPPORTED:
            with db.connection() as connection:
                connection.exec_driver_sql("VACUUM")
            break
        yield status == 0
    yield from _empty_wal(db)
    with db.write() as tx:
        if tx.state.unscrubbed == erasure:
            tx.state.unscrubbed = None


def _empty_wal(db: Database) -> Iterator[bool]:
    while not _checkpoint(db, "TRUNCATE"):
        yield False


def _checkpoint(db: Database, mode: str) -> bool:
    """Returns whether all of the WAL is now in the store itself."""
    deadline = time.monotonic() + _CHECKPOINT_WAIT_S
    with db.connection() as connection:
        patience = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_S * 1000:.0f}").close()
        try:
            while True:
                busy, frames, moved = connection.exec_driver_sql(f"PRAGMA wal_checkpoint({mode})").one()
                if (done := not busy and frames == moved) or time.monotonic() > deadline:
                    return bool(done)
                time.sleep(0.005)
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {patience}").close()


def _zero_slack(store: Path, first: int) -> int:
    arguments = [sys.executable, "-I", "-S", slack.__file__, str(store), str(first), str(first + _PAGES_PER_STEP - 1)]
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if done.returncode not in (0, slack.NOT_SUPPORTED):
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise StoreError(f"the text is erased from the tables, but not yet from the unused bytes of {store} ({cause})")
    return done.returncode
