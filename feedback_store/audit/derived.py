"""Compares the store's derived state with what the facts give."""

import math
from collections import Counter, defaultdict
from typing import Any

from ..db.transaction import Transaction
from ..db.vocabulary import STANDINGS, record_id, sql_record_id
from ..errors import MismatchError
from ..pool.tree import LEVEL_BITS
from ..times import DAY
from .model import Model
from .rerun import Rerun


def check(tx: Transaction, rerun: Rerun) -> None:
    model, state = rerun.model, tx.state
    model.settle(state.pool_time)
    _same("the pause", state.paused, rerun.paused)
    _same("the holds", set(tx.column("SELECT seq FROM fs_holds")), rerun.holds)
    _same("the policy", (state.policy_seq, tx.policy), (rerun.policy_seq, model.policy))
    _same("the maximum age", state.max_age_s, model.policy.max_age_s)
    for table, key, name in (("fs_records", "id", "name"), ("fs_draws", "record", "record_name")):
        if row := tx.one(f"SELECT {name}, {key} FROM {table} WHERE {name} != {sql_record_id(key)}"):
            _same(f"an id in {table}", row[0], record_id(row[1]))
    _check_records(tx, model)
    _check_tree(tx, model)
    _same_entries(
        "the count of",
        dict(tx.all("SELECT family || ' ' || name, total FROM fs_counters WHERE family != 'ticks' AND total != 0")),
        dict(
            tx.all(
                """SELECT kind || ' ' || state, count(*) FROM fs_draws GROUP BY 1
                UNION ALL SELECT 'lines all', count(*) FROM fs_lines GROUP BY 1
                UNION ALL SELECT 'lines bad', count(*) FROM fs_lines WHERE error IS NOT NULL GROUP BY 1"""
            )
        ),
    )


def _check_records(tx: Transaction, model: Model) -> None:
    tallies: Counter[tuple[int, str, str]] = Counter()
    rows = tx.stream(
        """SELECT standing, r.due, capped_at, coalesce(replays, 0), exclusion
        FROM fs_records AS r LEFT JOIN fs_items USING (item) ORDER BY id"""
    )
    for row, record, status in zip(rows, model.records, model.status, strict=True):
        standing, used = status if status in STANDINGS else "open", model.usage(record.item)
        expected = (
            standing,
            model.due(record.item) if standing == "open" else None,
            used.replayed_at if standing == "capped" else None,
            used.replays,
            model.exclusions.get(record.item),
        )
        if tuple(row) != expected:
            _same(f"the standing, wait, count or exclusion of {record_id(record.id)}", tuple(row), expected)
        tallies[int(record.time // DAY), record.category, standing] += 1
    stored = tx.all("SELECT day, category, standing, records FROM fs_tallies WHERE records != 0")
    _same_entries("the tally for", {tuple(row[:3]): row[3] for row in stored}, tallies)


def _check_tree(tx: Transaction, model: Model) -> None:
    eligible = [record for record, status in zip(model.records, model.status, strict=True) if status == "eligible"]
    dropped = 0
    for level, bits in enumerate(LEVEL_BITS):
        dropped += bits
        times = defaultdict(list)
        for record in eligible:
            times[record.id >> dropped].append(record.time)
        nodes = tx.all("SELECT node, newest, size, weight FROM fs_tree WHERE level = ?", (level,))
        _same_entries(
            f"the pool's level {level}, node",
            {node: (newest, size) for node, newest, size, _ in nodes},
            {node: (max(below), len(below)) for node, below in times.items()},
        )
        for node, newest, _, weight in nodes:
            expected = math.fsum(math.exp2((time - newest) / model.policy.half_life_s) for time in times[node])
            if not math.isclose(weight, expected):
                _same(f"the weight of the pool's level {level}, node {node}", weight, expected)


def _same(what: str, stored: object, expected: object) -> None:
    if stored != expected:
        raise MismatchError(f"{what} is stored as {stored}, but the facts give {expected}")


def _same_entries(what: str, stored: dict[Any, Any], expected: dict[Any, Any]) -> None:
    for key in {**stored, **expected}:
        _same(f"{what} {key}", stored.get(key), expected.get(key))
