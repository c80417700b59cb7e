"""An operator's exclude, include and reset."""

from dataclasses import dataclass
from typing import Literal

from ..db import journal
from ..db.engine import Database
from ..db.filters import Selection
from ..db.transaction import json_list
from ..db.vocabulary import record_id
from ..formats import counted
from ..pool import standing

Action = Literal["exclude", "include", "reset"]
_WOULD_CHANGE = {
    "exclude": "r.slot IS NOT NULL AND i.exclusion IS NULL",
    "include": "r.slot IS NOT NULL AND i.exclusion IS NOT NULL",
    "reset": "r.slot IS NOT NULL AND (i.replays > 0 OR i.due IS NOT NULL)",
}
_IDS_TO_NAME = 5


@dataclass(frozen=True)
class Changed:
    matched: int
    ids: list[str]
    """Those of the matched records that the action changes. The rest were so already, or are unreplayable."""


def mark(db: Database, action: Action, selection: Selection, reason: str | None, dry_run: bool) -> Changed:
    with db.read() if dry_run else db.write() as tx:
        keys = selection.everything(tx)
        rows = tx.all(
            f"""SELECT r.item, r.id FROM json_each(?) AS k CROSS JOIN fs_records AS r ON r.id = k.value
            LEFT JOIN fs_items AS i ON i.item = r.item WHERE {_WOULD_CHANGE[action]}""",
            (json_list(keys),),
        )
        ids = [record_id(key) for _, key in rows]
        if rows and not dry_run:
            seq = journal.write(tx, action, name_records(ids), reason, journal.operator())
            trainer = tx.policy.counted_as if action == "reset" else None
            items = dict(rows)
            tx.many(
                "INSERT INTO fs_marks VALUES (?, ?, ?, ?)", [(item, seq, key, trainer) for item, key in items.items()]
            )
            standing.restate_items(tx, items)
    return Changed(len(keys), ids)


def name_records(ids: list[str]) -> str:
    """For the journal. Never the filter: a search may be the very text that is erased later."""
    more = ", ..." if len(ids) > _IDS_TO_NAME else ""
    return f"{counted(len(ids), 'record')}: {', '.join(ids[:_IDS_TO_NAME])}{more}"
