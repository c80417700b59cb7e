"""Carries a request to the process that has the trainer, and its reply back.

They travel as files beside the store's locks, so a question that was only asked never enters the store. Whoever asks
keeps a lock, and a request with no lock behind it is dropped unread.
"""

import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from ..db.locks import REPLAYING, Locks
from ..files import replacing

_PREFIX, _REQUEST, _REPLY = "asking-", ".request", ".reply"
_POLL_S = 0.02
_QUIET_WAIT_S = 5


def send(locks: Locks, request: bytes, notify: Callable[[str], None] | None) -> bytes | None:
    """None if that process ends before it replies."""
    name, tell_at = _PREFIX + uuid.uuid4().hex, time.monotonic() + _QUIET_WAIT_S
    reply = locks.folder / (name + _REPLY)
    try:
        with locks.holding(name, "a request"):
            _write(locks.folder / (name + _REQUEST), request)
            while locks.is_held(REPLAYING) and not reply.exists():
                if notify and time.monotonic() > tell_at:
                    notify("waiting for the process that is replaying, which has the trainer")
                    notify = None
                time.sleep(_POLL_S)
            return reply.read_bytes() if reply.exists() else None
    finally:
        _remove(locks, name)


def serve(locks: Locks, answer: Callable[[bytes], bytes | None]) -> None:
    """A request for which `answer` returns None is put to it again next time."""
    for file in sorted(name for name in os.listdir(locks.folder) if name.startswith(_PREFIX) and "." in name):  # noqa: PTH208  # on each tick
        path = locks.folder / file
        if path.suffix == _REQUEST and locks.is_held(path.stem) and (reply := _answer(path, answer)) is not None:
            path.unlink(missing_ok=True)
            _write(path.with_suffix(_REPLY), reply)
        if not locks.is_held(path.stem):
            _remove(locks, path.stem)


def _answer(path: Path, answer: Callable[[bytes], bytes | None]) -> bytes | None:
    try:
        request = path.read_bytes()
    except FileNotFoundError:  # whoever asked has just given up
        return None
    return answer(request)


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def _remove(locks: Locks, name: str) -> None:
    for suffix in (_REQUEST, _REPLY, ""):
        locks.remove(name + suffix)
