"""What a trainer has done with an item since its count last started."""

from typing import NamedTuple

from .steps import BROKEN, Cause, StepKind, StepState


class Usage(NamedTuple):
    replays: int = 0
    replayed_at: float | None = None
    # The rest is about the tests since the last replay.
    tested_at: float | None = None
    passed: int | None = None
    """The seq of the last test, if the model passed it."""
    failed: bool = False
    """Whether the last test found another answer."""
    broken_tests: int = 0
    """In a row, those that gave no result."""
    too_long: bool = False

    def after(self, kind: StepKind, state: StepState, cause: Cause | None, seq: int, time: float) -> "Usage":
        """A replay counts from when it is reserved, and a test from when it is answered. A refusal never does."""
        too_long = self.too_long or cause is Cause.TOO_LONG
        if state is StepState.REFUSED or (kind is StepKind.TEST and state is StepState.RESERVED):
            return self
        if kind is StepKind.REPLAY:
            return Usage(self.replays + 1, time, too_long=too_long)
        return self._replace(
            tested_at=time,
            passed=seq if state is StepState.REMEMBERED else None,
            failed=state is StepState.FORGOTTEN,
            broken_tests=self.broken_tests + 1 if state in BROKEN else 0,
            too_long=too_long,
        )


UNUSED = Usage()
