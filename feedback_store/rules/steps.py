"""The words for steps: the calls to a trainer that are written down before they are made."""

from enum import StrEnum


class StepKind(StrEnum):
    REPLAY = "replay"
    TEST = "test"
    ANCHOR = "anchor"
    CHECK = "check"  # a round of them
    SAVE = "save"
    RESTORE = "restore"

    @property
    def trains(self) -> bool:
        """Whether it changes the model."""
        return self in (StepKind.REPLAY, StepKind.ANCHOR, StepKind.RESTORE)

    @property
    def outcome(self) -> str:
        """Its name as a decision, and in the audit."""
        return f"{self.removesuffix('e')}ed"

    @property
    def noun(self) -> str:
        return _NOUNS.get(self, self.value)

    @property
    def states(self) -> list["StepState"]:
        successes = _SUCCESSES.get(self, (StepState.DONE,))
        return [StepState.RESERVED, *successes, StepState.FAILED, StepState.REFUSED, StepState.UNKNOWN]


class StepState(StrEnum):
    RESERVED = "reserved"
    ENQUEUED = "enqueued"
    TRAINED = "trained"
    REMEMBERED = "remembered"
    FORGOTTEN = "forgotten"
    DONE = "done"
    FAILED = "failed"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Cause(StrEnum):
    """Why a step failed, where that changes what happens next."""

    TOO_LONG = "too_long"  # the record is not tried again
    RUINED = "ruined"  # the loss was not finite, so replay pauses at once


BROKEN = (StepState.FAILED, StepState.UNKNOWN)
_NOUNS = {StepKind.ANCHOR: "anchor step", StepKind.CHECK: "check run"}
_SUCCESSES = {
    StepKind.REPLAY: (StepState.ENQUEUED, StepState.TRAINED),
    StepKind.ANCHOR: (StepState.ENQUEUED, StepState.TRAINED),
    StepKind.TEST: (StepState.REMEMBERED, StepState.FORGOTTEN),
}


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


AFTER_OUR_STEP = "the quiet period after our own step has not passed"
"""The detail of a `busy` skip that is only the pace of replay, and nobody else's use of the trainer."""
