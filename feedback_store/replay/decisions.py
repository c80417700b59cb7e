"""What a tick decided."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    outcome: str
    """`replayed`, `tested`, `anchored`, `checked`, `saved`, `restored`, `error` or the name of a skip."""
    detail: str
    expected: float | None = None
    """For a skip, when it should end, if that is known."""
    replay_id: str | None = None
    state: str | None = None
    """Of the step, as the tick left it."""
