"""Which log a file is, judged by its content and never by its path or inode."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..db.transaction import Transaction
from ..db.vocabulary import MAX_OFFSET, line_key, offset_of
from .logfile import LogFile, Mark

_MARK = f"id & {MAX_OFFSET}, size, checksum, error IS NULL"


@dataclass(frozen=True)
class Place:
    """Where reading goes on."""

    log: int | None = None  # None: whatever follows starts a new log
    parent: int | None = None  # the log that holds the lines so far, if they are not all of it
    last: Mark | None = None  # the last line of the file that the store has
    time: float | None = None  # that line's

    @property
    def offset(self) -> int:
        return self.last.end if self.last else 0


def locate(tx: Transaction, file: LogFile, likely: int | None = None) -> Place:
    if likely is not None:
        for log in relatives(tx, file, likely):
            if place := _resume(tx, file, log):
                return place
    family = relatives(tx, file)
    for log in sorted(family, key=lambda log: -offset_of(log.tail)):
        if place := _resume(tx, file, log):
            return place
    return max((compare(tx, file, log.id)[0] for log in family), key=lambda place: place.offset, default=Place())


def relatives(tx: Transaction, file: LogFile, only: int | None = None) -> list[Any]:
    """The logs whose first line is the file's."""
    logs = tx.all(
        """SELECT fs_logs.id, tail, head, size, checksum, error IS NULL FROM fs_logs JOIN fs_lines ON fs_lines.id = head
        WHERE path IS NOT NULL AND fs_logs.id BETWEEN coalesce(?1, 0) AND coalesce(?1, 9e99)""",
        (only,),
    )
    return [log for log in logs if file.has(Mark(offset_of(log.head), *log[3:]))]


def compare(tx: Transaction, file: LogFile, log: int) -> tuple[Place, Mark | None]:
    """Line by line. Returns how far the file agrees with the log, and the log's first line that it lacks."""
    last, time = None, None
    for *fields, line_time in _lineage(tx, log, MAX_OFFSET):
        mark = Mark(*fields)
        if not (file.is_blank(last.end if last else 0, mark.offset) and file.has(mark)):
            return Place(None, log, last, time), mark
        last, time = mark, line_time
    return Place(None, log, last, time), None


def _resume(tx: Transaction, file: LogFile, log: Any) -> Place | None:
    tail = tx.one(f"SELECT {_MARK}, time FROM fs_lines WHERE id = ?", (log.tail,))
    return Place(log.id, None, Mark(*tail[:4]), tail.time) if tail and file.has(Mark(*tail[:4])) else None


def _lineage(tx: Transaction, log: int | None, end: int) -> Iterator[Any]:
    """A log's lines, beginning with those that it shares with its ancestors."""
    spans = []
    while log is not None:
        spans.append((line_key(log, 0), line_key(log, end)))
        log, start = tx.one("SELECT parent, start FROM fs_logs WHERE id = ?", (log,))
        end = min(end, start)
    for span in reversed(spans):
        yield from tx.stream(f"SELECT {_MARK}, time FROM fs_lines WHERE id >= ? AND id < ? ORDER BY id", span)
