"""Creates a store, or brings an older one up to date in one transaction."""

import time

from alembic import command
from alembic.config import Config
from sqlalchemy.exc import OperationalError

from ..errors import StoreError
from ..files import OWNER_ONLY
from .backup import back_up
from .engine import BUSY_TIMEOUT_S, Database
from .locks import FOLLOWING
from .transaction import Transaction

_OUR_VIEWS = ("events", "feedback", "replays", "tests", "decisions")


def upgrade(db: Database) -> None:
    if db.path.stat().st_size == 0:  # perhaps made by `touch`
        db.path.chmod(OWNER_ONLY)
    _switch_to_wal(db)
    with db.transaction("BEGIN IMMEDIATE") as tx:
        revision = db.revision_in(tx)
        if revision == db.revisions[-1]:  # another process got here first
            return
        if revision is not None:
            if db.locks.is_held(FOLLOWING):
                raise StoreError(f"{db.path} needs an upgrade, but an older scheduler is using it: stop that first")
            back_up(db, db.path.with_name(f"{db.path.name}.{revision}.bak"))
        own = _set_aside_users_objects(tx)
        config = Config(attributes={"connection": tx.connection})
        config.set_main_option("script_location", str(db.migrations).replace("%", "%%"))
        command.upgrade(config, "head")
        for sql in own:
            tx.run(sql)


def _switch_to_wal(db: Database) -> None:
    # This pragma ignores the busy timeout.
    deadline = time.monotonic() + BUSY_TIMEOUT_S
    with db.connection() as connection:
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                return
            except OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _set_aside_users_objects(tx: Transaction) -> list[str]:
    """Rebuilding a table fails under a view, and silently loses triggers and parts of indexes."""
    objects = [
        row
        for row in tx.all(
            """SELECT type, name, sql FROM sqlite_master
            WHERE sql IS NOT NULL AND name NOT GLOB 'fs_*'
                AND (type IN ('view', 'trigger') OR type = 'index' AND tbl_name GLOB 'fs_*')
            ORDER BY type = 'trigger', rowid"""
        )
        if row.name not in _OUR_VIEWS
    ]
    quote = tx.connection.dialect.identifier_preparer.quote_identifier
    for row in reversed(objects):
        tx.run(f"DROP {row.type} {quote(row.name)}")
    return [row.sql for row in objects]
