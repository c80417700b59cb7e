"""Keeps each item's usage and exclusion, which follow from its steps and marks."""

from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import case, delete, insert, null, or_, select, union, union_all

from ..db import schema
from ..db.journal import Action
from ..db.query import Query, among, hinted, is_one_of, parameter, rows, values
from ..db.schema import items, marks, steps
from ..db.transaction import Transaction
from ..pieces import pieces
from ..rules.steps import Cause, StepKind, StepState
from ..rules.usage import UNUSED, Usage
from . import lineage

_ITEMS_PER_READ = 5000


class Item(NamedTuple):
    exclusion: int | None = None
    usage: Usage = UNUSED


class _Fact(NamedTuple):
    item: int
    place: int  # in the order in which facts take effect
    seq: int
    time: float
    kind: StepKind | None  # these three for a step
    state: StepState
    cause: Cause | None
    action: str | None  # and this for a mark


UNTOUCHED = Item()
ITEM_COLUMNS = [items.c[name] for name in ("exclusion", *Usage._fields)]
_s, _trainer = steps.c, parameter("trainer")
_place = case((is_one_of(_s.kind, StepKind.TEST), _s.answered), else_=_s.seq).label("place")
_of_steps = select(_s.item, _place, _s.seq, _s.time, _s.kind, _s.state, _s.cause, null()).where(
    among(_s.item, "items"), _s.trainer == _trainer, _place > parameter("since")
)
_of_marks = (
    select(marks.c.item, marks.c.seq, marks.c.seq, null(), null(), null(), null(), schema.journal.c.action)
    .join(schema.journal, schema.journal.c.seq == marks.c.seq)
    .where(among(marks.c.item, "items"), or_(marks.c.trainer.is_(None), marks.c.trainer == _trainer))
)
_FACTS = rows(_Fact, union_all(hinted(_of_steps, steps, "fs_draws_item"), _of_marks).order_by("item", "place"))
ITEMS_WITH_FACTS = values(int, union(select(_s.item).where(_s.item.is_not(None)), select(marks.c.item)))
_READ = Query(
    select(items.c.item, *ITEM_COLUMNS).where(among(items.c.item, "items")), lambda row: (row[0], item_from(row[1:]))
)
_WRITE = insert(items).prefix_with("OR REPLACE")
_CLEAR = delete(items)
_FORGET = _CLEAR.where(among(items.c.item, "items"))


def item_from(columns: Any) -> Item:
    """From the values of `ITEM_COLUMNS`, which an outer join may have left null."""
    return UNTOUCHED if columns[1] is None else Item(columns[0], Usage(*columns[1:]))


def read(tx: Transaction, wanted: Iterable[int]) -> dict[int, Item]:
    return dict(tx.all(_READ, items=wanted))


def write(tx: Transaction, item: int, now: Item) -> None:
    tx.run(_WRITE, item=item, exclusion=now.exclusion, **now.usage._asdict())


def recount(tx: Transaction, wanted: Collection[int]) -> None:
    present = lineage.current(tx)
    every = tx.stream(_FACTS, items=wanted, trainer=tx.policy.counted_as, since=present.start)
    facts = (fact for fact in every if fact.kind is None or fact.place in present)
    found = {item: _summarise(own) for item, own in groupby(facts, lambda fact: fact.item)}
    tx.run(_FORGET, items=wanted)
    tx.insert_rows(
        items,
        ("item", "exclusion", *Usage._fields),
        [(item, exclusion, *usage) for item, (exclusion, usage) in found.items()],
    )


def recount_all(tx: Transaction) -> None:
    tx.run(_CLEAR)
    for some in pieces(tx.all(ITEMS_WITH_FACTS), _ITEMS_PER_READ):
        recount(tx, some)


def _summarise(facts: Iterable[_Fact]) -> Item:
    usage, exclusion = UNUSED, None
    for fact in facts:
        if fact.kind:
            usage = usage.after(fact.kind, fact.state, fact.cause, fact.seq, fact.time)
        elif fact.action == Action.RESET:
            usage = UNUSED
        else:
            exclusion = fact.seq if fact.action == Action.EXCLUDE else None
    return Item(exclusion, usage)
