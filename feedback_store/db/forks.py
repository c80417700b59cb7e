"""Keeps stores safe in a host that forks.

SQLite believes that a child still has the locks of the connections that it inherited, and so takes none. Its writes are
then lost when the parent closes. So no connection is left open across a fork.
"""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet

from sqlalchemy import Engine

from ..errors import StoreError

_PATIENCE_S = 30


class _Gate:
    def __init__(self) -> None:
        self.engines: WeakSet[Engine] = WeakSet()
        self._changed = threading.Condition()
        self._in_use: Counter[tuple[int, Path]] = Counter()  # by thread and store
        self._forking = False
        self._inherited: set[Path] = set()

    @contextmanager
    def using(self, store: Path) -> Iterator[None]:
        if store in self._inherited:
            raise StoreError(f"{store} was being read when this process was forked: finish reading before you fork")
        user = (threading.get_ident(), store)
        with self._changed:
            while self._forking and user not in self._in_use:
                self._changed.wait()
            self._in_use[user] += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_use[user] -= 1
                if not self._in_use[user]:
                    del self._in_use[user]
                if self._forking:
                    self._changed.notify_all()

    def close_all(self) -> None:
        self._changed.acquire()
        self._forking, us = True, threading.get_ident()
        self._changed.wait_for(lambda: all(thread == us for thread, _ in self._in_use), _PATIENCE_S)
        for engine in list(self.engines):
            engine.dispose()

    def reopen(self) -> None:
        self._forking = False
        self._changed.notify_all()
        self._changed.release()

    def start_child(self) -> None:
        self._inherited |= {store for _, store in self._in_use}
        self._changed, self._in_use, self._forking = threading.Condition(), Counter(), False


gate = _Gate()
os.register_at_fork(before=gate.close_all, after_in_parent=gate.reopen, after_in_child=gate.start_child)
