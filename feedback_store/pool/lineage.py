"""Which of a trainer's steps its present weights come from. A restore undoes some, and lost weights all."""

import math
from dataclasses import dataclass

from sqlalchemy import select

from ..db.journal import Action
from ..db.query import hinted, is_one_of, pairs, parameter, values
from ..db.schema import journal as events
from ..db.schema import steps
from ..db.transaction import Transaction
from ..rules.steps import StepKind, StepState

_s, _point, _trainer = steps.c, steps.alias("point"), parameter("trainer")
_restores = (
    select(_s.settled, select(_point.c.seq).where(_point.c.number == _s.follows).scalar_subquery())
    .where(is_one_of(_s.kind, StepKind.RESTORE), is_one_of(_s.state, StepState.DONE), _s.trainer == _trainer)
    .order_by(_s.settled.desc())
)
_RESTORES = pairs(hinted(_restores, steps, "fs_draws_state"))
_LOST_BEFORE = values(
    int,
    select(events.c.seq)
    .where(is_one_of(events.c.action, Action.WEIGHTS_LOST), events.c.detail == _trainer)
    .where(events.c.seq < parameter("before"))
    .order_by(events.c.seq.desc())
    .limit(1),
)


@dataclass(frozen=True)
class Lineage:
    stretches: list[tuple[int, float]]
    """Of `seq`, the latest first. Each leaves out its start."""

    def __contains__(self, seq: int) -> bool:
        return any(start < seq <= end for start, end in self.stretches)

    @property
    def start(self) -> int:
        return self.stretches[-1][0]


def current(tx: Transaction) -> Lineage:
    trainer, stretches, end = tx.policy.counted_as, [], math.inf
    lost = tx.first(_LOST_BEFORE, trainer=trainer, before=end) or 0
    for restored, point in tx.all(_RESTORES, trainer=trainer):
        if lost < restored < end:
            stretches.append((restored, end))
            end, lost = point, tx.first(_LOST_BEFORE, trainer=trainer, before=point) or 0
    return Lineage([*stretches, (lost, end)])
