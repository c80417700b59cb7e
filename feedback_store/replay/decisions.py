"""What a tick decided."""

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

from ..rules.steps import StepKind

if TYPE_CHECKING:
    from ..pool.steps import Step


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
    ended_late: str | None = None
    """What became of a step that an earlier tick had left in flight, if this one has found out."""


def describe_steps(steps: list["Step"]) -> str:
    """For those of one idle slot."""
    about = groupby(steps, lambda step: step.record_name)
    return "; ".join((f"{record} " if record else "") + "; ".join(map(_describe, own)) for record, own in about)


def _describe(step: "Step") -> str:
    what = {
        StepKind.REPLAY: step.objective,
        StepKind.SAVE: f"restore point {step.number}",
        StepKind.RESTORE: f"back to restore point {step.follows}",
    }
    loss = "" if step.loss is None else f", loss {step.loss:.4g}"
    return f"{what.get(step.kind, step.kind.noun)} {step.state}{loss}" + (f": {step.error}" if step.error else "")
