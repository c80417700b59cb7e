"""Mirrors one open file, a bounded amount at a time. Bulk ingest and following both come through here."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from ..db import paths
from ..db.engine import Database
from ..db.locks import FOLLOWING
from ..db.transaction import Transaction
from ..db.vocabulary import MAX_OFFSET
from ..errors import InputError
from . import batch
from .batch import Batch
from .identity import Place, locate
from .logfile import LogFile
from .recognise import require_log

Progress = Callable[[int, int], None]
"""Called with the amount done and the total."""

BYTES_PER_TICK = 2**24
# Each commit rewrites most pages of the hash indexes, so a large store needs few commits.
_BULK_BYTES_PER_COMMIT = 2**27
_BAD_LINES_TO_NAME = 5
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


@dataclass(frozen=True)
class Mirrored:
    """What was added from one file."""

    path: str
    log: int | None = None
    lines: int = 0
    feedback: int = 0
    bad_lines: int = 0
    first_bad_lines: tuple[tuple[int, str], ...] = ()  # offset, reason
    waiting_bytes: int = 0  # of a last line that its writer has not finished


class Mirror:
    def __init__(self, db: Database, path: Path, progress: Progress | None = None) -> None:
        self._db = db
        self._progress = progress
        self.file = LogFile(path)
        self.total = Mirrored(str(path))
        self.position = 0
        self.renamed = False  # the path is another file's now
        self._finished_at: tuple[int, int] | None = None

    def step(self, at_least: int = BYTES_PER_TICK) -> bool:
        """Commits whole blocks up to `at_least` that many bytes. Returns whether that was the end of the file."""
        stat = self.file.stat()
        if (stat.st_size, stat.st_ctime_ns) == self._finished_at:
            return True
        # A file changed just now could change again without its timestamp showing it.
        trust_timestamp = time.time_ns() - stat.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
        at_end = self._commit_more(at_least)
        if at_end and trust_timestamp:
            self._finished_at = (stat.st_size, stat.st_ctime_ns)
        return at_end

    def _commit_more(self, at_least: int) -> bool:
        with self._db.read() as tx:
            place = locate(tx, self.file, self.total.log)
            version = _version(tx, place)
            noted = paths.position(tx, self.total.path)
        if place.last is None:
            require_log(self.file)
        batches = self._batches(place)
        # The first is parsed with no lock, which leaves other writers their turn.
        parsed = next(batches, None)
        if parsed is None:
            return False
        log, total, end, at_end = place.log, self.total, parsed.end, parsed.at_end
        if parsed.rows or (self.file.on_disk(end) != noted and not self.renamed):
            with self._db.write() as tx:
                if _version(tx, place) != version:  # another process was quicker
                    return False
                while parsed:
                    if parsed.rows:
                        log = log or batch.start_log(tx, total.path, place.parent, place.offset)
                        batch.store(tx, log, parsed)
                    total, end, at_end = _including(total, parsed), parsed.end, parsed.at_end
                    del parsed  # or two would be in memory at once
                    parsed = next(batches, None) if end - place.offset < at_least else None
                if not self.renamed:
                    paths.note(tx, total.path, self.file.on_disk(end))
        waiting = max(self.file.stat().st_size - self.file.on_disk(end), 0)
        self.position, self.total = end, replace(total, log=log or place.parent, waiting_bytes=waiting)
        return at_end

    def _batches(self, place: Place) -> Iterator[Batch]:
        """Ends early if the file is truncated while we read."""
        last, last_time = place.last, place.time
        for block in self.file.blocks(place.offset):
            if last and self.file.has_lost(last):
                return
            if block.end > MAX_OFFSET:
                raise InputError(f"{self.file.path} is longer than 1 TiB: rotate it")
            if self._progress:
                size = self.file.stat().st_size
                self._progress(size if block.at_end else self.file.on_disk(block.end), size)
            yield (parsed := batch.parse(block, last_time, self._db.clock.time()))
            if parsed.rows:
                last, last_time = parsed.last_line()
            del block, parsed


def ingest(db: Database, path: Path, progress: Progress | None) -> Mirrored:
    mirror = Mirror(db, path, progress)
    with closing(mirror.file) as file:
        require_log(file)
        db.open(create=True)
        # A long transaction would hold up a scheduler's ticks.
        while not mirror.step(BYTES_PER_TICK if db.locks.is_held(FOLLOWING) else _BULK_BYTES_PER_COMMIT):
            pass
    return mirror.total


def _including(total: Mirrored, parsed: Batch) -> Mirrored:
    return replace(
        total,
        lines=total.lines + len(parsed.rows),
        feedback=total.feedback + len(parsed.feedback),
        bad_lines=total.bad_lines + len(parsed.bad),
        first_bad_lines=(*total.first_bad_lines, *parsed.bad)[:_BAD_LINES_TO_NAME],
    )


def _version(tx: Transaction, place: Place) -> tuple[int | None, ...]:
    """Changes if another process mirrors what we are about to."""
    return tuple(
        tx.one("SELECT max(id), (SELECT tail FROM fs_logs WHERE id = ?) FROM fs_logs", (place.log or place.parent,))
    )
