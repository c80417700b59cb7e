"""Follows a path while the files behind it are rotated, replaced or missing."""

import os
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ..db import journal, paths
from ..db.engine import Database
from ..db.paths import Followed
from ..errors import InputError
from ..formats import counted
from . import identity, rotation
from .logfile import Fingerprint, LogFile
from .mirror import Mirror

QUIET_S = 60  # a writer may keep a renamed file open for a while
_BEHIND = "the mirror has not reached the end of the log"
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class Poll:
    growth: int  # rises when the log gains lines, also if another process mirrored them first
    behind: str | None  # why the mirror is not at the end of the log
    missing: bool = False  # no log has ever been at the path


@dataclass
class _Search:
    """One look among the rotated files."""

    state: object  # of the folder and the current file, just before
    mirrors: list[Mirror]
    missing: list[str]


class Follower:
    def __init__(self, db: Database, path: Path) -> None:
        self._db = db
        self._path = path
        self._current: Mirror | None = None
        self._renamed: dict[Mirror, float] = {}  # oldest first, with the moment each last grew
        self._head: Fingerprint | None = None  # the first line of the log that the path led to
        self._search: _Search | None = None
        self._growth = 0
        self._lock = threading.Lock()

    def close(self) -> None:
        for mirror in filter(None, (self._current, *self._renamed)):
            mirror.file.close()
        self._current, self._renamed = None, {}

    def poll(self) -> Poll:
        """Any thread may call it."""
        with self._lock:
            now = self._db.clock.monotonic()
            self._notice_renaming(now)
            if not self._read_renamed(now):
                return Poll(self._growth, _BEHIND)
            known = None if self._goes_on() else self._look_up()
            if not (known or self._current):
                # With a mistyped path we would see no chats, and take the trainer for idle.
                return Poll(self._growth, f"{self._path} does not exist yet", missing=True)
            at_end = self._read_after_rotation(known, now) if known and not self._goes_on() else self._read_current()
            return Poll(self._growth, None if at_end else _BEHIND)

    def _goes_on(self) -> bool:
        return bool(self._current and self._head and self._current.file.has(self._head))

    def _look_up(self) -> Followed | None:
        with self._db.read() as tx:
            known = paths.followed(tx, str(self._path))
            self._head = identity.head(tx, known.log) if known and known.log else None
        return known

    def _notice_renaming(self, now: float) -> None:
        try:
            found = self._path.stat()
        except FileNotFoundError:
            found = None
        if self._current and not (found and os.path.samestat(found, self._current.file.stat())):
            self._renamed[self._current] = now
            self._current.renamed, self._current = True, None
        if found and self._current is None:
            self._current = Mirror(self._db, LogFile(self._path))

    def _read_renamed(self, now: float) -> bool:
        for mirror, grew_at in list(self._renamed.items()):
            before, at_end = self._growth, True
            with suppress(InputError):  # an unreadable file that has been replaced must not hold up its successor
                at_end = self._read(mirror)
            if not at_end:
                return False
            if self._growth > before:
                self._renamed[mirror] = now
            elif now - grew_at >= QUIET_S:
                del self._renamed[mirror]
                mirror.file.close()
        return True

    def _read_current(self) -> bool:
        return self._current is None or self._read(self._current)

    def _read(self, mirror: Mirror) -> bool:
        before = (mirror.total.log, mirror.position)
        at_end = mirror.step()
        self._growth += (mirror.total.log, mirror.position) != before
        return at_end

    def _read_after_rotation(self, known: Followed, now: float) -> bool:
        """The path no longer leads to the log that it did. First comes the rest of that, wherever it is now."""
        state = self._state()
        if self._search is None or self._search.state != state:
            self._search = self._look_beside(known, state, now)
        if not self._read_renamed(now) or self._state() != state:
            return False
        at_end = self._read_current()
        if self._state() != state:  # it was rotated again meanwhile, perhaps with lines that we have not seen
            return False
        found = [mirror.total.log for mirror in (*self._search.mirrors, self._current) if mirror and mirror.total.log]
        if found and found[-1] != known.log:
            self._move_on(known, found, self._search)
            self._search = None
        return at_end

    def _state(self) -> object:
        """Changes with each rotation, but not while the current file merely grows."""
        rotated = []
        for one in rotation.beside(self._path):
            with suppress(OSError):
                rotated.append((one.path, one.path.stat().st_ino))
        head = self._current and next(self._current.file.blocks(0, _HEAD_BYTES)).lines[:1]
        return rotated, head, self._path.exists() and self._path.stat().st_ino

    def _look_beside(self, known: Followed, state: object, now: float) -> _Search:
        with self._db.read() as tx:
            since = identity.last_time(tx, known.log) if known.log else known.time
            rest = rotation.rest_of(
                tx, known.log, since, rotation.beside(self._path), self._current.file if self._current else None
            )
        for outdated in self._search.mirrors if self._search else ():
            if self._renamed.pop(outdated, None) is not None:
                outdated.file.close()
        mirrors = [Mirror(self._db, file, renamed=True) for file in rest.files]
        self._renamed |= dict.fromkeys(mirrors, now)
        return _Search(state, mirrors, rest.missing)

    def _move_on(self, known: Followed, found: list[int], search: _Search) -> None:
        with self._db.write() as tx:
            if not paths.move_on(tx, str(self._path), known.log, found[-1]):  # another process has
                return
            problems = search.missing + [f"{m.file.path} cannot be read to its end" for m in search.mirrors if m.failed]
            for log, length in self._known_lengths(known, found).items():
                if (lost := length - identity.length(tx, log) - len("\n")) > len("\r"):
                    problems.append(
                        f"the last {counted(lost, 'byte')} of log {log} were gone before they were mirrored"
                    )
                    tx.count("gaps", "bytes", lost)
            for problem in problems:
                journal.write(tx, journal.Action.GAP, f"{self._path}: {problem}")
                tx.count("gaps", "all")

    def _known_lengths(self, known: Followed, found: list[int]) -> dict[int, int]:
        """A writer that keeps its offset when its file is truncated leaves a NUL for each byte that it had written."""
        lengths = {known.log: known.size} if known.log else {}
        before = [log for log in (known.log, *found[:-1]) if log]
        if before and self._current and self._current.total.log == found[-1] and self._current.file.read(0, 1) == b"\0":
            first_lines = next(self._current.file.blocks(0)).lines
            lengths[before[-1]] = max(lengths.get(before[-1], 0), *(offset for offset, _ in first_lines[:1]), 0)
        return lengths


def catch_up(db: Database) -> None:
    """Mirrors what is new in the log that `run` follows, or else in the last one read."""
    with db.read() as tx:
        path = paths.current(tx)
    if path:
        with suppress(InputError), closing(Follower(db, Path(path))) as follower:  # then it has nothing to mirror
            while (poll := follower.poll()).behind and not poll.missing:
                pass
