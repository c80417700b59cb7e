"""Each status as a condition on the table of records. Queries and the `feedback` view share these."""

from typing import Any

from sqlalchemy import ColumnElement, and_, or_, select

from ..rules.kinds import CATEGORIES
from ..rules.statuses import CAN_EXPIRE, RecordStatus, Standing
from .query import Condition, hinted, is_one_of, parameter
from .schema import records
from .transaction import Transaction


def conditions(now: ColumnElement[Any], cutoff: ColumnElement[Any]) -> dict[RecordStatus, Condition]:
    """A record from before `cutoff` has expired."""
    standing, due, fresh = records.c.standing, records.c.due, records.c.time >= cutoff
    timed = {
        RecordStatus.EXPIRED: and_(is_one_of(standing, *CAN_EXPIRE), records.c.time < cutoff),
        RecordStatus.LEARNED: and_(is_one_of(standing, Standing.LEARNED), fresh),
        RecordStatus.WAITING: and_(is_one_of(standing, Standing.OPEN), fresh, due > now),
        RecordStatus.ELIGIBLE: and_(is_one_of(standing, Standing.OPEN), fresh, or_(due.is_(None), due <= now)),
    }
    return {status: timed[status] if status in timed else is_one_of(standing, status) for status in RecordStatus}


HAS_STATUS = conditions(parameter("now"), parameter("cutoff"))
"""They take the parameters of `moment`."""
# Always true. Naming every value lets SQLite use the (standing, category, time) index for a range of times.
EVERY_CATEGORY = is_one_of(records.c.category, *CATEGORIES)
EVERY_STANDING = is_one_of(records.c.standing, *Standing)
WAITING = hinted(select(records.c.id).where(HAS_STATUS[RecordStatus.WAITING]), records, "fs_records_due")


def moment(tx: Transaction, now: float) -> dict[str, float]:
    return {"now": now, "cutoff": now - tx.state.max_age_s}
