"""The tick: mirror, settle, decide, and send what was decided."""

import os
import threading
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..curation.expiry import Expirer, Keeping
from ..db import journal, skips
from ..db.engine import Database
from ..db.journal import Action
from ..db.locks import FOLLOWING, REPLAYING, process_lock
from ..db.transaction import Transaction
from ..errors import StoreError, describe
from ..ingest.follower import Follower, Poll
from ..rules.steps import Skip
from ..times import show_time
from . import mailbox, requests, serving
from .choosing import Order
from .decisions import Decision
from .requests import NotYetError, Request
from .teacher import Replaying, Teacher


class Replayer:
    """Holds the store's locks from `with` to its end. Each call of `tick` makes and stores one decision."""

    def __init__(
        self, db: Database, log: Path | None, poll_interval_s: float, keeping: Keeping, replaying: Replaying | None
    ) -> None:
        self.db = db
        self.poll_interval_s = poll_interval_s
        self._last_poll: Poll | None = None
        self._expirer = Expirer(db, keeping)
        self._log = log
        self._follower = Follower(db, log) if log else None
        self._teacher = Teacher(db, replaying, self._poll) if replaying else None
        self._started = 0
        self._running_tick: object | None = None
        self._tick_last_seen: object | None = None
        self._stack = ExitStack()
        self._turn = threading.RLock()  # a trainer gets one call at a time, from ticks and from requests

    @property
    def caught_up(self) -> bool:
        """With the log, and with what has expired."""
        return self._last_poll is not None and self._last_poll.behind is None and not self._expirer.behind

    @property
    def refusals(self) -> int:
        """In a row."""
        return self._teacher.watch.refusals if self._teacher else 0

    def __enter__(self) -> Self:
        db = self.db
        who = f"process {os.getpid()} of {journal.operator()}"
        with ExitStack() as stack:
            stack.enter_context(db.locks.holding(FOLLOWING))
            if self._teacher:
                stack.enter_context(db.locks.holding(REPLAYING, f"{who}, since {show_time(db.clock.time())}"))
            if self._follower:
                stack.enter_context(closing(self._follower))
            with db.write() as tx:
                self._record_start(tx, who)
                stack.enter_context(db.locks.holding(process_lock(self._started), who))
            stack.callback(self._record_stop, who)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def tick(self) -> Decision:
        """Never raises: an error is a decision too, and the next tick runs."""
        self._running_tick = object()
        try:
            with self._turn:
                decision = self._teach(self._teacher) if self._teacher else self._mirror()
            self._expire(decision)
            if self._teacher and self._teacher.ended_late:
                decision, self._teacher.ended_late = replace(decision, ended_late=self._teacher.ended_late), None
            return decision
        except Exception as error:
            decision = Decision(Skip.ERROR, describe(error))
            with suppress(StoreError), self.db.write() as tx:  # the store may be what failed
                self._skip(tx, decision)
            return decision
        finally:
            self._running_tick = None

    def finish(self) -> bool:
        """A tick that only sees the last replay through. Returns whether to call it again."""
        assert self._teacher
        with self._turn:
            self._teacher.observe()
            with self.db.write() as tx:
                self._beat(tx)
                rest = self._teacher.finish(tx)
            if isinstance(rest, Order):
                self._teacher.sender.send(rest)
        return bool(rest)

    def serve(self, request: Request, actor: str) -> Any:
        """Any thread may call it. Raises NotYetError."""
        assert self._teacher
        with self._turn:
            return serving.serve(self.db, self._teacher, request, actor)

    def mirror_if_stuck(self) -> None:
        """For another thread. Mirrors if the tick that ran at the last call still does, as when a trainer hangs."""
        before, self._tick_last_seen = self._tick_last_seen, self._running_tick
        if self._follower and before is not None and before is self._tick_last_seen:
            with suppress(Exception):  # the next tick reports it
                self._follower.poll()

    def _expire(self, decision: Decision) -> None:
        # A failure must not hide a step that was taken. The next tick without one reports it.
        with suppress(Exception) if decision.state else nullcontext():
            if self._last_poll and self._last_poll.behind is None:
                self._expirer.work()

    def _mirror(self) -> Decision:
        behind = self._poll().behind
        with self.db.write() as tx:
            return self._skip(tx, Decision(Skip.DISABLED, "replay is off" + (f"; {behind}" if behind else "")))

    def _reply_to(self, mail: bytes) -> bytes | None:
        try:
            return requests.encode_result(self.serve(*requests.decode(mail)))
        except NotYetError:
            return None
        except Exception as error:
            return requests.encode_error(error)

    def _teach(self, teacher: Teacher) -> Decision:
        mailbox.serve(self.db.locks, self._reply_to)
        teacher.observe()
        with self.db.write() as tx:
            decided = teacher.decide(tx)
            if isinstance(decided, Decision):
                return self._skip(tx, decided)
            self._beat(tx)
            tx.state.last_skip = None
        return teacher.sender.send(decided)

    def _poll(self) -> Poll:
        poll = self._follower.poll() if self._follower else Poll(growth=0, behind=None)
        self._last_poll = poll
        return poll

    def _speaks_for_store(self) -> bool:
        """A process that only mirrors keeps quiet beside one that replays."""
        return self._teacher is not None or not self.db.locks.is_held(REPLAYING)

    def _skip(self, tx: Transaction, skip: Decision) -> Decision:
        if self._speaks_for_store():
            self._beat(tx)
            skips.record(tx, skip.outcome, skip.detail, skip.expected)
        return skip

    def _beat(self, tx: Transaction) -> None:
        state = tx.state
        state.scheduler, state.last_tick, state.poll_interval = self._started, tx.now, self.poll_interval_s
        state.missing_log = str(self._log) if self._last_poll and self._last_poll.missing else None
        if self._log and state.followed != str(self._log) and os.path.exists(self._log):  # noqa: PTH110  # never raises
            state.followed = str(self._log)

    def _record_start(self, tx: Transaction, who: str) -> None:
        locks = self.db.locks
        if (crashed := tx.state.scheduler) and not locks.is_held(process_lock(crashed)):
            journal.write(
                tx, Action.STOPPED, f"the scheduler died after its tick at {show_time(tx.state.last_tick or 0)}"
            )
            locks.remove(process_lock(crashed))
        self._started = journal.write(
            tx, Action.STARTED, f"{who}, {'replaying' if self._teacher else 'only mirroring'}"
        )
        if self._teacher:
            self._teacher.begin(tx)
        if self._speaks_for_store():
            self._beat(tx)
            tx.state.last_skip = None

    def _record_stop(self, who: str) -> None:
        with self.db.write() as tx:
            journal.write(tx, Action.STOPPED, who)
            if tx.state.scheduler == self._started:
                tx.state.scheduler = None
        self.db.locks.remove(process_lock(self._started))
