"""Pauses and holds, which keep replay off the model."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..db import journal
from ..db.engine import Database
from ..db.locks import REPLAYING, Locks, process_lock
from ..db.transaction import Transaction
from ..db.vocabulary import record_id
from ..errors import StoreError
from ..ingest.follower import Follower
from ..pool import draws

Notify = Callable[[str], None]
_POLL_S = 0.02


def pause(db: Database, reason: str | None, notify: Notify | None) -> None:
    with db.write() as tx:
        tx.state.paused = journal.write(tx, "pause", reason=reason, actor=journal.operator())
    _wait_for_quiet(db, notify)


def resume(db: Database) -> bool:
    with db.write() as tx:
        if tx.state.paused is None:
            return False
        journal.write(tx, "resume", actor=journal.operator())
        tx.state.paused = None
    return True


@contextmanager
def hold(db: Database, reason: str | None, notify: Notify | None) -> Iterator[None]:
    with ExitStack() as stack:
        with db.write() as tx:
            seq = journal.write(tx, "hold", reason=reason, actor=journal.operator())
            tx.run("INSERT INTO fs_holds VALUES (?)", (seq,))
            # Locked before the commit, or a scheduler could take the hold for a dead one.
            stack.enter_context(db.locks.holding(process_lock(seq), "a hold"))
        try:
            _wait_for_quiet(db, notify)
            yield
        finally:
            with suppress(StoreError), db.write() as tx:  # letting go of the lock ends the hold anyway
                _release(tx, db.locks, seq, None)


def release_dead(tx: Transaction, locks: Locks) -> int | None:
    """Returns the pause or hold that remains in force, as its place in the journal."""
    alive = None
    for seq in tx.column("SELECT seq FROM fs_holds"):
        if locks.is_held(process_lock(seq)):
            alive = alive or seq
        else:
            _release(tx, locks, seq, "its process ended")
    return tx.state.paused or alive


def _release(tx: Transaction, locks: Locks, seq: int, reason: str | None) -> None:
    if tx.run("DELETE FROM fs_holds WHERE seq = ?", (seq,)):
        journal.write(tx, "release", str(seq), reason)
    locks.remove(process_lock(seq))


def _wait_for_quiet(db: Database, notify: Notify | None) -> None:
    """Returns once no replay or test can touch the model any more."""
    started, told = db.clock.monotonic(), False
    while True:
        overdue = db.clock.monotonic() - started > draws.OUTCOME_WAIT_S  # whatever the wall clock says
        if not db.locks.is_held(REPLAYING):
            _settle_unattended(db, overdue)
        with db.read() as tx:
            draw = tx.one(
                """SELECT kind, record, state FROM fs_draws WHERE (ended IS NULL OR ended > :now AND +state = 'unknown')
                AND (+state = 'reserved' OR abs(:now - +time) < :wait AND NOT :overdue)""",
                {"now": tx.now, "wait": draws.OUTCOME_WAIT_S, "overdue": overdue},
            )
        if draw is None:
            return
        if notify and not told and db.clock.monotonic() - started > 1:
            notify(f"waiting for the {draw.kind} of {record_id(draw.record)} ({draw.state}), ten minutes at most")
            told = True
        time.sleep(_POLL_S * (10 if told else 1))


def _settle_unattended(db: Database, overdue: bool) -> None:
    """With no scheduler to do it, read the outcome from the log ourselves."""
    with db.read() as tx:
        awaited = tx.value("SELECT 1 FROM fs_draws WHERE ended IS NULL OR ended > ?", (tx.now,))
        followed = tx.state.followed
    if not awaited:
        return
    if followed and Path(followed).is_file():
        with closing(Follower(db, Path(followed))) as follower:
            follower.poll()
    with db.write() as tx:
        if not db.locks.is_held(REPLAYING):
            draws.give_up_if_lost(tx, overdue=overdue)
