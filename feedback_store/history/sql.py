"""Runs a user's query. SQLite itself enforces that it only reads."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from sqlalchemy.exc import DBAPIError

from ..db import views
from ..db.engine import Database
from ..db.forks import gate
from ..errors import FeedbackStoreError, UsageError
from ..lines import MAX_LINE_BYTES

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_MAX_VALUE_BYTES = 4 * MAX_LINE_BYTES
_STEPS_BETWEEN_SIGNAL_CHECKS = 20_000


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


@contextmanager
def read_only(db: Database, sql: str) -> Iterator[Result]:
    db.open()
    engine = db.new_engine("ro")
    try:
        with gate.using(db.path), engine.connect() as connection:
            # The authorizer would refuse what these two do on first use.
            connection.exec_driver_sql("SELECT 1 FROM json_each('1'), json_tree('1')").all()
            _confine(cast(sqlite3.Connection, connection.connection.driver_connection))
            result = connection.exec_driver_sql(sql)
            if not result.returns_rows:
                raise UsageError("the query is empty: give a SELECT, such as 'SELECT count(*) FROM feedback'")
            yield Result(_distinct(list(result.keys())), map(tuple, result))
    except DBAPIError as error:
        raise _explain(error) from None
    except UnicodeEncodeError:
        raise UsageError("the query is not valid UTF-8") from None
    finally:
        engine.dispose()


def _confine(connection: sqlite3.Connection) -> None:
    # A read-only connection alone would still let ATTACH and VACUUM INTO create files.
    connection.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
    # Python handles Ctrl-C only while it runs, so give it turns. The exception then aborts the query.
    connection.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNAL_CHECKS)
    connection.text_factory = lambda data: data.decode(errors="backslashreplace")


def _distinct(names: list[str]) -> list[str]:
    return [
        f"{name}_{names[:place].count(name) + 1}" if name in names[:place] else name for place, name in enumerate(names)
    ]


def _explain(error: DBAPIError) -> BaseException:
    name, message = getattr(error.orig, "sqlite_errorname", ""), str(error.orig)
    if name == "SQLITE_INTERRUPT":
        return KeyboardInterrupt()
    if name == "SQLITE_AUTH" or "not authorized" in message or "is a view" in message:
        return FeedbackStoreError(f"`sql` is read-only: give a SELECT ({message})")
    return FeedbackStoreError(f"the query failed: {message}; the views are {', '.join(views.NAMES)}")
