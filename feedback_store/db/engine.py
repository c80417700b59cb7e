"""Connections to the store, and the one place where the driver's errors become ours."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError

from ..errors import StoreError, UsageError
from ..files import OWNER_ONLY
from ..times import DAY, Clock
from .locks import Locks
from .transaction import Transaction

APPLICATION_ID = int.from_bytes(b"FBST")
BUSY_TIMEOUT_S = 30.0
_PRAGMAS = """
PRAGMA synchronous = FULL;  -- a replay must survive power loss before it is sent
PRAGMA fullfsync = ON;  -- the same on macOS
PRAGMA journal_size_limit = 33554432;  -- the WAL shrinks again after a long reader
PRAGMA page_size = 16384;  -- before cache_size, which is turned into a number of pages at once
PRAGMA cache_size = -32000;
"""
_ADVICE = {
    "SQLITE_BUSY": "is locked by another program: close its open transaction, or try again",
    "SQLITE_FULL": "cannot grow because the disk is full: free some space",
    "SQLITE_IOERR": "cannot be read or written: check the disk, its free space and your quota",
    "SQLITE_READONLY": "cannot be written: check that the file and its folder are writable",
    "SQLITE_CANTOPEN": "cannot be opened: check that the file exists, and that it and its folder are writable",
    "SQLITE_CORRUPT": "is damaged: restore a backup, or ingest the logs into a new store",
    "SQLITE_NOTADB": "is not an SQLite database, or is damaged: check --db, or restore a backup",
}


def migrations_folder() -> Path:
    """Inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "migrations" if (package / "migrations").is_dir() else package.parent / "migrations"


class Database:
    """Opens the store on first use, and upgrades it if it is older."""

    def __init__(self, path: Path, clock: Clock = time, migrations: Path | None = None) -> None:
        self.path = path.resolve()
        self.clock = clock
        self.locks = Locks(self.path)
        self.migrations = migrations or migrations_folder()
        # File names give the revisions, so a store that is up to date never loads Alembic.
        self.revisions = sorted(file.name.split("_")[0] for file in self.migrations.glob("versions/[0-9]*.py"))
        self._engine = self.new_engine("rw")
        self._current = False

    def read(self) -> AbstractContextManager[Transaction]:
        self.open()
        return self.transaction("BEGIN")

    def write(self) -> AbstractContextManager[Transaction]:
        self.open()
        # A plain BEGIN that later writes fails at once if another writer came between, whatever the timeout.
        return self.transaction("BEGIN IMMEDIATE")

    def open(self, create: bool = False) -> None:
        if self._current:
            return
        if create:
            self.create_file()
        revision = self.revision(may_be_empty=create)
        if revision != self.revisions[-1]:
            from .upgrade import upgrade

            upgrade(self)
        self._current = True

    def close(self) -> None:
        self._engine.dispose()

    def create_file(self) -> None:
        # Closing any descriptor of an open store would drop this process's locks on it, hence O_EXCL.
        try:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
        except FileExistsError:
            pass
        except OSError as error:
            raise StoreError(f"cannot create the store {self.path}: {error.strerror}; check --db") from error

    def revision(self, may_be_empty: bool = False) -> str | None:
        """The store's format. Changes nothing."""
        revision = None
        if os.path.lexists(self.path):
            with self.transaction("BEGIN") as tx:
                revision = self.revision_in(tx)
        if revision is None and not may_be_empty:
            raise StoreError(f"there is no store at {self.path}: give --db, or make one with `ingest` or `run`")
        return revision

    def revision_in(self, tx: Transaction) -> str | None:
        if tx.value("PRAGMA application_id") != APPLICATION_ID:
            if tx.value("SELECT count(*) FROM sqlite_master"):
                raise StoreError(f"{self.path} is another program's database: choose another --db")
            return None
        revision: str = tx.value("SELECT version_num FROM alembic_version")
        if revision not in self.revisions:
            raise StoreError(f"{self.path} has the newer format {revision}: upgrade feedback-store to open it")
        return revision

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Transaction]:
        """With no check of the format. Most callers want `read` or `write`."""
        with self.connection() as connection:
            connection.exec_driver_sql(begin)
            tx = Transaction(connection, self.clock.time())
            yield tx
            tx.commit()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            family = "_".join(getattr(cause, "sqlite_errorname", "").split("_")[:2])
            # Start afresh next time: the cure may be another file under the same name.
            self._engine.dispose()
            self._current = False
            raise StoreError(f"the store {self.path} {_ADVICE.get(family, 'failed')} ({cause})") from cause
        except UnicodeEncodeError as error:
            raise UsageError(f"{error.object[:80]!a} is not valid Unicode: give the text or name in UTF-8") from None

    def new_engine(self, mode: str) -> Engine:
        def connect() -> sqlite3.Connection:
            connection = sqlite3.connect(
                f"{self.path.as_uri()}?mode={mode}",
                uri=True,
                timeout=BUSY_TIMEOUT_S,
                isolation_level=None,
                check_same_thread=False,
            )
            connection.executescript(_PRAGMAS)
            if self.clock is not time:
                # The views ask SQLite for the time, and have to agree with a simulated clock.
                connection.create_function("julianday", 1, lambda _: self.clock.time() / DAY + 2440587.5)
            return connection

        return create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1)
