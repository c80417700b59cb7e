"""File locks beside the store. The kernel frees them when their process ends, however it ends."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import StoreError
from ..files import OWNER_ONLY

REPLAYING = "replaying"  # one process at a time
FOLLOWING = "following"  # shared by all schedulers
_PATIENCE_S = 0.5  # `is_held` takes the lock for an instant


class LockedError(StoreError):
    def __init__(self, lock: Path) -> None:
        holder = lock.read_text(errors="replace")
        super().__init__(f"another process is replaying from this store ({holder}): stop it first")


class Locks:
    def __init__(self, store: Path) -> None:
        self.folder = store.with_name(store.name + "-locks")

    @contextmanager
    def holding(self, name: str, holder: str | None = None) -> Iterator[None]:
        """Exclusive if `holder` says who we are, else shared."""
        path = self.folder / name
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, OWNER_ONLY)
        except OSError as error:
            raise StoreError(f"cannot create the lock {path}: {error.strerror}") from error
        try:
            deadline = time.monotonic() + _PATIENCE_S
            while not _try_lock(descriptor, fcntl.LOCK_EX if holder else fcntl.LOCK_SH):
                if time.monotonic() > deadline:
                    raise LockedError(path)
                time.sleep(0.01)
            if holder:
                os.ftruncate(descriptor, 0)
                os.write(descriptor, holder.encode())
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # a host's forked workers share the descriptor
            os.close(descriptor)

    def is_held(self, name: str) -> bool:
        # Two shared probes do not see each other. Only the shared lock needs an exclusive probe.
        probe = fcntl.LOCK_EX if name == FOLLOWING else fcntl.LOCK_SH
        try:
            with (self.folder / name).open("rb") as file:
                return not _try_lock(file.fileno(), probe)
        except FileNotFoundError:
            return False

    def require_free(self, name: str) -> None:
        if self.is_held(name):
            raise LockedError(self.folder / name)

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)


def process_lock(seq: int) -> str:
    """The lock that shows whether the process behind a journal entry, a hold or a scheduler, is alive."""
    return f"process-{seq}"


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
