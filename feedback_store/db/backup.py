"""A consistent copy of a store that may be in use."""

import glob
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import cast

from ..errors import UsageError
from ..files import replacing
from .engine import Database


def upgrade_backup(store: Path, revision: str) -> Path:
    return store.with_name(f"{store.name}.{revision}.bak")


def upgrade_backups(store: Path) -> list[Path]:
    return sorted(store.parent.glob(upgrade_backup(Path(glob.escape(store.name)), "[0-9]" * 4).name))


def back_up_to_new_file(db: Database, path: Path) -> None:
    if path.exists():
        raise UsageError(f"{path} exists: give the backup a new name")
    back_up(db, path)


def back_up(db: Database, path: Path) -> None:
    with replacing(path) as draft, db.connection() as connection, closing(sqlite3.connect(draft)) as copy:
        cast(sqlite3.Connection, connection.connection.driver_connection).backup(copy)
