"""The weighted draw, at the same cost for any number of records.

Each node sums the eligible records in a range of keys. It holds their newest time and their weight relative to that
time, so nothing underflows however old they are. A parent is always recomputed from its children, so nothing drifts.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from ..db.filters import EVERY_CATEGORY, STATUS_TESTS, pool_moment
from ..db.transaction import Transaction, json_list

# How many bits of a key each level drops: a leaf covers 64 KiB of a log, and a top node 64 logs.
LEVEL_BITS = (16, 6, 6, 18)
_TOP = len(LEVEL_BITS) - 1
_WITHIN = "BETWEEN p.value << :bits AND ((p.value + 1) << :bits) - 1"
_RECORDS_BELOW = f"""
SELECT r.id, r.time, 1.0, 1 FROM json_each(:parents) AS p CROSS JOIN fs_records AS r NOT INDEXED ON r.id {_WITHIN}
WHERE {STATUS_TESTS["eligible"]}"""
_NODES_BELOW = f"""
SELECT node, newest, weight, size
FROM json_each(:parents) AS p CROSS JOIN fs_tree ON level = :level - 1 AND node {_WITHIN}"""

Node = Any  # a row of (number, newest time, weight at that time, records)


class Pick(NamedTuple):
    key: int
    probability: float
    pool_size: int


def refresh(tx: Transaction, keys: Iterable[int]) -> None:
    """Recomputes the nodes above these records."""
    below = keys
    for level, bits in enumerate(LEVEL_BITS):
        below = sorted({number >> bits for number in below})
        if not below:
            return
        nodes = _compute(tx, level, below, tx.state.pool_time)
        tx.many("INSERT OR REPLACE INTO fs_tree VALUES (?, ?, ?, ?, ?)", [(level, *node) for node in nodes])
        emptied = set(below).difference(node[0] for node in nodes)
        tx.many("DELETE FROM fs_tree WHERE level = ? AND node = ?", [(level, number) for number in emptied])


def advance(tx: Transaction) -> None:
    """Brings the tree to the present, whichever way the clock has moved."""
    crossed = _crossed(tx)
    tx.state.pool_time = tx.now
    refresh(tx, crossed)


def top(tx: Transaction) -> Sequence[Node]:
    return tx.all("SELECT node, newest, weight, size FROM fs_tree WHERE level = ? ORDER BY node", (_TOP,))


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
    if stale := sorted({key >> LEVEL_BITS[0] for key in _crossed(tx)}):
        nodes = _compute(tx, 0, stale, tx.now) + list(
            tx.all(
                """SELECT node, newest, weight, size FROM fs_tree
                WHERE level = 0 AND node NOT IN (SELECT value FROM json_each(?))""",
                (json_list(stale),),
            )
        )
    if not nodes:
        return 0.0
    _, newest, total, _ = _merge(0, nodes, tx.policy.half_life_s)
    return float(2.0 ** (min(time - newest, 0) / tx.policy.half_life_s) / total)


def _crossed(tx: Transaction) -> list[int]:
    """The records that expired or fell due between the tree's moment and now."""
    early, late = sorted((tx.state.pool_time, tx.now))
    return tx.column(
        f"""SELECT id FROM fs_records WHERE due BETWEEN :early AND :late UNION ALL
        SELECT id FROM fs_records AS r
        WHERE standing = 'open' AND {EVERY_CATEGORY} AND time BETWEEN :early - :age AND :late - :age""",
        {"early": early, "late": late, "age": tx.state.max_age_s},
    )


def _children(tx: Transaction, level: int, parents: list[int], moment: float) -> Sequence[Node]:
    parameters = {"parents": json_list(parents), "bits": LEVEL_BITS[level], "level": level} | pool_moment(tx, moment)
    return tx.all(_NODES_BELOW if level else _RECORDS_BELOW, parameters)


def _compute(tx: Transaction, level: int, numbers: list[int], moment: float) -> list[Node]:
    bits, half_life = LEVEL_BITS[level], tx.policy.half_life_s
    families = groupby(_children(tx, level, numbers, moment), lambda child: child[0] >> bits)
    return [_merge(number, list(children), half_life) for number, children in families]


def _merge(number: int, nodes: Sequence[Node], half_life: float) -> Node:
    _, times, weights, sizes = zip(*nodes, strict=True)
    newest = max(times)
    total = sum([weight * 2.0 ** ((time - newest) / half_life) for time, weight in zip(times, weights, strict=True)])
    return number, newest, total, sum(sizes)
