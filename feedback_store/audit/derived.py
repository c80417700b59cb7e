"""Compares the store's derived state with what the facts give."""

import math
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby, zip_longest
from typing import Any, NamedTuple

from sqlalchemy import func, literal, literal_column, select, union_all

from ..db import holds
from ..db.keys import id_of, sql_id_of
from ..db.query import Query, pairs, parameter, rows, select_fields
from ..db.schema import counters, items, lines, records, steps, tallies, tree
from ..db.transaction import Transaction
from ..errors import MismatchError
from ..pool import usage
from ..pool.tree import LEVEL_BITS
from ..rules.reasons import Reason
from ..rules.statuses import RecordStatus, Standing
from ..rules.steps import StepState
from ..times import day_of
from .model import Model
from .questions import overrules
from .records import Records
from .rerun import Rerun


class _Stored(NamedTuple):
    category: str
    superseded_by: int | None
    standing: Standing
    due: float | None
    capped_at: float | None
    passed: int | None
    reason: Reason | None
    problem: Reason | None


class _Node(NamedTuple):
    node: int
    newest: float
    size: int
    weight: float


_REASONS = {
    Standing.UNREPLAYABLE: (Reason.NEEDS_HISTORY, Reason.ONLY_A_COMMENT),
    Standing.SUPERSEDED: (Reason.SUPERSEDED,),
    Standing.EXCLUDED: (Reason.EXCLUDED,),
    Standing.CAPPED: (Reason.USED_UP, Reason.STILL_FAILS, Reason.TOO_LONG),
    Standing.LEARNED: (None,),
    Standing.OPEN: (None,),
}
_SPLIT = len(_Stored._fields)
_RECORDS = Query(
    select_fields(_Stored, records)
    .add_columns(*usage.ITEM_COLUMNS)
    .outerjoin(items, items.c.item == records.c.item)
    .order_by(records.c.id),
    lambda row: (_Stored(*row[:_SPLIT]), usage.item_from(row[_SPLIT:])),
)
_MISNAMED = pairs(
    select(steps.c.record_name, steps.c.record).where(steps.c.record_name != literal_column(sql_id_of("record")))
)
_TALLIES = Query(select(tallies).where(tallies.c.records != 0), lambda row: (tuple(row[:3]), row[3]))
_NODES = rows(_Node, select_fields(_Node, tree).where(tree.c.level == parameter("level")).order_by(tree.c.node))
_c = counters.c
_COUNTERS = pairs(select(_c.family + " " + _c.name, _c.total).where(_c.family.not_in(["ticks", "gaps"]), _c.total != 0))
_COUNTED = pairs(
    union_all(
        select(func.printf("%s %s", steps.c.kind, steps.c.state), func.count())
        .where(steps.c.state != StepState.RESERVED)
        .group_by(steps.c.kind, steps.c.state),
        select(literal("lines all"), func.count()).select_from(lines),
        select(literal("lines bad"), func.count()).where(lines.c.error.is_not(None)),
    )
)


def check(tx: Transaction, rerun: Rerun) -> None:
    model, state = rerun.model, tx.state
    model.settle(state.pool_time)
    _same("the pause", state.paused, rerun.paused)
    _same("the holds", set(holds.every(tx)), rerun.holds)
    _same("the policy", (state.policy_seq, tx.policy), (rerun.policy_seq, model.policy))
    _same("the maximum age", state.max_age_s, model.policy.max_age_s)
    if misnamed := tx.first(_MISNAMED):
        _same("the id of a step's record", misnamed[0], id_of(misnamed[1]))
    _check_records(tx, model)
    _check_tree(tx, model)
    _same_entries("the count of", dict(tx.all(_COUNTERS)), {name: n for name, n in tx.all(_COUNTED) if n})
    _same("the last change to the model", state.model_changed, rerun.model_changed)


