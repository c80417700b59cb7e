"""Tells which format a store has, and whether that is all up to date. It changes nothing."""

import os
from pathlib import Path

from sqlalchemy import text

from ..db import views
from ..db.engine import Database
from ..db.query import values
from ..db.transaction import Transaction
from ..errors import StoreError
from ..rules.version import RULES, is_newer

APPLICATION_ID = int.from_bytes(b"FBST")
_APPLICATION_ID = values(int, text("PRAGMA application_id"))
_OBJECTS = values(int, text("SELECT count(*) FROM sqlite_master"))
_REVISION = values(str, text("SELECT version_num FROM alembic_version"))


class Formats:
    """The formats that a folder of migrations knows."""

    def __init__(self, folder: Path | None = None) -> None:
        package = Path(__file__).parent.parent
        # Inside the package in a wheel, beside it in a checkout.
        self.folder = folder or (package if (package / "migrations").is_dir() else package.parent) / "migrations"
        # File names give the revisions, so a store that is up to date never loads Alembic.
        self.revisions = sorted(file.name.split("_")[0] for file in self.folder.glob("versions/[0-9]*.py"))
        self.newest = self.revisions[-1]

    def revision(self, db: Database, may_be_empty: bool = False) -> str | None:
        revision = None
        if os.path.lexists(db.path):
            with db.transaction("BEGIN") as tx:
                revision = self.revision_in(db, tx)
        if revision is None and not may_be_empty:
            raise StoreError(f"there is no store at {db.path}: give --db, or make one with `ingest` or `run`")
        return revision

    def revision_in(self, db: Database, tx: Transaction) -> str | None:
        if tx.one(_APPLICATION_ID) != APPLICATION_ID:
            if tx.one(_OBJECTS):
                raise StoreError(f"{db.path} is another program's database: choose another --db")
            return None
        revision = tx.one(_REVISION)
        if revision not in self.revisions:
            raise StoreError(f"{db.path} has the newer format {revision}: upgrade feedback-store to open it")
        return revision

    def is_current(self, db: Database, tx: Transaction) -> bool:
        if self.revision_in(db, tx) != self.newest:
            return False
        if tx.state.rules and is_newer(tx.state.rules):
            raise StoreError(f"{db.path} follows the newer rules {tx.state.rules}: upgrade feedback-store to open it")
        return (tx.state.rules, tx.state.views) == (RULES, views.version())
