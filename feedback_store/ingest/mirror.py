"""Mirrors one open file, a bounded amount at a time. Bulk ingest and following both come through here."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..db import logs, paths
from ..db.engine import Database
from ..db.keys import MAX_OFFSET
from ..db.locks import FOLLOWING
from ..db.transaction import Transaction
from ..errors import InputError
from ..progress import Progress
from . import batch, deriving, storing
from .batch import Batch
from .identity import Place, locate
from .logfile import LogFile
from .recognise import require_log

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
    erased_lines: int = 0  # stored without their text, because they repeat what was erased
    waiting_bytes: int = 0  # of a last line that its writer has not finished


class _Reached(NamedTuple):
    total: Mirrored
    end: int
    at_end: bool


class _Ahead:
    """Parses each batch while the one before is stored. The first is parsed at once, before any lock is taken."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self._rest = batches
        self.next = next(batches, None)

    def __iter__(self) -> Iterator[Batch]:
        with ThreadPoolExecutor(1, thread_name_prefix="feedback-store-parser") as parser:
            while self.next:
                following = None if self.next.at_end else parser.submit(next, self._rest, None)
                yield self.next
                self.next = following.result() if following else None


class Mirror:
    def __init__(self, db: Database, file: LogFile, progress: Progress | None = None, renamed: bool = False) -> None:
        self._db = db
        self._progress = progress
        self.file = file
        self.total = Mirrored(str(file.path))
        self.position = 0
        self.renamed = renamed  # it is not the file that the followed path leads to
        self.failed = False
        self._finished_at: tuple[int, int] | None = None

    def step(self, at_least: int = BYTES_PER_TICK) -> bool:
        """Commits whole blocks up to `at_least` that many bytes. Returns whether that was the end of the file."""
        stat = self.file.stat()
        if (stat.st_size, stat.st_ctime_ns) == self._finished_at:
            return True
        # A file changed just now could change again without its timestamp showing it.
        trust_timestamp = time.time_ns() - stat.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
        self.failed = True
        at_end, self.failed = self._commit_more(at_least), False
        if at_end and trust_timestamp:
            self._finished_at = (stat.st_size, stat.st_ctime_ns)
        return at_end

    def _commit_more(self, at_least: int) -> bool:
        with self._db.read() as tx:
            place = locate(tx, self.file, self.total.log)
            version = _version(tx, place)
            noted = paths.followed(tx, self.total.path)
        if place.last is None:
            require_log(self.file)
        batches = _Ahead(self._batches(place, at_least))
        if batches.next is None:
            return False
        reached = _Reached(replace(self.total, log=place.log), batches.next.end, batches.next.at_end)
        if batches.next.lines or self._has_news_of_path(reached, noted):
            with self._db.write() if batches.next.at_end else self._db.bulk_write() as tx:
                if _version(tx, place) != version:  # another process was quicker
                    return False
                reached = self._store(tx, place, batches, reached)
        waiting = max(self.file.stat().st_size - self.file.on_disk(reached.end), 0)
        self.position = reached.end
        self.total = replace(reached.total, log=reached.total.log or place.parent, waiting_bytes=waiting)
        return reached.at_end

    def _store(self, tx: Transaction, place: Place, batches: Iterable[Batch], reached: _Reached) -> _Reached:
        for parsed in batches:
            log = reached.total.log
            if parsed.lines:
                log = log or logs.start_from_file(tx, self.total.path, place.parent, place.offset)
                storing.store(tx, log, parsed)
            reached = _Reached(_including(reached.total, log, parsed), parsed.end, parsed.at_end)
            if self._progress:
                size = self.file.stat().st_size
                self._progress(size if parsed.at_end else min(parsed.on_disk, size - 1), size)
        if not self.renamed:
            paths.note(
                tx,
                self.total.path,
                self.file.on_disk(reached.end),
                reached.total.log or place.parent,
                self._length(reached),
            )
        return reached

    def _has_news_of_path(self, reached: _Reached, noted: paths.Followed | None) -> bool:
        if self.renamed or noted is None:
            return not self.renamed
        grew = noted.log is not None and noted.log == reached.total.log and noted.size != self._length(reached)
        return grew or noted.position != self.file.on_disk(reached.end)

    def _length(self, reached: _Reached) -> int:
        """How long the log is known to be, if that is more than what is mirrored."""
        waiting = self.file.stat().st_size - self.file.on_disk(reached.end)
        return reached.end + waiting if waiting > 0 else 0

    def _batches(self, place: Place, at_least: int) -> Iterator[Batch]:
        """Ends early if the file is truncated while we read."""
        last, stated = place.last, place.stated
        for block in self.file.blocks(place.offset):
            if last and self.file.has_lost(last):
                return
            if block.end > MAX_OFFSET:
                raise InputError(f"{self.file.path} is longer than 1 TiB: rotate it")
            parsed = batch.parse(block, stated, self._db.clock.time())
            parsed.on_disk = self.file.on_disk(block.end)
            deriving.read_ahead(parsed)
            yield parsed
            if block.end - place.offset >= at_least:
                return
            if parsed.lines:
                last, stated = parsed.lines[-1].fingerprint, parsed.lines[-1].stated


def ingest(db: Database, path: Path, progress: Progress | None) -> Mirrored:
    mirror = Mirror(db, LogFile(path), progress)
    with closing(mirror.file) as file:
        require_log(file)
        db.open(create=True)
        # A long transaction would hold up a scheduler's ticks.
        while not mirror.step(BYTES_PER_TICK if db.locks.is_held(FOLLOWING) else _BULK_BYTES_PER_COMMIT):
            pass
    return mirror.total


def _including(total: Mirrored, log: int | None, parsed: Batch) -> Mirrored:
    return replace(
        total,
        log=log,
        lines=total.lines + len(parsed.lines),
        feedback=total.feedback + len(parsed.feedback),
        erased_lines=total.erased_lines + parsed.blanked,
        bad_lines=total.bad_lines + len(parsed.bad),
        first_bad_lines=(*total.first_bad_lines, *parsed.bad)[:_BAD_LINES_TO_NAME],
    )


def _version(tx: Transaction, place: Place) -> tuple[int, int | None]:
    """Changes if another process mirrors what we are about to."""
    log = place.log or place.parent
    return logs.count(tx), logs.one(tx, log).tail if log else None
