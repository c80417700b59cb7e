"""Records an exclude, include or reset, and applies it."""

from typing import Literal

from ..db import journal
from ..db.transaction import Transaction, json_list
from . import standing

Action = Literal["exclude", "include", "reset"]
_WOULD_CHANGE = {
    "exclude": "i.exclusion IS NULL",
    "include": "i.exclusion IS NOT NULL",
    "reset": "(i.replays > 0 OR i.due IS NOT NULL)",
}


def affected(tx: Transaction, action: Action, keys: list[int]) -> dict[int, int]:
    """Those of the records that the action would change, each with its item."""
    return dict(
        tx.all(
            f"""SELECT r.id, r.item FROM json_each(?) AS k CROSS JOIN fs_records AS r ON r.id = k.value
            LEFT JOIN fs_items AS i ON i.item = r.item WHERE r.slot IS NOT NULL AND {_WOULD_CHANGE[action]}""",
            (json_list(keys),),
        )
    )


def apply(tx: Transaction, action: Action, records: dict[int, int], reason: str | None, actor: str) -> None:
    if not records:
        return
    seq = journal.write(tx, action, journal.name_records(list(records)), reason, actor)
    trainer = tx.policy.counted_as if action == "reset" else None
    by_item = {item: key for key, item in records.items()}
    tx.many("INSERT INTO fs_marks VALUES (?, ?, ?, ?)", [(item, seq, key, trainer) for item, key in by_item.items()])
    standing.restate_items(tx, by_item)
