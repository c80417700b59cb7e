"""Keeps each trainer's totals of changes, for those whose model can be checked or restored."""

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert

from ..rules.changes import Changes
from .query import parameter, rows
from .schema import changes
from .transaction import Transaction

_READ = rows(
    Changes, select(*(changes.c[name] for name in Changes._fields)).where(changes.c.trainer == parameter("trainer"))
)
_new = insert(changes)
_ADD = _new.on_conflict_do_update(set_={name: changes.c[name] + _new.excluded[name] for name in Changes._fields})


def so_far(tx: Transaction) -> Changes:
    """Of the trainer that the policy names."""
    return tx.first(_READ, trainer=tx.policy.counted_as) or Changes()


def add(tx: Transaction, more: Changes) -> None:
    if tx.policy.trainer_can_answer or tx.policy.trainer_can_restore:
        tx.run(_ADD, trainer=tx.policy.counted_as, **more._asdict())
