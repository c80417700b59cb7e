"""The strategies. A new one is one more entry in `STRATEGIES`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..times import HOUR
from .usage import Usage

_MAX_DOUBLINGS = 20


class Pace(Protocol):
    """The settings that a strategy may read."""

    @property
    def replay_gap_h(self) -> float: ...

    @property
    def replay_retest_h(self) -> float: ...


@dataclass(frozen=True)
class Strategy:
    due: Callable[[Pace, Usage], float | None]
    """The moment from which a record may be drawn again, or None if it need not wait."""
    tests: bool = False
    """Whether a correction is tested, and replayed only if the model fails."""


def doubling(start: float, first_gap_h: float, times: int) -> float:
    """The end of a gap that doubles each time."""
    return start + first_gap_h * HOUR * 2.0 ** min(times - 1, _MAX_DOUBLINGS)


def _at_once(pace: Pace, usage: Usage) -> None:
    return None


def _after_a_widening_gap(pace: Pace, usage: Usage) -> float | None:
    return None if usage.replayed_at is None else doubling(usage.replayed_at, pace.replay_gap_h, usage.replays)


def _after_the_retest_wait(pace: Pace, usage: Usage) -> float | None:
    last = usage.replayed_at if usage.tested_at is None else usage.tested_at
    return last + pace.replay_retest_h * HOUR if last is not None and pace.replay_retest_h else None


DEFAULT_STRATEGY = "forgotten"
STRATEGIES = {
    "forgotten": Strategy(_after_the_retest_wait, tests=True),
    "recency": Strategy(_at_once),
    "spaced": Strategy(_after_a_widening_gap),
}
