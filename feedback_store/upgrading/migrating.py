"""Brings a store's format, rules and views up to this version, in one transaction."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from ..db import views
from ..db.backup import back_up, upgrade_backup
from ..db.engine import BUSY_TIMEOUT_S, Database
from ..db.locks import FOLLOWING
from ..db.query import Query, values
from ..db.transaction import Transaction
from ..errors import StoreError
from ..files import OWNER_ONLY
from ..progress import Progress
from ..rules.version import RULES
from .formats import Formats

_USERS_OBJECTS = Query(
    text(
        """SELECT type, name, sql FROM sqlite_master
        WHERE sql IS NOT NULL AND name NOT GLOB 'fs_*'
            AND (type IN ('view', 'trigger') OR type = 'index' AND tbl_name GLOB 'fs_*')
        ORDER BY type = 'trigger', rowid"""
    ),
    lambda row: (str(row[0]), str(row[1]), str(row[2])),
)
_USERS_TABLES = values(str, text("SELECT lower(name) FROM sqlite_master WHERE type = 'table'"))


def migrate(db: Database, formats: Formats, progress: Progress | None) -> None:
    if db.path.stat().st_size == 0:  # perhaps made by `touch`
        db.path.chmod(OWNER_ONLY)
    _switch_to_wal(db)
    with db.transaction("BEGIN IMMEDIATE") as tx:
        revision = formats.revision_in(db, tx)
        if formats.is_current(db, tx):  # another process got here first
            return
        new_format = revision != formats.newest
        new_rules = new_format or tx.state.rules != RULES
        if revision is not None and new_rules:
            if db.locks.is_held(FOLLOWING):
                raise StoreError(f"{db.path} needs an upgrade, but an older scheduler is using it: stop that first")
            back_up(db, upgrade_backup(db.path, revision))
        with _views_made_anew(db, tx):
            if new_format:
                _run_migrations(tx, formats.folder)
            if tx.state.seq == 0:  # with no facts, there is nothing to derive
                tx.state.rules = RULES
            elif tx.state.rules != RULES:
                from .rebuild import rebuild  # slow to load

                rebuild(tx, progress)


def _run_migrations(tx: Transaction, folder: Path) -> None:
    from alembic import command  # slow to load
    from alembic.config import Config

    config = Config(attributes={"connection": tx.connection})
    config.set_main_option("script_location", str(folder).replace("%", "%%"))
    command.upgrade(config, "head")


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


@contextmanager
def _views_made_anew(db: Database, tx: Transaction) -> Iterator[None]:
    """Rebuilding a table fails under a view, and silently loses triggers and parts of indexes. So all step aside."""
    run, quote = tx.connection.exec_driver_sql, tx.connection.dialect.identifier_preparer.quote_identifier
    ours, found = views.definitions(), tx.all(_USERS_OBJECTS)
    for kind, name, _ in reversed(found):
        run(f"DROP {kind} {quote(name)}")
    yield
    taken = {name.lower() for _, name, sql in found if not views.is_ours(name, sql)} | set(tx.all(_USERS_TABLES))
    for name, select in ours.items():
        if name not in taken:
            run(f"CREATE VIEW {name} AS {select}")
    tx.state.views = views.version()
    for kind, name, sql in found:
        try:
            if not views.is_ours(name, sql):
                run(sql)
        except OperationalError as error:
            raise StoreError(
                f"your {kind} {name} in {db.path} does not fit the new format ({error.orig}): drop it, and try again"
            ) from None
