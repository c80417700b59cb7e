"""Works out each item's count, wait and exclusion from its draws and marks.

An item is a spec within a group. Records that repeat each other are one item.
"""

from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

from ..db.transaction import Transaction, json_list
from .strategies import Usage, due

_FACTS = """
SELECT item, seq, kind AS action, state, time FROM fs_draws
WHERE item IN (SELECT value FROM json_each(:items)) AND trainer = :trainer AND state != 'refused'
UNION ALL
SELECT item, seq, action, NULL, time FROM fs_marks JOIN fs_journal USING (seq)
WHERE item IN (SELECT value FROM json_each(:items)) AND (trainer IS NULL OR trainer = :trainer)
ORDER BY item, seq
"""


def recount(tx: Transaction, items: Collection[int]) -> None:
    facts = tx.stream(_FACTS, {"items": json_list(items), "trainer": tx.policy.counted_as})
    rows = {item: _summarise(tx, item, own) for item, own in groupby(facts, lambda fact: fact[0])}
    tx.many("INSERT OR REPLACE INTO fs_items VALUES (?, ?, ?, ?, ?)", list(rows.values()))
    tx.many("DELETE FROM fs_items WHERE item = ?", [(item,) for item in items if item not in rows])


def rebuild(tx: Transaction) -> None:
    tx.run("DELETE FROM fs_items")
    recount(tx, tx.column("SELECT item FROM fs_draws UNION SELECT item FROM fs_marks"))


def _summarise(tx: Transaction, item: int, facts: Iterable[Any]) -> tuple[Any, ...]:
    usage, exclusion = Usage(), None
    for _, seq, action, state, time in facts:
        if action == "replay":
            usage = Usage(usage.replays + 1, time)
        elif action == "test":
            # A test that broke waits like one that passed, or it would be drawn again at once, for ever.
            if state not in ("reserved", "forgotten"):
                usage.passes, usage.passed_at = usage.passes + 1, time
        elif action == "reset":
            usage = Usage()
        else:
            exclusion = seq if action == "exclude" else None
    return item, usage.replays, usage.replayed_at, due(tx.policy, usage), exclusion
