"""Watches the trainer: whether it is up, and has been idle long enough."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from ..errors import TrainerStuckError, describe
from ..pool.steps import Step
from ..rules.steps import StepKind, StepState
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
        self.down = False  # unreachable because its process is gone, and not because that is stuck
        self._refusals: Counter[StepKind] = Counter()
        self._steps: int | None = None
        self._last_work = self._refused_at = clock.monotonic()
        self._working = False

    @property
    def refusals(self) -> int:
        """In a row, of one kind of step: a trainer that is short of memory may well take the test before each."""
        return max(self._refusals.values(), default=0)

    def look(self) -> None:
        try:
            self.activity, self.unreachable, self.down = self._trainer.activity(), None, False
            steps, working = self.activity.steps, self.activity.busy
        except Exception as error:
            self.activity, self.unreachable = Activity(), describe(error)
            self.down = not isinstance(error, TrainerStuckError)
            steps, working = None, True
        self._working = False
        if working or (steps is not None and self._steps not in (None, steps)):
            self.saw_work()
        self._steps = self._steps if steps is None else steps

    def overlook_own_step(self) -> int | None:
        """A trainer may count the call that we have just made as a step. If it did, returns its count of steps now."""
        if self._steps is None:
            return None
        with suppress(Exception):  # the next look reports it
            if self._trainer.activity().steps == self._steps + 1:
                self._steps += 1
                return self._steps
        return None

    def look_after_checks(self) -> None:
        """Others may have trained meanwhile. That the trainer has been busy, though, was our doing."""
        with suppress(Exception):  # the next look reports it
            self.activity = replace(self._trainer.activity(), busy=False)

    def saw_work(self) -> None:
        self._last_work, self._working = self._clock.monotonic(), True

    def count_refusal(self, step: Step) -> None:
        if step.state is StepState.REFUSED:
            self._refusals[step.kind] += 1
            self._refused_at = self._clock.monotonic()
        elif step.ended is not None:  # one in flight may yet be refused
            self._refusals[step.kind] = 0

    def quiet_for(self) -> float:
        return self._clock.monotonic() - self._last_work

    def busy_for(self) -> float | None:
        """Seconds until the trainer counts as idle, or None if it does. Work seen on this tick always counts."""
        left = self._threshold_s - self.quiet_for()
        return max(left, 0) if left > 0 or self._working else None

    def backoff_left(self) -> float:
        if not self.refusals:
            return 0
        wait: float = min(_FIRST_BACKOFF_S * 2 ** min(self.refusals - 1, 20), _MAX_BACKOFF_S)
        return self._refused_at + wait - self._clock.monotonic()
