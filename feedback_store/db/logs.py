"""The logs: those mirrored from files, and the store's own, to which `add` and `import` write."""

from typing import NamedTuple

from sqlalchemy import func, insert, select, update

from . import journal
from .keys import line_key
from .query import parameter, rows, select_fields, values
from .schema import logs
from .transaction import Transaction


class Log(NamedTuple):
    id: int
    parent: int | None
    start: int
    tail: int
    searchable: int | None
    swept: int | None

    @property
    def first_key(self) -> int:
        return line_key(self.id, 0)


IS_FROM_FILE = logs.c.path.is_not(None)
_logs = select_fields(Log, logs)
_ONE = rows(Log, _logs.where(logs.c.id == parameter("log")))
_EVERY = rows(Log, _logs.order_by(logs.c.id))
_OWN = rows(Log, _logs.where(~IS_FROM_FILE))
_COUNT = values(int, select(func.coalesce(func.max(logs.c.id), 0)))
_parents_head = select(logs.c.head).where(logs.c.id == parameter("forked_from")).scalar_subquery()
_START = insert(logs).values(head=_parents_head, parent=parameter("forked_from"))
_EXTEND = update(logs).where(logs.c.id == parameter("log")).values(head=func.coalesce(logs.c.head, parameter("first")))


def one(tx: Transaction, log: int) -> Log:
    return tx.one(_ONE, log=log)


def every(tx: Transaction) -> list[Log]:
    return tx.all(_EVERY)


def count(tx: Transaction) -> int:
    return tx.one(_COUNT)


def own(tx: Transaction) -> Log | None:
    return tx.first(_OWN)


def start_own(tx: Transaction) -> int:
    return _start(tx, None, None, 0, "added and imported feedback")


def start_from_file(tx: Transaction, path: str, parent: int | None, start: int) -> int:
    fork = f", which differs from log {parent} after byte {start}" if parent else ""
    return _start(tx, path, parent, start, path + fork)


def extend(tx: Transaction, log: int, first: int, last: int) -> None:
    """Notes the keys of the lines just added."""
    tx.run(_EXTEND, log=log, first=first, tail=last)


def _start(tx: Transaction, path: str | None, parent: int | None, start: int, description: str) -> int:
    log = count(tx) + 1
    tx.run(_START, id=log, path=path, forked_from=parent, start=start)
    journal.write(tx, journal.Action.NEW_LOG, f"log {log}: {description}")
    return log
