"""Pairs thumbs-up with thumbs-down on the same question.

Each verdict meets the latest opposite one. So every verdict is used, and there are no more pairs than verdicts.
"""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import select

from ..db.query import among, hinted, rows, select_fields
from ..db.schema import items, records
from ..db.selection import Selection
from ..db.transaction import Transaction
from ..rules.kinds import Stance
from .listing import feedback_rows


class _Verdict(NamedTuple):
    said: int
    id: int
    question: int
    stance: Stance


_r, _given = records.c, records.alias("given")
_standing = (
    select_fields(_Verdict, records)
    .outerjoin(items, items.c.item == _r.item)
    .where(_r.question.in_(select(_given.c.question).where(among(_given.c.id, "keys"))))
    .where(_r.superseded_at.is_(None), _r.superseded_by.is_(None), _r.stance.in_([Stance.UP, Stance.DOWN]))
    .where(_r.problem.is_(None), items.c.exclusion.is_(None))
)
_VERDICTS = rows(_Verdict, hinted(_standing, records, "fs_records_question"))


def opposites(tx: Transaction, selection: Selection, keys: list[int]) -> dict[int, str | None]:
    """The response of each record's opposite in the selection, if it has one. None if that one gives the pair."""
    found = tx.all(_VERDICTS, keys=keys)
    selected, wanted = set(selection.of(tx, [verdict.id for verdict in found])), set(keys)
    latest: dict[int, dict[Stance, int]] = defaultdict(dict)
    for verdict in sorted(verdict for verdict in found if verdict.id in selected):
        latest[verdict.question][verdict.stance] = verdict.id
    partners: dict[int, int | None] = {}
    for _, key, question, stance in found:
        if key in wanted and len(sides := latest[question]) == 2:
            partners[key] = (
                None if key == sides[Stance.UP] else sides[Stance.DOWN if stance is Stance.UP else Stance.UP]
            )
    needed = list({partner for partner in partners.values() if partner is not None})
    responses = {key: row["response"] for key, row in zip(needed, feedback_rows(tx, needed), strict=True)}
    return {key: None if partner is None else responses[partner] for key, partner in partners.items()}
