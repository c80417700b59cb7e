"""A record's status. Its standing is the part of that which does not depend on the clock."""

from enum import StrEnum
from typing import NamedTuple

from .kinds import Stance
from .policy import Policy
from .reasons import Reason
from .strategies import doubling
from .usage import Usage

BLIND_CAP = 3
TESTED_CAP = 60
SLOW_TO_STICK = 12
"""The replays after which a correction that still fails is worth a look."""
_WAIT_AFTER_BROKEN_TEST_H = 1


class RecordStatus(StrEnum):
    """A record has the first of these that applies."""

    UNREPLAYABLE = "unreplayable"
    SUPERSEDED = "superseded"
    EXCLUDED = "excluded"
    CAPPED = "capped"
    EXPIRED = "expired"
    LEARNED = "learned"
    WAITING = "waiting"
    ELIGIBLE = "eligible"


class Standing(StrEnum):
    """What is stored. The clock makes a `learned` record expired, and an `open` one expired, waiting or eligible."""

    UNREPLAYABLE = "unreplayable"
    SUPERSEDED = "superseded"
    EXCLUDED = "excluded"
    CAPPED = "capped"
    LEARNED = "learned"
    OPEN = "open"


CAN_EXPIRE = (Standing.LEARNED, Standing.OPEN)


class Position(NamedTuple):
    """All that is stored about how a record stands."""

    standing: Standing
    reason: Reason | None = None
    """None where the clock decides it."""
    due: float | None = None
    capped_at: float | None = None
    """When a capped record was last tried."""
    passed: int | None = None
    """The seq of a learned record's last test, which is its place in the queue of rechecks."""


OPEN = Position(Standing.OPEN)
_SUPERSEDED = Position(Standing.SUPERSEDED, Reason.SUPERSEDED)
_EXCLUDED = Position(Standing.EXCLUDED, Reason.EXCLUDED)


def is_testable(policy: Policy, stance: Stance | None, turns: int) -> bool:
    """A test asks the bare prompt, so a correction with earlier turns is replayed blind."""
    return stance is Stance.CORRECTION and not turns and policy.tests


def tested_cap(policy: Policy) -> int:
    return policy.replay_max_per_record or TESTED_CAP


def position_of(
    policy: Policy,
    problem: Reason | None,
    stance: Stance | None,
    turns: int,
    superseded: bool,
    excluded: bool,
    usage: Usage,
) -> Position:
    if problem:
        return Position(Standing.UNREPLAYABLE, problem)
    if superseded:
        return _SUPERSEDED
    if excluded:
        return _EXCLUDED
    # After those two, because exports go by them and do not care what the trainer takes.
    if turns and not policy.takes_history:
        return Position(Standing.UNREPLAYABLE, Reason.NEEDS_HISTORY)
    if stance is Stance.COMMENT and policy.tests:
        return Position(Standing.UNREPLAYABLE, Reason.ONLY_A_COMMENT)
    if usage.replayed_at is None and usage.tested_at is None:
        return OPEN
    if usage.too_long:
        return Position(Standing.CAPPED, Reason.TOO_LONG, capped_at=usage.tested_at or usage.replayed_at)
    if is_testable(policy, stance, turns):
        return _tested_position(policy, usage)
    if usage.replays >= (policy.replay_max_per_record or BLIND_CAP):
        return Position(Standing.CAPPED, Reason.USED_UP, capped_at=usage.replayed_at)
    return Position(Standing.OPEN, due=policy.strategy.due(policy, usage))


def _tested_position(policy: Policy, usage: Usage) -> Position:
    if usage.failed and usage.replays >= tested_cap(policy):
        return Position(Standing.CAPPED, Reason.STILL_FAILS, capped_at=usage.replayed_at)
    if usage.passed:
        return Position(Standing.LEARNED, passed=usage.passed)
    due = policy.strategy.due(policy, usage)
    if usage.broken_tests and usage.tested_at is not None:  # or it would be drawn again at once, for ever
        due = max(due or 0, doubling(usage.tested_at, _WAIT_AFTER_BROKEN_TEST_H, usage.broken_tests))
    return Position(Standing.OPEN, due=due)
