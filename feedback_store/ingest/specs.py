"""Reads back what a stored record trains as."""

from typing import NamedTuple

from sqlalchemy import select

from ..db import views
from ..db.query import Query, parameter, values
from ..db.schema import records
from ..db.transaction import Transaction
from ..lines import TEXT_FIELDS
from ..rules.kinds import Spec, Stance, lesson, route
from ..rules.statuses import is_testable
from . import stored_lines

_FIELDS = ("replays", "kind", "value", "weight", *TEXT_FIELDS)
_r, _view, _key = records.c, views.feedback.c, parameter("key")
_RECORD = Query(
    select(_r.item, _r.stance, _r.turns, *(_view[name] for name in _FIELDS)).where(_r.id == _key, _view.key == _key),
    lambda row: (row[0], row[1], row[2], dict(zip(_FIELDS, row[3:], strict=True))),
)
_stands = _r.problem.is_(None), _r.superseded_by.is_(None)
_CAN_BE_TESTED = values(
    int, select(_r.id).where(_r.id == _key, _r.stance == Stance.CORRECTION, _r.turns == 0, *_stands)
)


class Trainable(NamedTuple):
    item: int
    spec: Spec
    testable: bool
    replays: int


def to_test(tx: Transaction, key: int) -> Trainable | None:
    """For a test that an operator asks for, whatever the strategy. None unless it is a correction that stands."""
    if tx.first(_CAN_BE_TESTED, key=key) is None:
        return None
    item, _, _, fields = tx.one(_RECORD, key=key)
    return Trainable(item, lesson(fields, route(fields["kind"], fields)), True, fields["replays"])


def read(tx: Transaction, key: int) -> Trainable:
    """For a routable record, under the policy in force."""
    item, stance, turns, fields = tx.one(_RECORD, key=key)
    if turns:
        fields["history"] = stored_lines.earlier_turns(tx, [key])[key]
    spec, testable = route(fields["kind"], fields), is_testable(tx.policy, stance, turns)
    return Trainable(item, lesson(fields, spec) if testable else spec, testable, fields["replays"])
