"""Keeps each record's standing, and with it the tallies and the tree, in step with the facts."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..config import Policy
from ..db import journal
from ..db.transaction import Transaction, json_list
from ..db.vocabulary import CORRECTION_SLOT, VERDICT_SLOT, sql_record_id
from ..times import DAY
from . import items, tree

_CHUNK = 20_000
_LATEST_IN_SLOT = "FROM fs_records WHERE chat = {} AND slot = {} ORDER BY time DESC, id DESC LIMIT 1"
_RESTATE = f"""
SELECT r.id, r.time, r.category, r.standing, r.due, r.capped_at, i.due, i.replayed_at, CASE
    WHEN r.slot IS NULL THEN 'unreplayable'
    WHEN r.id != (SELECT id {_LATEST_IN_SLOT.format("r.chat", "r.slot")}) THEN 'superseded'
    WHEN r.category = 'up' AND (r.time, r.id) < (SELECT time, id {_LATEST_IN_SLOT.format("r.chat", CORRECTION_SLOT)})
        THEN 'superseded'
    WHEN i.exclusion IS NOT NULL THEN 'excluded'
    WHEN i.replays >= :cap THEN 'capped'
    ELSE 'open'
END
FROM json_each(:keys) AS k CROSS JOIN fs_records AS r ON r.id = k.value LEFT JOIN fs_items AS i ON i.item = r.item
"""


class Record(NamedTuple):
    """What a feedback line says by itself. db/schema.py explains the fields."""

    id: int
    time: float
    category: str
    chat: int | None
    slot: int | None
    item: int | None
    kind: str | None
    response_id: str | None
    weight: float | None
    problem: str | None


def add(tx: Transaction, records: Sequence[Record]) -> None:
    # Most records are alone in their group, and need no query to know how they stand.
    arrivals = Counter(record.chat for record in records if record.slot is not None)
    known = set(
        tx.column(
            "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM fs_records WHERE chat = value)",
            (json_list(arrivals),),
        )
    )
    contested = [r for r in records if r.slot is not None and (r.chat in known or arrivals[r.chat] > 1)]
    slots = {(r.chat, slot) for r in contested if r.chat in known for slot in (r.slot, VERDICT_SLOT)}
    rivals = tx.column(
        f"""SELECT (SELECT id {_LATEST_IN_SLOT.format("json_extract(value, '$[0]')", "json_extract(value, '$[1]')")})
        FROM json_each(?)""",
        (json_list(slots),),
    )
    tx.many(
        f"""INSERT INTO fs_records ({", ".join(Record._fields)}, name, standing)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {sql_record_id("?1")}, iif(?5 IS NULL, 'unreplayable', 'open'))""",
        records,
    )
    _tally(tx, Counter((r.time // DAY, r.category, "unreplayable" if r.slot is None else "open") for r in records))
    changed = _restate(tx, [key for key in rivals if key is not None] + [record.id for record in contested])
    tree.refresh(tx, [record.id for record in records] + changed)


def restate(tx: Transaction, keys: Iterable[int]) -> None:
    """After a change to the records themselves."""
    tree.refresh(tx, _restate(tx, list(keys)))


def restate_items(tx: Transaction, records_by_item: dict[int, int]) -> None:
    """After a draw or a mark. It bears on whichever record now stands for the item."""
    items.recount(tx, records_by_item)
    standing = tx.column(
        f"""SELECT DISTINCT coalesce((SELECT id {_LATEST_IN_SLOT.format("r.chat", "r.slot")}), r.id)
        FROM json_each(?) AS k CROSS JOIN fs_records AS r ON r.id = k.value""",
        (json_list(records_by_item.values()),),
    )
    restate(tx, standing)


def adopt(tx: Transaction, policy: Policy) -> None:
    """Puts a policy in force."""
    before = tx.policy
    if tx.state.policy_seq is not None and policy == before:
        return
    tx.state.policy_json = policy.model_dump_json()
    tx.state.policy_seq = journal.write(tx, "policy", tx.state.policy_json, actor=journal.operator())
    tx.state.max_age_s = policy.max_age_s
    if (policy.trainer, policy.trainer_url) != (before.trainer, before.trainer_url):
        tx.state.trainer_steps, tx.state.trainer_down = None, False
    if policy != before:
        rebuild(tx)


def rebuild(tx: Transaction) -> None:
    """Derives the pool afresh."""
    items.rebuild(tx)
    tx.state.pool_time = tx.now
    tx.run("DELETE FROM fs_tree")
    last = -1
    while keys := tx.column("SELECT id FROM fs_records WHERE id > ? ORDER BY id LIMIT ?", (last, _CHUNK)):
        _restate(tx, keys)
        tree.refresh(tx, keys)
        last = keys[-1]
    tx.run("DELETE FROM fs_tallies")
    tx.run(
        f"""INSERT INTO fs_tallies
        SELECT CAST(time / {DAY} AS INTEGER), category, standing, count(*) FROM fs_records GROUP BY 1, 2, 3"""
    )


def _restate(tx: Transaction, keys: Collection[int]) -> list[int]:
    """Returns the keys of the records that changed."""
    if not keys:
        return []
    changes = []
    moves: Counter[tuple[float, str, str]] = Counter()
    for key, time, category, was, was_due, was_capped_at, due, replayed_at, standing in tx.stream(
        _RESTATE, {"keys": json_list(keys), "cap": tx.policy.replay_max_per_record}
    ):
        fresh = (standing, due if standing == "open" else None, replayed_at if standing == "capped" else None)
        if fresh != (was, was_due, was_capped_at):
            changes.append((*fresh, key))
            moves[time // DAY, category, was] -= 1
            moves[time // DAY, category, standing] += 1
    tx.many("UPDATE fs_records SET standing = ?, due = ?, capped_at = ? WHERE id = ?", changes)
    _tally(tx, moves)
    return [change[-1] for change in changes]


def _tally(tx: Transaction, moves: Counter[tuple[float, str, str]]) -> None:
    tx.many(
        "INSERT INTO fs_tallies VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET records = records + excluded.records",
        [(*cell, amount) for cell, amount in moves.items() if amount],
    )
