"""Tells whether our steps have harmed the model, and says what the owner needs to know about it."""

from typing import NamedTuple

from sqlalchemy import func, select

from ..db import changes
from ..db.query import hinted, is_one_of, pairs, parameter
from ..db.schema import steps
from ..db.transaction import Transaction
from ..formats import counted
from ..rules.checks import Check
from ..rules.steps import StepKind, StepState
from . import checks, points, rounds
from .points import Point
from .rounds import Round

_TO_NAME = 5
_PROMPT_CHARACTERS = 60
_s = steps.c
_replayed = select(_s.record_name, func.count()).where(
    _s.number > parameter("after"),
    _s.trainer == parameter("trainer"),
    is_one_of(_s.kind, StepKind.REPLAY),
    ~is_one_of(_s.state, StepState.REFUSED),
)
_REPLAYED = pairs(hinted(_replayed.group_by(_s.record_name).order_by(func.count().desc(), _s.record_name), steps, None))


class Harm(NamedTuple):
    cause: str
    point: Point | None
    """The latest from before the harm."""
    can_undo: bool
    """Whether that point can be restored with nobody's training lost but ours."""

    def reason(self, restored: bool = False) -> str:
        """For the pause."""
        if self.point is None:
            advice = "There is no restore point from before that. Next, `exclude` any bad record and `resume`"
        elif restored:
            advice = (
                f"The model is back at restore point {self.point.number}. Next, `exclude` any bad record and `resume`"
            )
        else:
            why = "" if self.can_undo else "The model was not restored, because others have changed it since. "
            advice = f"{why}Next, `exclude` any bad record, `rollback {self.point.number}` and `resume`"
        return f"{self.cause}. {advice}"


def found(tx: Transaction, last: Round | None, at_rest: bool) -> Harm | None:
    """One of the owner's checks may fail for a while in the middle of teaching, so those count only at rest."""
    max_drop = tx.policy.replay_max_drop
    if last is None or last.paused or not (last.report.loss or last.report.broken_for_owner):
        return None
    known = {check.id: check for check in checks.every(tx)}
    report = last.report.of(known)
    if report.has_lost_more_than(max_drop):
        before = rounds.numbered(tx, report.base).report.grades
        lost = [name for name, grade in report.grades.items() if not grade.passes and before.get(name, grade).passes]
        what, since = f"our steps lost {report.loss} of the {report.base_passed} checks that passed", report.base
    elif at_rest and (broken := report.broken_for_owner):
        lost, what, since = list(broken), f"our steps made {len(broken)} of your checks fail", min(broken.values())
    else:
        return None
    point = points.latest_sound(points.every(tx))
    can_undo = point is not None and changes.so_far(tx).since(point.changes).only_ours
    names = _some([_name(known[name]) for name in lost])
    return Harm(f"{what}: {names}. {_replays_after(tx, since)}", point, can_undo and tx.policy.trainer_can_restore)


def _replays_after(tx: Transaction, number: int) -> str:
    replayed = tx.all(_REPLAYED, after=number, trainer=tx.policy.counted_as)
    names = _some([f"{record} ({times})" for record, times in replayed])
    return f"In between came {counted(sum(times for _, times in replayed), 'replay')}, of {names}"


def _name(check: Check) -> str:
    prompt = " ".join(check.prompt.split())
    return f'{check.id} "{prompt[:_PROMPT_CHARACTERS]}{"…" * (len(prompt) > _PROMPT_CHARACTERS)}"'


def _some(names: list[str]) -> str:
    return ", ".join(names[:_TO_NAME]) + (f" and {len(names) - _TO_NAME:,} more" if len(names) > _TO_NAME else "")
