"""The tick: mirror, settle, check for idleness, draw, reserve, send."""

import os
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random, SystemRandom
from typing import Any, Self

from ..config import Policy
from ..db import journal
from ..db.engine import Database
from ..db.locks import FOLLOWING, REPLAYING, process_lock
from ..db.transaction import Transaction
from ..db.vocabulary import record_id
from ..errors import StoreError, describe
from ..formats import counted
from ..ingest.follower import Follower, Poll
from ..pool import counts, draws, standing, tree
from ..times import show_time
from ..trainers.protocol import Trainer
from . import holds
from .decisions import Decision, record_skip
from .idle import TrainerWatch
from .sender import Sender


@dataclass(frozen=True)
class Replaying:
    """What a process needs to replay. Without it, ticks only mirror."""

    policy: Policy
    trainer: Trainer
    idle_threshold_s: float
    random: Random | None = None


class Replayer:
    """Holds the store's locks from `with` to its end. Each call of `tick` makes and stores one decision."""

    def __init__(self, db: Database, log: Path | None, poll_interval_s: float, replaying: Replaying | None) -> None:
        self.db = db
        self.poll_interval_s = poll_interval_s
        self.at_end_of_log = False
        self._log = log
        self._follower = Follower(db, log) if log else None
        self._policy = replaying and replaying.policy
        self._watch = replaying and TrainerWatch(replaying.trainer, db.clock, replaying.idle_threshold_s)
        self._sender = replaying and Sender(db, replaying.trainer, replaying.random or SystemRandom())
        self._flying_since: float | None = None
        self._started = 0
        self._stack = ExitStack()

    @property
    def refusals(self) -> int:
        """In a row."""
        return self._watch.refusals if self._watch else 0

    def __enter__(self) -> Self:
        db = self.db
        who = f"process {os.getpid()} of {journal.operator()}"
        with ExitStack() as stack:
            stack.enter_context(db.locks.holding(FOLLOWING))
            if self._policy:
                stack.enter_context(db.locks.holding(REPLAYING, f"{who}, since {show_time(db.clock.time())}"))
            if self._follower:
                stack.enter_context(closing(self._follower))
            with db.write() as tx:
                if (crashed := tx.state.scheduler) and not db.locks.is_held(process_lock(crashed)):
                    journal.write(
                        tx, "stopped", f"the scheduler died after its tick at {show_time(tx.state.last_tick or 0)}"
                    )
                    db.locks.remove(process_lock(crashed))
                self._started = journal.write(
                    tx, "started", f"{who}, {'replaying' if self._policy else 'only mirroring'}"
                )
                stack.enter_context(db.locks.holding(process_lock(self._started), who))
                if self._policy:
                    draws.give_up_if_lost(tx)
                    standing.adopt(tx, self._policy)
                if self._speaks_for_store():
                    self._beat(tx)
                    tx.state.last_skip = None
            stack.callback(self._record_stop, who)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def tick(self) -> Decision:
        """Never raises: an error is a decision too, and the next tick runs."""
        try:
            return self._replay_or_skip(self._watch, self._sender) if self._watch and self._sender else self._mirror()
        except Exception as error:
            decision = Decision("error", describe(error))
            with suppress(StoreError), self.db.write() as tx:  # the store may be what failed
                self._skip(tx, decision)
            return decision

    def _mirror(self) -> Decision:
        behind = self._poll().behind
        with self.db.write() as tx:
            return self._skip(tx, Decision("disabled", "replay is off" + (f"; {behind}" if behind else "")))

    def settle(self) -> bool:
        """The first half of a tick, which draws nothing. Returns whether a replay is still in flight."""
        assert self._watch and self._sender
        self._observe(self._watch, self._sender)
        with self.db.write() as tx:
            self._beat(tx)
            return self._still_flying(tx, self._watch) is not None

    def _replay_or_skip(self, watch: TrainerWatch, sender: Sender) -> Decision:
        poll = self._observe(watch, sender)
        with self.db.write() as tx:
            tree.advance(tx)
            top = list(tree.top(tx))
            if skip := self._first_skip(tx, watch, poll, tree.size(top)):
                return self._skip(tx, skip)
            draw = sender.reserve(tx, top)
            self._beat(tx)
            tx.state.last_skip = None
            if draw.kind == "replay":
                tx.count(("ticks", "replayed", 1))
        state = "unknown"
        try:
            decision = sender.send(draw)
            state = decision.state or state
            return decision
        finally:
            watch.answered(state)

    def _observe(self, watch: TrainerWatch, sender: Sender) -> Poll:
        # The trainer is asked first because its answer can be slow, and the log must be fresh when we draw.
        watch.look()
        poll = self._poll()
        if poll.grew:
            watch.saw_work()
        sender.catch_up(ask_trainer=not watch.unreachable)
        return poll

    def _still_flying(self, tx: Transaction, watch: TrainerWatch) -> Any:
        now = self.db.clock.monotonic()
        since = now if self._flying_since is None else self._flying_since
        overdue = now - since >= draws.OUTCOME_WAIT_S
        flying = draws.give_up_if_lost(tx, restarted=watch.journal_changes(tx), overdue=overdue)
        self._flying_since = since if flying else None
        return flying

    def _first_skip(self, tx: Transaction, watch: TrainerWatch, poll: Poll, eligible: int) -> Decision | None:
        flying = self._still_flying(tx, watch)
        minimum = tx.policy.replay_min_records
        if held := holds.release_dead(tx, self.db.locks):
            return Decision("held", journal.describe_hold(journal.entry(tx, held)))
        if poll.behind:
            return Decision("catching_up", poll.behind)
        if watch.unreachable:
            return Decision("unreachable", watch.unreachable)
        if watch.activity.conflict:
            return Decision("conflict", "the daemon's own idle replay is on: restart it with idle_replay off")
        if flying:
            watch.saw_work()
            detail = f"the replay of {record_id(flying.record)} has no outcome yet"
            return Decision("in_flight", detail, flying.time + draws.OUTCOME_WAIT_S)
        if (left := watch.backoff_left()) > 0:
            return Decision("backing_off", f"the trainer refused {counted(watch.refusals, 'time')}", tx.now + left)
        if eligible < minimum and eligible + counts.out_of_pool_for_now(tx, minimum) < minimum:
            return Decision("too_few", f"there are fewer than {counted(minimum, 'replayable record')}")
        if not eligible:
            return Decision("nothing_eligible", "no record is eligible", counts.next_due(tx))
        if (busy := watch.busy_for()) is not None:
            return Decision("busy", "the trainer has not been idle for long enough", tx.now + busy)
        return None

    def _poll(self) -> Poll:
        poll = self._follower.poll() if self._follower else Poll(grew=False, behind=None)
        self.at_end_of_log = poll.behind is None
        return poll

    def _speaks_for_store(self) -> bool:
        """A process that only mirrors keeps quiet beside one that replays."""
        return self._policy is not None or not self.db.locks.is_held(REPLAYING)

    def _skip(self, tx: Transaction, skip: Decision) -> Decision:
        if self._speaks_for_store():
            self._beat(tx)
            record_skip(tx, skip)
        return skip

    def _beat(self, tx: Transaction) -> None:
        state = tx.state
        state.scheduler, state.last_tick, state.poll_interval = self._started, tx.now, self.poll_interval_s
        if self._log and state.followed != str(self._log) and os.path.exists(self._log):  # noqa: PTH110  # never raises
            state.followed = str(self._log)

    def _record_stop(self, who: str) -> None:
        with self.db.write() as tx:
            journal.write(tx, "stopped", who)
            if tx.state.scheduler == self._started:
                tx.state.scheduler = None
        self.db.locks.remove(process_lock(self._started))
