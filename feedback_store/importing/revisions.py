"""Follows a rating that is changed where it was made.

A later revision supersedes an earlier one by itself, unless it withdraws the rating or is about another text.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import select, tuple_
from sqlalchemy.sql import exists

from ..db import journal, schema
from ..db.journal import Action
from ..db.query import among, hinted, parameter, rows, select_fields, values
from ..db.schema import items, records
from ..db.transaction import Transaction
from ..pool import marks

_CHANGED = "the rating was changed in Open WebUI"


class _Revision(NamedTuple):
    origin: int
    id: int
    item: int | None
    question: int | None


_r, _new, _later = records.c, records.alias("new"), records.alias("later")
_of_new = select(_new.c.origin).where(
    _new.c.id.between(parameter("first"), parameter("last")), _new.c.origin.is_not(None)
)
_REVISIONS = rows(
    _Revision, select_fields(_Revision, records).where(_r.origin.in_(_of_new)).order_by(_r.origin, _r.said, _r.id)
)
_revised = exists().where(_later.c.origin == _r.origin, tuple_(_later.c.said, _later.c.id) > tuple_(_r.said, _r.id))
_says_it = select(_r.id).where(_r.question == parameter("question"), _r.item == parameter("item"), ~_revised).limit(1)
_STILL_SAID = values(int, hinted(_says_it, records, "fs_records_question"))
_retired = records.join(items, items.c.item == _r.item).join(schema.journal, schema.journal.c.seq == items.c.exclusion)
_RETIRED = values(
    int,
    select(_r.id)
    .select_from(_retired)
    .where(among(_r.id, "keys"), schema.journal.c.actor == journal.OURSELVES, schema.journal.c.reason == _CHANGED),
)


def reconcile(tx: Transaction, new: Sequence[int]) -> None:
    """For the keys of records just stored. Nothing else is looked at again, so an operator's `include` stays."""
    outdated, current = [], []
    for _, found in groupby(tx.all(_REVISIONS, first=new[0], last=new[-1]), lambda revision: revision.origin):
        *earlier, latest = found
        outdated += [revision for revision in earlier if revision.id >= new[0]]
        if latest.id >= new[0]:
            current.append(latest.id)
            outdated += [revision for revision in earlier if revision.id < new[0]][-1:]
    unsaid = [one.id for one in outdated if tx.first(_STILL_SAID, question=one.question, item=one.item) is None]
    for action, keys in ((Action.EXCLUDE, unsaid), (Action.INCLUDE, tx.all(_RETIRED, keys=current))):
        marks.apply(tx, action, marks.affected(tx, action, keys), _CHANGED, journal.OURSELVES)
