"""Marks: an exclude, an include or a reset of some items."""

from sqlalchemy import or_, select

from ..db import journal
from ..db.journal import Action
from ..db.query import among, pairs
from ..db.schema import items, marks, records
from ..db.transaction import Transaction
from . import standing, usage

_routable = (
    select(records.c.id, records.c.item)
    .outerjoin(items, items.c.item == records.c.item)
    .where(among(records.c.id, "keys"), records.c.problem.is_(None))
    .order_by(records.c.id)
)
_WOULD_CHANGE = {
    Action.EXCLUDE: pairs(_routable.where(items.c.exclusion.is_(None))),
    Action.INCLUDE: pairs(_routable.where(items.c.exclusion.is_not(None))),
    Action.RESET: pairs(_routable.where(or_(items.c.replays > 0, items.c.tested_at.is_not(None)))),
}


def affected(tx: Transaction, action: Action, keys: list[int]) -> dict[int, int]:
    """Those of the records that the action would change, each with its item."""
    return dict(tx.all(_WOULD_CHANGE[action], keys=keys))


def apply(tx: Transaction, action: Action, chosen: dict[int, int], reason: str | None, actor: str | None) -> None:
    if not chosen:
        return
    seq = journal.write(tx, action, journal.name_records(list(chosen)), reason, actor)
    trainer = tx.policy.counted_as if action is Action.RESET else None
    by_item = {item: key for key, item in chosen.items()}
    columns = ("item", "seq", "record", "trainer")
    tx.insert_rows(marks, columns, [(item, seq, key, trainer) for item, key in by_item.items()])
    usage.recount(tx, by_item)
    standing.restate_items(tx, by_item.values())
