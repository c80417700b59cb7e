"""The weighted draw, at the same cost for any number of records.

Each node sums the eligible records in a range of keys. It holds their newest time and their weight relative to that
time, so nothing underflows however old they are. A parent is always recomputed from its children, so nothing drifts.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, cast

from sqlalchemy import REAL, ColumnElement, Integer, Table, delete, insert, literal_column, select

from ..db.query import AnySelect, Query, among, each, hinted, is_one_of, parameter, values
from ..db.schema import records, tree
from ..db.statuses import EVERY_CATEGORY, HAS_STATUS, moment
from ..db.transaction import Transaction
from ..rules.statuses import CAN_EXPIRE, RecordStatus

# How many bits of a key each level drops: a leaf covers 64 KiB of a log, and a top node 64 logs.
LEVEL_BITS = (16, 6, 6, 18)
_TOP = len(LEVEL_BITS) - 1

Node = tuple[int, float, float, int]
"""Its number, its newest time, its weight at that time and its records. A plain tuple, as a draw reads hundreds."""


class Pick(NamedTuple):
    key: int
    probability: float
    pool_size: int


def _nodes(statement: AnySelect) -> Query[Node]:
    return Query(statement, cast(Callable[[Sequence[Any]], Node], tuple))


def _below(children: AnySelect, table: Table, number: ColumnElement[int]) -> tuple[Query[Node], Query[Node]]:
    """For one parent, as a draw needs them, and for many."""
    span, parents = parameter("span", Integer), each("parents")
    one, many = (
        number.between(parent * span, parent * span + (span - 1))
        for parent in (parameter("parent", Integer), parents.c.value)
    )
    return _nodes(children.where(one)), _nodes(children.select_from(parents.join(table, many)))


_r, _t = records.c, tree.c
_at_level = select(_t.node, _t.newest, _t.weight, _t.size).where(_t.level == parameter("level"))
_LEVEL = _nodes(_at_level.order_by(_t.node))
_NODES_BELOW = _below(_at_level, tree, _t.node)
_as_nodes = select(_r.id, _r.time, literal_column("1.0", REAL), literal_column("1", Integer)).where(
    HAS_STATUS[RecordStatus.ELIGIBLE]
)
_RECORDS_BELOW = _below(hinted(_as_nodes, records, None), records, _r.id)
_FIELDS = _t.keys()
_WRITE = insert(tree).prefix_with("OR REPLACE")
_REMOVE = delete(tree).where(_t.level == parameter("level"), among(_t.node, "nodes"))
_fell_due = select(_r.id).where(_r.due.between(parameter("early"), parameter("late")))
_expired = select(_r.id).where(
    is_one_of(_r.standing, *CAN_EXPIRE), EVERY_CATEGORY, _r.time.between(parameter("early"), parameter("late"))
)
_FELL_DUE, _EXPIRED = values(int, _fell_due), values(int, _expired)


def refresh(tx: Transaction, keys: Iterable[int]) -> None:
    """Recomputes the nodes above these records."""
    if stale := {key >> LEVEL_BITS[0] for key in keys}:
        _refresh(tx, stale, [])


def grow(tx: Transaction, first: int, eligible: Sequence[tuple[int, float]], changed: Iterable[int]) -> None:
    """For records appended from the key `first`: the key and time of the eligible ones, and others to read.

    A leaf that has only such records need not be read back.
    """
    stale = {key >> LEVEL_BITS[0] for key in (first, *changed)}
    leaves = _merge_families([(key, time, 1.0, 1) for key, time in eligible], 0, tx.policy.half_life_s)
    _refresh(tx, stale, [leaf for leaf in leaves if leaf[0] not in stale])


def _refresh(tx: Transaction, stale: set[int], new_leaves: list[Node]) -> None:
    for level in range(_TOP + 1):
        nodes = _compute(tx, level, sorted(stale), tx.state.pool_time) if stale else []
        nodes += [] if level else new_leaves
        tx.many(_WRITE, [dict(zip(_FIELDS, (level, *node), strict=True)) for node in nodes])
        written = {node[0] for node in nodes}
        if emptied := stale - written:
            tx.run(_REMOVE, level=level, nodes=emptied)
        if level < _TOP:
            stale = {number >> LEVEL_BITS[level + 1] for number in stale | written}


def clear(tx: Transaction) -> None:
    tx.run(delete(tree))


def crossed(tx: Transaction) -> list[int]:
    """The records that expired or fell due between the tree's moment and now."""
    (early, late), age = sorted((tx.state.pool_time, tx.now)), tx.state.max_age_s
    expired = tx.all(_EXPIRED, early=early - age, late=late - age) if age < late else []
    return tx.all(_FELL_DUE, early=early, late=late) + expired


def top(tx: Transaction) -> list[Node]:
    return tx.all(_LEVEL, level=_TOP)


def size(nodes: Sequence[Node]) -> int:
    return sum(node[3] for node in nodes)


def pick(tx: Transaction, nodes: Sequence[Node], draw: float) -> Pick:
    """The first record, in key order, whose running share of the weight of `nodes`, the top, exceeds `draw`."""
    half_life = tx.policy.half_life_s
    _, newest, total, pool_size = _merge(0, nodes, half_life)
    remaining = draw * total
    for level in range(_TOP, -2, -1):
        chosen, chosen_weight = nodes[0][0], 0.0
        for number, time, weight, _ in nodes:
            weight *= 2.0 ** ((time - newest) / half_life)
            if weight > 0:
                # If rounding carries us past the end, the last child with any weight stays chosen.
                remaining -= chosen_weight
                chosen, chosen_weight = number, weight
                if weight > remaining:
                    break
        if level >= 0:
            nodes = _children(tx, level, [chosen], tx.state.pool_time)
    return Pick(chosen, chosen_weight / total, pool_size)


def chance(tx: Transaction, time: float) -> float:
    """The chance that an eligible record of that time is drawn next. Writes nothing."""
    nodes = top(tx)
    if stale := {key >> LEVEL_BITS[0] for key in crossed(tx)}:
        current = [leaf for leaf in tx.all(_LEVEL, level=0) if leaf[0] not in stale]
        nodes = _compute(tx, 0, sorted(stale), tx.now) + current
    if not nodes:
        return 0.0
    _, newest, total, _ = _merge(0, nodes, tx.policy.half_life_s)
    return float(2.0 ** (min(time - newest, 0) / tx.policy.half_life_s) / total)


def _children(tx: Transaction, level: int, parents: list[int], now: float) -> list[Node]:
    (of_one, of_many), given = (_NODES_BELOW, {"level": level - 1}) if level else (_RECORDS_BELOW, moment(tx, now))
    if len(parents) == 1:
        return tx.all(of_one, parent=parents[0], span=1 << LEVEL_BITS[level], **given)
    return tx.all(of_many, parents=parents, span=1 << LEVEL_BITS[level], **given)


def _compute(tx: Transaction, level: int, numbers: list[int], now: float) -> list[Node]:
    return _merge_families(_children(tx, level, numbers, now), level, tx.policy.half_life_s)


def _merge_families(children: list[Node], level: int, half_life: float) -> list[Node]:
    bits = LEVEL_BITS[level]
    return [_merge(number, list(family), half_life) for number, family in groupby(children, lambda c: c[0] >> bits)]


def _merge(number: int, nodes: Sequence[Node], half_life: float) -> Node:
    _, times, weights, sizes = zip(*nodes, strict=True)
    newest = max(times)
    total = sum([weight * 2.0 ** ((time - newest) / half_life) for time, weight in zip(times, weights, strict=True)])
    return number, newest, total, sum(sizes)
