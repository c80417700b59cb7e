"""Watches the trainer: whether it is up, has restarted, and has been idle long enough."""

from ..db import journal
from ..db.transaction import Transaction
from ..errors import describe
from ..times import Clock
from ..trainers.protocol import Activity, Trainer

_FIRST_BACKOFF_S = 1
_MAX_BACKOFF_S = 600


class TrainerWatch:
    """All spans are on the monotonic clock, so a wall clock that steps neither stalls replay nor hurries it."""

    def __init__(self, trainer: Trainer, clock: Clock, threshold_s: float) -> None:
        self._trainer = trainer
        self._clock = clock
        self._threshold_s = threshold_s
        self.activity = Activity()
        self.unreachable: str | None = None
        self.refusals = 0
        self._steps: int | None = None
        self._last_work = self._refused_at = clock.monotonic()
        self._working = False

    def look(self) -> None:
        try:
            self.activity, self.unreachable = self._trainer.activity(), None
            steps, working = self.activity.steps, self.activity.busy
        except Exception as error:
            self.activity, self.unreachable = Activity(), describe(error)
            steps, working = None, True
        self._working = False
        if working or (steps is not None and self._steps not in (None, steps)):
            self.saw_work()
        self._steps = self._steps if steps is None else steps

    def saw_work(self) -> None:
        self._last_work, self._working = self._clock.monotonic(), True

    def answered(self, state: str) -> None:
        self.saw_work()
        self.refusals = self.refusals + 1 if state == "refused" else 0
        self._refused_at = self._clock.monotonic()

    def busy_for(self) -> float | None:
        """Seconds until the trainer counts as idle, or None if it does. Work seen on this tick always counts."""
        left = self._last_work + self._threshold_s - self._clock.monotonic()
        return max(left, 0) if left > 0 or self._working else None

    def backoff_left(self) -> float:
        if not self.refusals:
            return 0
        wait: float = min(_FIRST_BACKOFF_S * 2 ** min(self.refusals - 1, 20), _MAX_BACKOFF_S)
        return self._refused_at + wait - self._clock.monotonic()

    def journal_changes(self, tx: Transaction) -> bool:
        """Returns whether the trainer has restarted. The store remembers, so our own restart hides nothing."""
        state, steps = tx.state, self.activity.steps
        if self.unreachable:
            if not state.trainer_down:
                journal.write(tx, "trainer_down", self.unreachable)
            state.trainer_down = True
            return False
        fell = steps is not None and state.trainer_steps is not None and steps < state.trainer_steps
        restarted = fell or bool(state.trainer_down)
        if restarted:
            journal.write(tx, "trainer_restarted", "its count of steps fell" if fell else "it answers again")
            state.trainer_steps = None
        state.trainer_down = False
        if steps is not None:
            state.trainer_steps = steps
        return restarted
