"""Opens a store, and upgrades it first if it is older."""

import os
import time
from pathlib import Path

from ..db.engine import Database
from ..progress import Progress
from ..times import Clock
from .formats import Formats


def database(path: Path, formats: Formats, clock: Clock = time, progress: Progress | None = None) -> Database:
    def prepare(db: Database, may_be_new: bool) -> None:
        if os.path.lexists(db.path):
            with db.transaction("BEGIN") as tx:
                if formats.is_current(db, tx):
                    return
        formats.revision(db, may_be_empty=may_be_new)  # refuses what is no store
        from .migrating import migrate  # most commands need none of it

        migrate(db, formats, progress)

    return Database(path, prepare, clock)
