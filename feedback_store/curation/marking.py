"""An operator's exclude, include and reset."""

from dataclasses import dataclass

from ..db import journal
from ..db.engine import Database
from ..db.keys import id_of
from ..db.selection import Selection
from ..pool import marks


@dataclass(frozen=True)
class Changed:
    matched: int
    ids: list[str]
    """Those of the matched records that the action changes. The rest were so already, or are unreplayable."""


def mark(db: Database, action: journal.Action, selection: Selection, reason: str | None, dry_run: bool) -> Changed:
    with db.read() if dry_run else db.write() as tx:
        keys = selection.everything(tx)
        records = marks.affected(tx, action, keys)
        if not dry_run:
            marks.apply(tx, action, records, reason, journal.operator())
    return Changed(len(keys), [id_of(key) for key in records])
