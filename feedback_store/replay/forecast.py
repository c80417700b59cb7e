"""What a policy would do, with nothing stored."""

from dataclasses import dataclass

from ..db.engine import Database
from ..db.rows import FeedbackRow
from ..db.selection import Filter, Selection
from ..history.listing import feedback_rows
from ..pool import counts, standing, tree
from ..rules.policy import Policy
from ..rules.statuses import RecordStatus

_PICKS = 10


@dataclass(frozen=True)
class Pick:
    chance: float
    feedback: FeedbackRow


@dataclass(frozen=True)
class Forecast:
    by_status: dict[str, int]
    too_few: bool
    """Whether the minimum would keep every record from being drawn."""
    likeliest: list[Pick]


def forecast(db: Database, policy: Policy) -> Forecast:
    with db.rehearsal() as tx:
        standing.adopt(tx, policy)
        standing.advance(tx)
        by_status = counts.by_status(tx)
        too_few = counts.are_too_few(tx, by_status[RecordStatus.ELIGIBLE])
        newest = [] if too_few else Selection(tx, Filter(status=RecordStatus.ELIGIBLE)).newest(tx, _PICKS)
        return Forecast(
            by_status, too_few, [Pick(tree.chance(tx, row["time"]), row) for row in feedback_rows(tx, newest)]
        )
