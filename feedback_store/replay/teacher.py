"""Decides, for one tick, which step to take or why to take none."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from random import Random, SystemRandom

from ..db import holds, journal
from ..db.engine import Database
from ..db.transaction import Transaction
from ..errors import TrainerError
from ..formats import counted
from ..guard import harm, rounds, spells
from ..guard.spells import Upcoming
from ..ingest.follower import Poll
from ..pool import counts, rechecks, standing, steps, tree
from ..pool.steps import OUTCOME_WAIT_S, Step
from ..rules.policy import Policy
from ..rules.steps import AFTER_OUR_STEP, Skip, StepKind
from ..trainers.protocol import Trainer
from . import choosing, guarding, restarts
from .calling import can_score_all
from .choosing import Order
from .decisions import Decision, describe_steps
from .requests import NotYetError
from .sender import Sender, slot_lasts
from .watch import TrainerWatch


@dataclass(frozen=True)
class Replaying:
    """What a process needs to replay. Without it, ticks only mirror."""

    policy: Policy
    trainer: Trainer
    idle_threshold_s: float
    random: Random | None = None
    trainer_is_new: bool = True
    """False for the very object that was used last, which still has the weights that it had."""


class Teacher:
    def __init__(self, db: Database, replaying: Replaying, read_log: Callable[[], Poll]) -> None:
        self._db = db
        self._read_log = read_log
        self._random = replaying.random or SystemRandom()
        self._trainer_is_new = replaying.trainer_is_new
        self.policy, self.trainer = replaying.policy, replaying.trainer
        self.watch = TrainerWatch(replaying.trainer, db.clock, replaying.idle_threshold_s)
        self.sender = Sender(db, replaying.trainer, self.watch, self._random, read_log)
        self._poll = Poll(0, None)
        self._growth = 0
        self._last_news: tuple[int | None, int] | None = None
        self._flying_since: float | None = None
        self._first_step = 0
        self.ended_late: str | None = None
        """What became of a step that an earlier tick left in flight. Whoever reports it clears it."""

    def begin(self, tx: Transaction) -> None:
        steps.give_up_if_lost(tx)
        standing.adopt(tx, self.policy)
        self._first_step = tx.state.steps + 1

    def observe(self) -> None:
        """The half of a tick that needs no transaction."""
        # The trainer is asked first because its answer can be slow, and the log must be fresh when we draw.
        self.watch.look()
        self._poll = self._read_log()
        self.sender.catch_up()

    def decide(self, tx: Transaction) -> Order | Decision:
        standing.advance(tx)
        if skip := self._obstacle(tx):
            return skip
        replay = choosing.unanchored_replay(tx)
        if replay is None:
            return self._draw_or_recheck(tx)
        busy = None if self._in_same_slot(tx, replay) else self._busy(tx)
        return busy or choosing.anchor(tx, replay, self._random)

    def finish(self, tx: Transaction) -> Order | bool:
        """Starts nothing new. Returns the anchor step that is owed, or else whether to look again."""
        if self._obstacle(tx):
            return steps.in_flight(tx) is not None
        replay = choosing.unanchored_replay(tx)
        if replay is None or self.watch.refusals:
            return False
        return self.watch.activity.busy or choosing.anchor(tx, replay, self._random)

    def get_ready(self) -> None:
        """For a step that an operator asks for. It has to come after every step of ours, and on fresh news."""
        self.observe()
        with self._db.write() as tx:
            self._take_in_news(tx)
            flying = self._still_flying(tx)
        if self.watch.unreachable:
            raise TrainerError(self.watch.unreachable)
        if flying or (self._poll.behind and not self._poll.missing):
            raise NotYetError

    def _obstacle(self, tx: Transaction) -> Decision | None:
        watch = self.watch
        self._take_in_news(tx)
        flying = self._still_flying(tx)
        if held := holds.in_force(tx, self._db.locks):
            return _held(tx, held)
        if self._poll.behind:
            return Decision(Skip.CATCHING_UP, self._poll.behind)
        if watch.unreachable:
            return Decision(Skip.UNREACHABLE, watch.unreachable)
        if watch.activity.conflict:
            return Decision(Skip.CONFLICT, "the daemon's own idle replay is on: restart it with idle_replay off")
        if flying:
            watch.saw_work()
            return Decision(Skip.IN_FLIGHT, f"{flying} has no outcome yet", flying.time + OUTCOME_WAIT_S)
        if (left := watch.backoff_left()) > 0:
            return Decision(Skip.BACKING_OFF, f"the trainer refused {counted(watch.refusals, 'time')}", tx.now + left)
        return None

    def _draw_or_recheck(self, tx: Transaction) -> Order | Decision:
        top = tree.top(tx)
        eligible = tree.size(top)
        if counts.are_too_few(tx, eligible):
            too_few = f"there are fewer than {counted(tx.policy.replay_min_records, 'replayable record')}"
            return self._guard(tx, Upcoming.REST) or Decision(Skip.TOO_FEW, too_few)
        if not eligible and tx.state.settling and tx.policy.anchors:
            return self._busy(tx) or self._guard(tx, Upcoming.TRAINING) or choosing.anchor(tx, None, self._random)
        its_turn = not eligible or tx.state.draws_since_recheck >= rechecks.DRAWS_PER_RECHECK
        at_once = (
            rechecks.RECHECKS_PER_BATCH if not eligible and can_score_all(self.trainer, self.watch.activity) else 1
        )
        queue = rechecks.queue(tx, at_once) if its_turn else []
        if due_now := [one.key for one in takewhile(lambda one: one.due <= tx.now, queue)]:
            return self._guard(tx, Upcoming.RECHECK) or self._busy(tx) or choosing.recheck(tx, due_now)
        if eligible:
            return self._busy(tx) or self._guard(tx, Upcoming.TRAINING) or choosing.draw(tx, top, self._random)
        dues = [due for due in (counts.next_due(tx), queue[0].due if queue else None) if due]
        rest = Decision(Skip.NOTHING_ELIGIBLE, "no record is eligible", min(dues, default=None))
        return self._guard(tx, Upcoming.REST) or rest

    def _guard(self, tx: Transaction, upcoming: Upcoming) -> Order | Decision | None:
        """What has to come before `upcoming`, or in its place."""
        if not tx.policy.guards:
            return None
        last = rounds.latest(tx)
        found = harm.found(tx, last, at_rest=False)
        owed = None if found else spells.step_owed(tx, upcoming, last)
        if upcoming is Upcoming.REST and not (found or owed):
            found = harm.found(tx, last, at_rest=True)
        if found and last:
            return self._busy(tx) or guarding.stop(tx, last, found) or _held(tx, tx.state.paused or 0)
        if owed:
            return self._busy(tx) or (guarding.check(tx, last) if owed is StepKind.CHECK else guarding.save(tx))
        return None

    def _busy(self, tx: Transaction) -> Decision | None:
        if (left := self.watch.busy_for()) is None:
            return None
        detail = AFTER_OUR_STEP if self._worked_last(tx) else "the trainer has not been idle for long enough"
        return Decision(Skip.BUSY, detail, tx.now + left)

    def _worked_last(self, tx: Transaction) -> bool:
        """The traces of a step reach us up to two ticks after it."""
        last = steps.last_taken(tx)
        if last is None or last.ended is None or last.number < self._first_step or not slot_lasts(tx, last):
            return False
        return tx.now - self.watch.quiet_for() <= last.ended + 2 * (tx.state.poll_interval or 0) + 1

    def _in_same_slot(self, tx: Transaction, replay: Step) -> bool:
        return replay.number >= self._first_step and slot_lasts(tx, replay) and not self.watch.activity.busy

    def _take_in_news(self, tx: Transaction) -> None:
        watch, news = self.watch, (tx.state.last_visit, tx.state.model_changed)
        if self._poll.growth != self._growth and news != self._last_news:  # or else only our tests wrote to the log
            watch.saw_work()
        if watch.unreachable or not self._poll.behind:  # the rest of the log may tell of a restart
            restarts.notice(tx, watch)
        if self._trainer_is_new and not (watch.unreachable or watch.activity.busy):
            self._trainer_is_new = False
            if watch.activity.steps is None:
                restarts.note_new_start(tx)
        self._growth, self._last_news = self._poll.growth, (tx.state.last_visit, tx.state.model_changed)

    def _still_flying(self, tx: Transaction) -> Step | None:
        now = self._db.clock.monotonic()
        since = now if self._flying_since is None else self._flying_since
        flying = steps.give_up_if_lost(tx, overdue=now - since >= OUTCOME_WAIT_S)
        self._flying_since = since if flying else None
        if not flying and (number := self.sender.left_in_flight):
            self.sender.left_in_flight = None
            self.watch.count_refusal(step := steps.numbered(tx, number))
            self.ended_late = describe_steps([step])
        return flying


def _held(tx: Transaction, seq: int) -> Decision:
    return Decision(Skip.HELD, journal.describe_hold(journal.event(tx, seq)))
