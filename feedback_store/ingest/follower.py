"""Follows a path while the files behind it are rotated, replaced or missing."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from ..db import paths
from ..db.engine import Database
from ..errors import InputError
from .mirror import Mirror

QUIET_S = 60  # a writer may keep a renamed file open for a while


@dataclass(frozen=True)
class Poll:
    growth: int  # rises when the log gains lines, also if another process mirrored them first
    behind: str | None  # why the mirror is not at the end of the log


class Follower:
    def __init__(self, db: Database, path: Path) -> None:
        self._db = db
        self._path = path
        self._current: Mirror | None = None
        self._renamed: dict[Mirror, float] = {}  # with the moment each last grew
        self._growth = 0
        self._lock = threading.Lock()

    def close(self) -> None:
        for mirror in filter(None, (self._current, *self._renamed)):
            mirror.file.close()
        self._current, self._renamed = None, {}

    def poll(self) -> Poll:
        """Any thread may call it."""
        with self._lock:
            behind = self._catch_up()
            return Poll(self._growth, behind)

    def _catch_up(self) -> str | None:
        now = self._db.clock.monotonic()
        self._notice_rotation(now)
        for mirror in filter(None, (*self._renamed, self._current)):
            before = (mirror.total.log, mirror.position)
            at_end = self._step(mirror)
            moved = (mirror.total.log, mirror.position) != before
            self._growth += moved
            if mirror in self._renamed:
                if moved:
                    self._renamed[mirror] = now
                elif now - self._renamed[mirror] >= QUIET_S:
                    del self._renamed[mirror]
                    mirror.file.close()
            if not at_end:
                return "the mirror has not reached the end of the log"
        if self._current is None and not self._ever_seen():
            # With a mistyped path we would see no chats, and take the trainer for idle.
            return f"{self._path} does not exist yet"
        return None

    def _step(self, mirror: Mirror) -> bool:
        try:
            return mirror.step()
        except InputError:
            if mirror is self._current:
                raise
            return True  # an unreadable file that has been replaced must not hold up its successor

    def _notice_rotation(self, now: float) -> None:
        try:
            found = self._path.stat()
        except FileNotFoundError:
            found = None
        if self._current and not (found and os.path.samestat(found, self._current.file.stat())):
            self._renamed[self._current] = now
            self._current.renamed, self._current = True, None
        if found and self._current is None:
            self._current = Mirror(self._db, self._path)

    def _ever_seen(self) -> bool:
        with self._db.read() as tx:
            return paths.position(tx, str(self._path)) is not None
