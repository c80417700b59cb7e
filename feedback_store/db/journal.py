"""The facts that are neither log lines nor steps."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum, auto
from typing import NamedTuple

from sqlalchemy import insert

from ..formats import counted
from .keys import id_of
from .query import parameter, rows, select_fields
from .schema import journal
from .transaction import Transaction

_IDS_TO_NAME = 5
OURSELVES = "feedback-store"
_acting: ContextVar[str | None] = ContextVar("acting", default=None)


class Action(StrEnum):
    POLICY = auto()
    RULES = auto()  # the records were derived again, under the version in its detail
    NEW_LOG = auto()
    GAP = auto()  # a part of a log is gone
    STARTED = auto()
    STOPPED = auto()
    TRAINER_DOWN = auto()
    TRAINER_RESTARTED = auto()
    MODEL_CHANGED = auto()
    WEIGHTS_LOST = auto()  # counts start again for the trainer that its detail names
    PAUSE = auto()
    RESUME = auto()
    HOLD = auto()
    RELEASE = auto()
    EXCLUDE = auto()
    INCLUDE = auto()
    RESET = auto()
    CORRECT = auto()
    ERASE = auto()
    EXPIRE = auto()
    CHECK_ADDED = auto()
    CHECK_REMOVED = auto()


MAY_CHANGE_THE_MODEL = (
    Action.POLICY,
    Action.RULES,
    Action.TRAINER_RESTARTED,
    Action.MODEL_CHANGED,
    Action.WEIGHTS_LOST,
)


class Event(NamedTuple):
    seq: int
    time: float
    action: str
    actor: str | None
    reason: str | None
    detail: str | None


EVENTS = select_fields(Event, journal)
_WRITE = insert(journal)
_AT = rows(Event, EVENTS.where(journal.c.seq == parameter("seq")))
_latest_first = EVENTS.where(journal.c.action == parameter("action")).order_by(journal.c.seq.desc()).limit(1)
_LATEST = rows(Event, _latest_first)
_LATEST_ABOUT = rows(Event, _latest_first.where(journal.c.detail == parameter("detail")))


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """For a server, whose operators are not the user that it runs as."""
    before = _acting.set(name)
    try:
        yield
    finally:
        _acting.reset(before)


def operator() -> str:
    if name := _acting.get():
        return name
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run under an id that has no name
        return f"user {os.getuid()}"


def write(
    tx: Transaction, action: Action, detail: str | None = None, reason: str | None = None, actor: str | None = None
) -> int:
    seq = tx.next_seq()
    tx.run(_WRITE, **Event(seq, tx.now, action, actor, reason or None, detail)._asdict())
    if action in MAY_CHANGE_THE_MODEL:
        tx.state.model_changed = seq
    return seq


def event(tx: Transaction, seq: int) -> Event:
    return tx.one(_AT, seq=seq)


def latest_seq(tx: Transaction, action: Action, detail: str | None = None) -> int:
    """0 if that never happened."""
    found = (
        tx.first(_LATEST, action=action) if detail is None else tx.first(_LATEST_ABOUT, action=action, detail=detail)
    )
    return found.seq if found else 0


def latest(tx: Transaction, action: Action) -> Event | None:
    return tx.first(_LATEST, action=action)


def name_records(keys: list[int], noun: str = "record") -> str:
    """Never the filter that chose them: a search may be the very text that is erased later."""
    more = ", ..." if len(keys) > _IDS_TO_NAME else ""
    return f"{counted(len(keys), noun)}: {', '.join(map(id_of, keys[:_IDS_TO_NAME]))}{more}"


def describe_hold(start: Event) -> str:
    """For a pause or a hold."""
    who = f"by {start.actor}" + (f" ({start.reason})" if start.reason else "")
    return f"paused {who} until `resume`" if start.action == Action.PAUSE else f"held {who} until that hold ends"
