"""A strategy only decides until when a record waits."""

from dataclasses import dataclass

from ..config import Policy
from ..times import HOUR

_MAX_DOUBLINGS = 20


@dataclass
class Usage:
    """What a trainer has done with an item since its last reset. Refusals do not count."""

    replays: int = 0
    replayed_at: float | None = None
    passes: int = 0  # tests since the last replay that found no need for one
    passed_at: float | None = None


def due(policy: Policy, usage: Usage) -> float | None:
    """The moment from which the record may be drawn again, or None if it need not wait."""
    if policy.replay_strategy == "spaced":
        return _after(usage.replayed_at, policy.replay_gap_h, usage.replays - 1)
    if policy.replay_strategy == "forgotten":
        return _after(usage.passed_at if usage.passes else usage.replayed_at, policy.replay_retest_h, usage.passes)
    return None


def _after(start: float | None, gap_h: float, doublings: int) -> float | None:
    return None if start is None else start + gap_h * HOUR * 2.0 ** min(doublings, _MAX_DOUBLINGS)
