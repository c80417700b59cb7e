"""Gets a request to the trainer, whether this process has it, another one does, or nobody yet."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ..db import journal
from ..db.engine import Database
from ..errors import TrainerError
from ..trainers.protocol import Trainer
from . import mailbox, requests
from .pausing import Notify
from .requests import NotYetError, Request
from .startup import Starter
from .tick import Replayer

Access = Callable[[Request], Any]
_POLL_S = 0.05


@contextmanager
def to_trainer(db: Database, starter: Starter, trainer: Trainer | None, notify: Notify | None) -> Iterator[Access]:
    """Only one process ever calls a trainer, so a model is not loaded twice and its weights are the live ones."""
    if replayer := starter.running(trainer):
        yield partial(_directly, replayer)
    elif trainer is None and starter.runs_elsewhere():
        yield partial(_by_mail, db, notify)
    else:
        with starter.on_demand(trainer) as replayer:
            yield partial(_directly, replayer)


def _directly(replayer: Replayer, request: Request) -> Any:
    while True:
        with suppress(NotYetError):
            return replayer.serve(request, journal.operator())
        time.sleep(_POLL_S)


def _by_mail(db: Database, notify: Notify | None, request: Request) -> Any:
    reply = mailbox.send(db.locks, requests.encode(request, journal.operator()), notify)
    if reply is None:
        raise TrainerError("the process that had the trainer ended before it replied: run the command again")
    return requests.result_in(reply)