def _check_records(tx: Transaction, model: Model) -> None:
    counted: Counter[tuple[int, str, str]] = Counter()
    for index, (stored, item) in enumerate(tx.stream(_RECORDS)):
        key, expected = model.records.keys[index], _position(model, index)
        facts: tuple[object, ...] = (
            *expected,
            model.usage(index),
            model.exclusions.get(model.records.items[index]),
        )
        if (found := (*stored[2:6], item.usage, item.exclusion)) != facts:
            _same(f"the standing, wait, count or exclusion of {id_of(key)}", found, facts)
        if stored.standing is Standing.SUPERSEDED and not _is_superseded_by(model.records, index, stored.superseded_by):
            raise MismatchError(f"{id_of(key)} is stored as superseded by a record that does not supersede it")
        if stored.reason not in ((stored.problem,) if stored.problem else _REASONS[stored.standing]):
            raise MismatchError(f"{id_of(key)} is stored as {stored.standing} for the reason {stored.reason}")
        counted[day_of(model.records.times[index]), stored.category, stored.standing] += 1
    _same_entries("the tally for", dict(tx.all(_TALLIES)), counted)


def _position(model: Model, index: int) -> tuple[str | None, float | None, float | None, int | None]:
    status, used = model.status[index], model.usage(index)
    if status in (RecordStatus.LEARNED, RecordStatus.EXPIRED) and used.passed and model.is_tested(index):
        return Standing.LEARNED, None, None, used.passed if status is RecordStatus.LEARNED else None
    if status in (RecordStatus.EXPIRED, RecordStatus.WAITING, RecordStatus.ELIGIBLE):
        return Standing.OPEN, model.due(index), None, None
    last_try = (used.too_long and used.tested_at) or used.replayed_at
    return status, None, last_try if status is RecordStatus.CAPPED else None, None


def _is_superseded_by(records: Records, index: int, key: int | None) -> bool:
    other = records.index_of(key)
    earlier, later = records.said.get(index), None if other is None else records.said.get(other)
    return bool(earlier and later and overrules(later, earlier))


def _check_tree(tx: Transaction, model: Model) -> None:
    for level, dropped_bits in enumerate(accumulate(LEVEL_BITS)):
        what = f"the pool's level {level}, node"
        for stored, expected in zip_longest(tx.stream(_NODES, level=level), _nodes(model, dropped_bits)):
            _same_entries(what, _as_entry(stored), _as_entry(expected))
            if not math.isclose(stored.weight, expected.weight):
                _same(f"the weight of {what} {stored.node}", stored.weight, expected.weight)


def _as_entry(node: _Node | None) -> dict[int, tuple[float, int]]:
    """Without the weight, which is only compared roughly. Empty for the side that has run out of nodes."""
    return {node.node: (node.newest, node.size)} if node else {}


def _nodes(model: Model, dropped_bits: int) -> Iterator[_Node]:
    keys, half_life = model.records.keys, model.policy.half_life_s
    eligible = (index for index, status in enumerate(model.status) if status is RecordStatus.ELIGIBLE)
    for node, below in groupby(eligible, lambda index: keys[index] >> dropped_bits):
        times = array("d", map(model.records.times.__getitem__, below))
        newest = max(times)
        yield _Node(node, newest, len(times), math.fsum(math.exp2((time - newest) / half_life) for time in times))


def _same(what: str, stored: object, expected: object) -> None:
    if stored != expected:
        raise MismatchError(f"{what} is stored as {_plain(stored)}, but the facts give {_plain(expected)}")


def _plain(value: object) -> str:
    return f"({', '.join(map(_plain, value))})" if isinstance(value, tuple) else str(value)


def _same_entries(what: str, stored: Mapping[Any, object], expected: Mapping[Any, object]) -> None:
    for key in {**stored, **expected}:
        if stored.get(key) != expected.get(key):
            _same(f"{what} {_plain(key)}", stored.get(key), expected.get(key))
