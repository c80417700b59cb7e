"""Which log a file is, judged by its content and never by its path or inode."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import func, select

from ..db import logs, schema
from ..db.keys import MAX_LOG, MAX_OFFSET, line_key
from ..db.query import Query, among, parameter
from ..db.schema import lines
from ..db.transaction import Transaction
from .logfile import Fingerprint, LogFile
from .stored_lines import OFFSET, STATED


@dataclass(frozen=True)
class Place:
    """Where reading goes on."""

    log: int | None = None  # None: whatever follows starts a new log
    parent: int | None = None  # the log that holds the lines so far, if they are not all of it
    last: Fingerprint | None = None  # the last line of the file that the store has
    stated: float | None = None  # that line's time

    @property
    def offset(self) -> int:
        return self.last.end if self.last else 0


_l, _logs = lines.c, schema.logs.c
_fingerprint = select(OFFSET, _l.size, _l.checksum, _l.error.is_(None))
_LINES = Query(
    _fingerprint.add_columns(STATED).where(_l.id.between(parameter("first"), parameter("last"))).order_by(_l.id),
    lambda row: (Fingerprint(*row[:4]), float(row[4])),
)
_HEADS = Query(
    _fingerprint.add_columns(_logs.id)
    .select_from(schema.logs.join(lines, _l.id == _logs.head))
    .where(logs.IS_FROM_FILE, _logs.id.between(parameter("first"), parameter("last"))),
    lambda row: (Fingerprint(*row[:4]), int(row[4])),
)
_TAILS = Query(
    _fingerprint.add_columns(_logs.id, STATED)
    .select_from(schema.logs.join(lines, _l.id == _logs.tail))
    .where(among(_logs.id, "logs"))
    .order_by(OFFSET.desc(), _logs.id),
    lambda row: (Fingerprint(*row[:4]), int(row[4]), float(row[5])),
)
_own = lines.alias("own").c
_first_own_key = select(func.min(_own.id)).where(_own.id >= _logs.tail.bitwise_and(~MAX_OFFSET)).correlate(schema.logs)
_FIRST_OWN_LINES = Query(
    _fingerprint.add_columns(_logs.id)
    .select_from(schema.logs.join(lines, _l.id == _first_own_key.scalar_subquery()))
    .where(among(_logs.id, "logs"))
    .order_by(_logs.id),
    _HEADS.make,
)


def locate(tx: Transaction, file: LogFile, likely: int | None = None) -> Place:
    if likely is not None and (place := _resume(tx, file, relatives(tx, file, likely))):
        return place
    family = relatives(tx, file)
    if place := _resume(tx, file, family):
        return place
    # Without any line of a fork's own, the file agrees no further with the fork than with its parent.
    entered = [log for line, log in tx.all(_FIRST_OWN_LINES, logs=family) if file.has(line)]
    return max((compare(tx, file, log)[0] for log in entered), key=lambda place: place.offset, default=Place())


def relatives(tx: Transaction, file: LogFile, only: int | None = None) -> list[int]:
    """The logs whose first line is the file's."""
    return [log for head, log in tx.all(_HEADS, first=only or 0, last=only or MAX_LOG) if file.has(head)]


def compare(tx: Transaction, file: LogFile, log: int) -> tuple[Place, Fingerprint | None]:
    """Line by line. Returns how far the file agrees with the log, and the log's first line that it lacks."""
    last, stated = None, None
    for line, time in _lineage(tx, log):
        if not (file.is_blank(last.end if last else 0, line.offset) and file.has(line)):
            return Place(None, log, last, stated), line
        last, stated = line, time
    return Place(None, log, last, stated), None


def _resume(tx: Transaction, file: LogFile, family: list[int]) -> Place | None:
    """After the longest of these logs whose last line the file has."""
    for tail, log, stated in tx.all(_TAILS, logs=family):
        if file.has(tail):
            return Place(log, None, tail, stated)
    return None


def _lineage(tx: Transaction, last_log: int) -> Iterator[tuple[Fingerprint, float]]:
    """A log's lines, beginning with those that it shares with its ancestors."""
    spans, end = [], MAX_OFFSET
    number: int | None = last_log
    while number is not None:
        log = logs.one(tx, number)
        spans.append((log.first_key, line_key(log.id, end) - 1))
        number, end = log.parent, min(end, log.start)
    for first, last in reversed(spans):
        yield from tx.stream(_LINES, first=first, last=last)


def head(tx: Transaction, log: int) -> Fingerprint:
    return tx.one(_HEADS, first=log, last=log)[0]


def last_time(tx: Transaction, log: int) -> float:
    return tx.one(_TAILS, logs=[log])[2]


def length(tx: Transaction, log: int) -> int:
    """The bytes up to the end of its last mirrored line."""
    return tx.one(_TAILS, logs=[log])[0].end
