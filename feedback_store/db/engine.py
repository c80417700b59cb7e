"""Connections to the store, and the one place where the driver's errors become ours."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Dialect, Engine, QueuePool, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import LRUCache

from ..errors import StoreError, UsageError
from ..files import OWNER_ONLY
from ..times import DAY, UNIX_EPOCH_AS_JULIAN_DAY, Clock
from .forks import gate
from .locks import Locks
from .query import Compiler
from .transaction import Transaction

BUSY_TIMEOUT_S = 30.0
_SCAN_CACHE_KIB, _CACHE_KIB, _MAX_CACHE_KIB = 8_000, 32_000, 160_000
_PRAGMAS = f"""
PRAGMA synchronous = FULL;  -- a replay must survive power loss before it is sent
PRAGMA fullfsync = ON;  -- the same on macOS
PRAGMA secure_delete = ON;
PRAGMA journal_size_limit = 33554432;  -- the WAL shrinks again after a long reader
PRAGMA page_size = 16384;  -- before cache_size, which is turned into a number of pages at once
PRAGMA cache_size = -{_CACHE_KIB};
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
_COMPILED: LRUCache[Any, Any] = LRUCache(1000)


@cache
def _dialect() -> Dialect:
    engine = create_engine("sqlite://", enable_from_linting=False)
    engine.connect().close()  # which tells the dialect SQLite's version
    engine.dispose()
    engine.dialect.statement_compiler = Compiler
    return engine.dialect


@contextmanager
def _cache_of(tx: Transaction, kibibytes: int) -> Iterator[None]:
    tx.connection.exec_driver_sql(f"PRAGMA cache_size = -{kibibytes}")
    try:
        yield
    finally:
        tx.connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")


class Database:
    """Opens the store on first use. `prepare` then gets it ready, and is told whether it may be a new one."""

    def __init__(self, path: Path, prepare: Callable[["Database", bool], None], clock: Clock = time) -> None:
        self.path = path.resolve()
        self.clock = clock
        self.locks = Locks(self.path)
        self._prepare = prepare
        self._engine = self.new_engine("rw")
        self._current = False
        self._file: tuple[int, int] | None = None

    def read(self) -> AbstractContextManager[Transaction]:
        self.open()
        return self.transaction("BEGIN")

    def write(self) -> AbstractContextManager[Transaction]:
        self.open()
        # A plain BEGIN that later writes fails at once if another writer came between, whatever the timeout.
        return self.transaction("BEGIN IMMEDIATE")

    @contextmanager
    def bulk_write(self) -> Iterator[Transaction]:
        """With a cache that grows with the store, as new lines land all over the indexes of hashes."""
        with self.write() as tx, _cache_of(tx, min(_CACHE_KIB + self.path.stat().st_size // 2**14, _MAX_CACHE_KIB)):
            yield tx

    @contextmanager
    def scan(self) -> Iterator[Transaction]:
        """For reading the whole store through. A cache is little use for that, and each sort takes as much again."""
        with self.read() as tx, _cache_of(tx, _SCAN_CACHE_KIB):
            yield tx

    @contextmanager
    def rehearsal(self) -> Iterator[Transaction]:
        """It may write, and nothing is kept."""
        self.open()
        with self.connection() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield Transaction(connection, self.clock.time())

    def open(self, create: bool = False) -> None:
        if self._current:
            return
        if create:
            self.create_file()
        self._file = self._file_at_path()
        self._prepare(self, create)
        self._current = True

    def close(self) -> None:
        self._engine.dispose()

    def reopen_if_replaced(self) -> None:
        """An open connection goes on reading a file that has been deleted."""
        if self._file_at_path() != self._file:
            self._engine.dispose()
            self._current = False

    def _file_at_path(self) -> tuple[int, int] | None:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_dev, found.st_ino
        return None

    def create_file(self) -> None:
        # Closing any descriptor of an open store would drop this process's locks on it, hence O_EXCL.
        try:
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, OWNER_ONLY))
        except FileExistsError:
            pass
        except OSError as error:
            raise StoreError(f"cannot create the store {self.path}: {error.strerror}; check --db") from error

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
            with gate.using(self.path), self._engine.connect() as connection:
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
                connection.create_function("julianday", 1, self._julian_day)
            return connection

        engine = create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1)
        # Compiling a statement takes longer than running it, so every store of a process shares that work.
        engine.dialect = _dialect()
        engine.update_execution_options(compiled_cache=_COMPILED)
        gate.engines.add(engine)
        return engine

    def _julian_day(self, moment: Any) -> Any:
        if str(moment).lower() == "now":
            return self.clock.time() / DAY + UNIX_EPOCH_AS_JULIAN_DAY
        with closing(sqlite3.connect(":memory:")) as stock:
            return stock.execute("SELECT julianday(?)", (moment,)).fetchone()[0]
