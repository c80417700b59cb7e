"""Keeps each record's position, and with it the tallies and the tree, in step with the facts."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Integer, cast, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from ..db import journal
from ..db.query import Query, among, hinted, is_one_of, parameter, values
from ..db.schema import items, records, tallies
from ..db.transaction import Transaction
from ..rules.kinds import Stance
from ..rules.policy import Policy
from ..rules.reasons import Reason
from ..rules.statuses import OPEN, Position, Standing, position_of
from ..rules.usage import Usage
from ..times import DAY, day_of
from . import rivals, tree, usage
from .record import Record
from .usage import UNTOUCHED, Item

_RECORDS_PER_READ = 20_000
_Moves = Counter[tuple[int, str, Standing]]


class _Stored(NamedTuple):
    id: int
    time: float
    category: str
    problem: Reason | None
    stance: Stance | None
    turns: int
    superseded_by: int | None
    item: int | None


_r = records.c
_OWN, _POSITION = len(_Stored._fields), len(Position._fields)
_READ = Query(
    select(*(_r[name] for name in (*_Stored._fields, *Position._fields)), *usage.ITEM_COLUMNS)
    .outerjoin(items, items.c.item == _r.item)
    .where(among(_r.id, "keys")),
    lambda row: (_Stored(*row[:_OWN]), row[_OWN : _OWN + _POSITION], usage.item_from(row[_OWN + _POSITION :])),
)
_UPDATE = update(records).where(_r.id == parameter("key"))
_KEYS_AFTER = values(int, select(_r.id).where(_r.id > parameter("after")).order_by(_r.id).limit(_RECORDS_PER_READ))
_LEARNED = values(
    int, hinted(select(_r.id).where(among(_r.id, "keys"), is_one_of(_r.standing, Standing.LEARNED)), records, None)
)
_new_tally = insert(tallies)
_TALLY = _new_tally.on_conflict_do_update(set_={"records": tallies.c.records + _new_tally.excluded.records})
_cell = cast(_r.time / DAY, Integer).label("day"), _r.category, _r.standing
_TALLY_ALL = _new_tally.from_select(list(tallies.c), select(*_cell, func.count()).group_by(*_cell))
_TALLY_FIELDS = tallies.c.keys()
_NEW_ROW = (*Record._fields, "superseded_at", "superseded_by", *Position._fields)
_STANDS = (None, None)


def add(tx: Transaction, arrivals: Sequence[Record]) -> None:
    """For the newest records of one log, in the order of their keys."""
    if not arrivals:
        return
    superseders, changed = rivals.meet(tx, arrivals)
    known = usage.read(tx, [record.item for record in arrivals if record.item is not None])
    policy, cutoff = tx.policy, _cutoff(tx)
    positions = [
        _position(policy, cutoff, record, record.id in superseders, known.get(record.item or -1, UNTOUCHED))
        for record in arrivals
    ]
    placed = list(zip(arrivals, positions, strict=True))
    tx.insert_rows(records, _NEW_ROW, [r + superseders.get(r.id, _STANDS) + position for r, position in placed])
    _tally(tx, Counter([(day_of(r.time), r.category, position.standing) for r, position in placed]))
    drawable = [(r.id, r.time) for r, position in placed if position is OPEN and r.time >= cutoff]
    others = [r.id for r, position in placed if position is not OPEN and position.standing is Standing.OPEN]
    tree.grow(tx, arrivals[0].id, drawable, others + _restate(tx, changed))


def restate(tx: Transaction, keys: Iterable[int]) -> None:
    """After a change to the records themselves."""
    tree.refresh(tx, _restate(tx, list(keys)))


def restate_items(tx: Transaction, keys: Iterable[int]) -> None:
    """After a change to these records' items. It bears on whichever records now stand for them."""
    restate(tx, rivals.standing_for(tx, keys))


def use(tx: Transaction, key: int, item: int, change: Callable[[Usage], Usage]) -> None:
    """For the latest step of a record, with the current trainer. It costs the same however many there were before."""
    [(record, was, known)] = tx.all(_READ, keys=[key])
    still_stands = record.item == item and record.superseded_by is None
    before = known if still_stands else usage.read(tx, [item]).get(item, UNTOUCHED)
    usage.write(tx, item, after := Item(before.exclusion, change(before.usage)))
    if still_stands:
        tree.refresh(tx, _store_positions(tx, [(record, was, after)]))
    else:
        restate_items(tx, [key])


def advance(tx: Transaction) -> None:
    """Brings the pool to the present, whichever way the clock has moved."""
    crossed = tree.crossed(tx)
    tx.state.pool_time = tx.now
    if crossed:
        _restate(tx, tx.all(_LEARNED, keys=crossed))
        tree.refresh(tx, crossed)


def adopt(tx: Transaction, policy: Policy) -> None:
    """Puts a policy in force."""
    before = tx.policy
    if tx.state.policy_seq is not None and policy == before:
        return
    tx.state.policy_json = policy.model_dump_json()
    tx.state.policy_seq = journal.write(tx, journal.Action.POLICY, tx.state.policy_json, actor=journal.operator())
    tx.state.max_age_s, tx.state.settling = policy.max_age_s, 0
    if policy != before:
        restate_all(tx)


def start_counts_again(tx: Transaction, why: str) -> None:
    """For the current trainer, whose weights are gone."""
    journal.write(tx, journal.Action.WEIGHTS_LOST, tx.policy.counted_as, why)
    restate_all(tx)


def restate_all(tx: Transaction) -> None:
    usage.recount_all(tx)
    tx.state.pool_time = tx.now
    tree.clear(tx)
    last = -1
    while keys := tx.all(_KEYS_AFTER, after=last):
        _restate(tx, keys)
        tree.refresh(tx, keys)
        last = keys[-1]
    tx.run(delete(tallies))
    tx.run(_TALLY_ALL)


def _cutoff(tx: Transaction) -> float:
    return tx.state.pool_time - tx.state.max_age_s


def _position(policy: Policy, cutoff: float, record: Record | _Stored, superseded: bool, item: Item) -> Position:
    position = position_of(
        policy, record.problem, record.stance, record.turns, superseded, item.exclusion is not None, item.usage
    )
    # An expired record leaves the queue of rechecks, or each tick would have to read past it.
    return position._replace(passed=None) if position.passed and record.time < cutoff else position


def _restate(tx: Transaction, keys: Collection[int]) -> list[int]:
    """Returns the keys of the records that changed."""
    return _store_positions(tx, tx.all(_READ, keys=keys)) if keys else []


def _store_positions(tx: Transaction, found: Iterable[tuple[_Stored, Sequence[Any], Item]]) -> list[int]:
    policy, cutoff = tx.policy, _cutoff(tx)
    changes: list[dict[str, Any]] = []
    moves: _Moves = Counter()
    for record, was, item in found:
        position = _position(policy, cutoff, record, record.superseded_by is not None, item)
        if position != was:
            changes.append({"key": record.id, **position._asdict()})
            moves[day_of(record.time), record.category, was[0]] -= 1
            moves[day_of(record.time), record.category, position.standing] += 1
    tx.many(_UPDATE, changes)
    _tally(tx, moves)
    return [change["key"] for change in changes]


def _tally(tx: Transaction, moves: _Moves) -> None:
    tx.many(
        _TALLY, [dict(zip(_TALLY_FIELDS, (*cell, amount), strict=True)) for cell, amount in moves.items() if amount]
    )
