"""Mirrors one open file, a bounded batch at a time. Bulk ingest and following both come through here."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from ..db.engine import Database
from ..db.transaction import Transaction
from ..db.vocabulary import MAX_OFFSET
from ..errors import InputError
from . import batch
from .identity import Place, locate
from .logfile import LogFile
from .recognise import require_log

Progress = Callable[[int, int], None]
"""Called with the amount done and the total."""

_BAD_LINES_TO_NAME = 5
_TIMESTAMP_RESOLUTION_NS = 2 * 10**9


@dataclass
class Mirrored:
    """What was added from one file."""

    path: str
    log: int | None = None
    lines: int = 0
    feedback: int = 0
    bad_lines: int = 0
    first_bad_lines: list[tuple[int, str]] = field(default_factory=list)  # offset, reason
    waiting_bytes: int = 0  # of a last line that its writer has not finished


class Mirror:
    def __init__(self, db: Database, path: Path) -> None:
        self._db = db
        self.file = LogFile(path)
        self.total = Mirrored(str(path))
        self.position = 0
        self.renamed = False  # the path is another file's now
        self._finished_at: tuple[int, int] | None = None

    def step(self) -> bool:
        """Returns whether the mirror has reached the end of the file."""
        stat = self.file.stat()
        if (stat.st_size, stat.st_ctime_ns) == self._finished_at:
            return True
        # A file changed just now could change again without its timestamp showing it.
        trust_timestamp = time.time_ns() - stat.st_ctime_ns > _TIMESTAMP_RESOLUTION_NS
        at_end = self._mirror_block()
        if at_end and trust_timestamp:
            self._finished_at = (stat.st_size, stat.st_ctime_ns)
        return at_end

    def _mirror_block(self) -> bool:
        with self._db.read() as tx:
            place = locate(tx, self.file, self.total.log)
            version = _version(tx, place)
            noted = tx.value("SELECT position FROM fs_files WHERE path = ?", (self.total.path,))
        if place.last is None:
            require_log(self.file)
        # Parsing takes no lock, which leaves other writers their turn during a long ingest.
        block = next(self.file.blocks(place.offset))
        if block.end > MAX_OFFSET:
            raise InputError(f"{self.file.path} is longer than 1 TiB: rotate it")
        parsed = batch.parse(block, place.time, self._db.clock.time())
        if place.last and not self.file.has(place.last):  # truncated while we read
            return False
        log, on_disk = place.log, self.file.on_disk(block.end)
        if block or (on_disk != noted and not self.renamed):
            with self._db.write() as tx:
                if _version(tx, place) != version:  # another process was quicker
                    return False
                if block:
                    log = log or batch.start_log(tx, self.total.path, place.parent, place.offset)
                    batch.store(tx, log, parsed)
                if not self.renamed:
                    tx.run("INSERT OR REPLACE INTO fs_files VALUES (?, ?, ?)", (self.total.path, on_disk, tx.now))
        self.position = block.end
        total = self.total
        total.log = log or place.parent
        total.lines += len(parsed.rows)
        total.feedback += len(parsed.feedback)
        total.bad_lines += len(parsed.bad)
        total.first_bad_lines = (total.first_bad_lines + parsed.bad)[:_BAD_LINES_TO_NAME]
        total.waiting_bytes = max(self.file.stat().st_size - on_disk, 0)
        return block.at_end


def ingest(db: Database, path: Path, progress: Progress | None) -> Mirrored:
    mirror = Mirror(db, path)
    with closing(mirror.file) as file:
        require_log(file)
        db.open(create=True)
        at_end = False
        while not at_end:
            at_end, size = mirror.step(), file.stat().st_size
            if progress:
                progress(size if at_end else file.on_disk(mirror.position), size)
    return mirror.total


def _version(tx: Transaction, place: Place) -> tuple[int | None, ...]:
    """Changes if another process mirrors what we are about to."""
    return tuple(
        tx.one("SELECT max(id), (SELECT tail FROM fs_logs WHERE id = ?) FROM fs_logs", (place.log or place.parent,))
    )
