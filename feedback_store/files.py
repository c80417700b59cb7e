"""Writing files that hold conversations: private, and whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import FeedbackStoreError

OWNER_ONLY = 0o600


def with_home(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  # pathlib's raises for a user that does not exist


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def same_file(one: Path, other: Path) -> bool:
    return one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft that takes the place of `path` only if the block succeeds."""
    target = path.resolve()
    try:
        if target.exists() and not target.is_file():
            raise FeedbackStoreError(f"{path} is not a regular file: give the name of a file to write")
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.", suffix=".part")
        os.close(descriptor)
        draft = Path(name)
        try:
            yield draft
            sync(draft)
            draft.replace(target)
            sync(target.parent)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise FeedbackStoreError(f"cannot write {path}: {error.strerror}") from error
