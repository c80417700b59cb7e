"""The `file` trainer: appends each replay to a JSON Lines file."""

import os
from contextlib import suppress
from pathlib import Path

from ..errors import TrainerUnavailableError
from ..files import OWNER_ONLY, sync
from ..formats import json_line
from .protocol import Activity, Outcome, Replay


class FileTrainer:
    def __init__(self, path: Path) -> None:
        self._path = path

    def activity(self) -> Activity:
        return Activity()

    def train(self, replay: Replay) -> Outcome:
        try:
            # Opened each time, so that a reader may take the file away.
            with open(self._path, "a+b", buffering=0, opener=_open_privately) as file:
                self._append(file.fileno(), f"{json_line(vars(replay))}\n".encode())
        except OSError as error:
            raise TrainerUnavailableError(f"cannot write {self._path}: {error.strerror}") from error
        return Outcome("enqueued")

    def _append(self, descriptor: int, line: bytes) -> None:
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":  # torn by a power loss
            line = b"\n" + line
        try:
            while line:
                line = line[os.write(descriptor, line) :]
            os.fsync(descriptor)
            if not size:
                sync(self._path.parent)
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(descriptor, size)
            if os.fstat(descriptor).st_size != size:  # it may be read, so it was not provably refused
                raise RuntimeError(f"cannot finish writing {self._path}: {error.strerror}") from error
            raise


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, OWNER_ONLY)
