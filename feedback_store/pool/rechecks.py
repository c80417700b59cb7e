"""The queue of learned records, the one tested longest ago first."""

from typing import NamedTuple

from sqlalchemy import select

from ..db.query import Query, hinted, parameter
from ..db.schema import items, records
from ..db.transaction import Transaction
from . import usage

DRAWS_PER_RECHECK = 4
"""While the pool is not empty."""
RECHECKS_PER_BATCH = 12
"""Once it is, for a trainer that can score many at once."""

_head = (
    select(records.c.id, *usage.ITEM_COLUMNS)
    .join(items, items.c.item == records.c.item)
    .where(records.c.passed < parameter("changed"))
    .order_by(records.c.passed)
    .limit(parameter("most"))
)
_HEAD = Query(hinted(_head, records, "fs_records_passed"), lambda row: (row[0], usage.item_from(row[1:])))


class Recheck(NamedTuple):
    key: int
    due: float


def queue(tx: Transaction, most: int) -> list[Recheck]:
    """Its head. It is empty if the model cannot have changed since any learned record was tested."""
    found = tx.all(_HEAD, changed=tx.state.model_changed, most=most) if tx.policy.tests else []
    return [Recheck(key, tx.policy.strategy.due(tx.policy, item.usage) or tx.now) for key, item in found]
