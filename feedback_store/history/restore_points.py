"""The restore points, each with what going back to it would lose."""

from dataclasses import dataclass

from sqlalchemy import func, select

from ..db import changes
from ..db.query import hinted, is_one_of, parameter, values
from ..db.schema import steps
from ..db.transaction import Transaction
from ..errors import NotFoundError
from ..guard import points, rounds
from ..guard.points import Point
from ..pool import lineage
from ..rules.steps import StepKind, StepState

_s = steps.c
_taken = (
    is_one_of(_s.kind, StepKind.REPLAY),
    ~is_one_of(_s.state, StepState.REFUSED),
    _s.trainer == parameter("trainer"),
)
_within = _s.seq > parameter("start"), _s.seq <= parameter("end")
_REPLAYS = values(
    int, hinted(select(func.count()).where(_s.number > parameter("after"), *_taken, *_within), steps, None)
)


@dataclass(frozen=True)
class RestorePoint:
    id: int
    time: float
    checks_passed: int | None
    checks: int | None
    replays: int
    """Ours since then, which the present weights have and the point's lack."""
    others_steps: int
    """The steps that others have taken since then."""
    restarts: int
    """Of the trainer since then, after which we cannot tell what it had been taught."""


def every(tx: Transaction) -> list[RestorePoint]:
    """Oldest first."""
    return [_described(tx, point) for point in points.every(tx)]


def chosen(tx: Transaction, number: int | None) -> RestorePoint:
    """By default, the latest that the present weights have come from and that is not just the same."""
    if number is not None:
        return _described(tx, points.numbered(tx, number))
    found, now, present = points.every(tx), changes.so_far(tx), lineage.current(tx)
    if not found:
        raise NotFoundError("there is no restore point yet: one is saved before each spell of replays")
    if earlier := [point for point in found if point.seq in present]:
        return _described(tx, max(earlier, key=lambda point: (point.changes != now, point.number)))
    raise NotFoundError(
        "the trainer has lost its weights since the last restore point: name one from `rollback --list`"
    )


def _described(tx: Transaction, point: Point) -> RestorePoint:
    report = None if point.round is None else rounds.numbered(tx, point.round).report
    since = changes.so_far(tx).since(point.changes)
    replays = _replays_since(tx, point) if since.replacements else since.replays
    passed, total = (report.passed, len(report.grades)) if report else (None, None)
    return RestorePoint(point.number, point.time, passed, total, replays, since.others, since.restarts)


def _replays_since(tx: Transaction, point: Point) -> int:
    """Without those that a restore, or the loss of the weights, has already undone."""
    stretches = [(start, end) for start, end in lineage.current(tx).stretches if end > point.seq]
    return sum(
        tx.one(_REPLAYS, after=point.number, trainer=point.trainer, start=start, end=end) for start, end in stretches
    )
