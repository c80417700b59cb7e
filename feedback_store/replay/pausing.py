"""Pauses and holds, which keep replay off the model."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..db import holds, journal
from ..db.engine import Database
from ..db.journal import Action
from ..db.locks import REPLAYING, process_lock
from ..db.transaction import Transaction
from ..errors import HeldError, StoreError
from ..ingest.follower import Follower
from ..pool import steps
from ..pool.steps import OUTCOME_WAIT_S, Step
from ..rules.steps import StepState
from . import restarts
from .watch import TrainerWatch

Notify = Callable[[str], None]
_POLL_S = 0.02


def pause(db: Database, reason: str | None, notify: Notify | None, wait: bool = True) -> None:
    with db.write() as tx:
        tx.state.paused = journal.write(tx, Action.PAUSE, reason=reason, actor=journal.operator())
    if wait:
        _wait_for_quiet(db, notify)


def resume(db: Database) -> bool:
    with db.write() as tx:
        if tx.state.paused is None:
            return False
        journal.write(tx, Action.RESUME, actor=journal.operator())
        tx.state.paused = None
    return True


def refuse_rollback_if_held(db: Database, tx: Transaction) -> None:
    if holds.first_alive(tx, db.locks):
        raise HeldError("a hold keeps us off the model: run `rollback` again when it has ended")


@contextmanager
def hold(db: Database, reason: str | None, notify: Notify | None) -> Iterator[None]:
    with ExitStack() as stack:
        with db.write() as tx:
            seq = holds.begin(tx, reason)
            # Locked before the commit, or a scheduler could take the hold for a dead one.
            stack.enter_context(db.locks.holding(process_lock(seq), "a hold"))
        try:
            _wait_for_quiet(db, notify)
            yield
        finally:
            with suppress(StoreError), db.write() as tx:  # letting go of the lock ends the hold anyway
                holds.release(tx, db.locks, seq, None)


def _wait_for_quiet(db: Database, notify: Notify | None) -> None:
    """Returns once no step can touch the model any more."""
    started, told = db.clock.monotonic(), None
    while True:
        waited = db.clock.monotonic() - started
        overdue = waited > OUTCOME_WAIT_S  # whatever the wall clock says
        if not db.locks.is_held(REPLAYING):
            _settle_unattended(db, overdue)
        step = _last_running(db, overdue)
        if step is None:
            return
        if notify and waited > 1 and told != step.number:
            notify(f"waiting for {step} ({step.state}), ten minutes at most")
            told = step.number
        time.sleep(_POLL_S * (10 if waited > 1 else 1))


def _last_running(db: Database, overdue: bool) -> Step | None:
    with db.read() as tx:
        running = [
            step
            for step in steps.may_be_running(tx)
            if step.state is StepState.RESERVED or (abs(tx.now - step.time) < OUTCOME_WAIT_S and not overdue)
        ]
    return max(running, default=None)


def _settle_unattended(db: Database, overdue: bool) -> None:
    """With no scheduler to do it, read the log and look at the daemon ourselves."""
    with db.read() as tx:
        if not steps.may_be_running(tx):
            return
        followed, url = tx.state.followed, tx.policy.is_trainfer and tx.policy.trainer_url
    watch = _look_at_daemon(db, url) if url else None
    if followed and Path(followed).is_file():
        with closing(Follower(db, Path(followed))) as follower:
            follower.poll()
    with db.write() as tx:
        if not db.locks.is_held(REPLAYING):
            steps.give_up_if_lost(tx, overdue)
            if watch and tx.policy.trainer_url == url:
                restarts.notice(tx, watch)


def _look_at_daemon(db: Database, url: str) -> TrainerWatch:
    from ..trainers.trainfer import TrainferTrainer  # httpx is slow to load

    with closing(TrainferTrainer(url, OUTCOME_WAIT_S)) as daemon:
        watch = TrainerWatch(daemon, db.clock, threshold_s=0)
        watch.look()
    return watch
