"""The words for steps: the calls to a trainer that are written down before they are made."""

from enum import StrEnum


class StepKind(StrEnum):
    REPLAY = "replay"
    TEST = "test"
    ANCHOR = "anchor"

    @property
    def trains(self) -> bool:
        return self is not StepKind.TEST

    @property
    def outcome(self) -> str:
        """Its name as a decision, and in the audit."""
        return f"{self}ed"

    @property
    def noun(self) -> str:
        return "anchor step" if self is StepKind.ANCHOR else self.value

    @property
    def states(self) -> list["StepState"]:
        others = _TEST_ONLY if self.trains else _TRAINING_ONLY
        return [state for state in StepState if state not in others]


class StepState(StrEnum):
    RESERVED = "reserved"
    ENQUEUED = "enqueued"
    TRAINED = "trained"
    REMEMBERED = "remembered"
    FORGOTTEN = "forgotten"
    FAILED = "failed"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why a step failed, where that changes what happens next."""

    TOO_LONG = "too_long"  # the record is not tried again
    RUINED = "ruined"  # the loss was not finite, so replay pauses at once


BROKEN = (StepState.FAILED, StepState.UNKNOWN)
_TRAINING_ONLY = (StepState.ENQUEUED, StepState.TRAINED)
_TEST_ONLY = (StepState.REMEMBERED, StepState.FORGOTTEN)


class Skip(StrEnum):
    """Why a tick took no step."""

    DISABLED = "disabled"
    HELD = "held"
    CATCHING_UP = "catching_up"
    UNREACHABLE = "unreachable"
    CONFLICT = "conflict"
    IN_FLIGHT = "in_flight"
    BACKING_OFF = "backing_off"
    TOO_FEW = "too_few"
    NOTHING_ELIGIBLE = "nothing_eligible"
    BUSY = "busy"
    ERROR = "error"
