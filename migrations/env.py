"""Runs migrations inside the product's transaction or, from the alembic command, on `-x db=PATH`."""

import warnings
from pathlib import Path

from alembic import context
from sqlalchemy import Connection

from feedback_store.db.schema import metadata
from feedback_store.upgrading import opening
from feedback_store.upgrading.formats import Formats


def migrate(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        render_as_batch=True,
        # The search index is a virtual table, which SQLAlchemy cannot describe.
        include_name=lambda name, kind, _: kind != "table" or not str(name).startswith("fs_search"),
    )
    with context.begin_transaction(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Skipped unsupported reflection of expression-based index fs_records_log")
        context.run_migrations()


if connection := context.config.attributes.get("connection"):
    migrate(connection)
else:
    database = opening.database(Path(context.get_x_argument(as_dictionary=True).get("db", "feedback.db")), Formats())
    database.create_file()
    with database.transaction("BEGIN IMMEDIATE") as tx:
        migrate(tx.connection)
