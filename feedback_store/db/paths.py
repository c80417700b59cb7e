"""The paths that logs were read from, and how far each was read."""

from sqlalchemy import insert, select

from .query import parameter, values
from .schema import files
from .transaction import Transaction

_POSITION = values(int, select(files.c.position).where(files.c.path == parameter("path")))
_NOTE = insert(files).prefix_with("OR REPLACE")
_LATEST_FIRST = values(str, select(files.c.path).order_by(files.c.time.desc()))


def position(tx: Transaction, path: str) -> int | None:
    """None if no log has ever been read there."""
    return tx.first(_POSITION, path=path)


def note(tx: Transaction, path: str, reached: int) -> None:
    tx.run(_NOTE, path=path, position=reached, time=tx.now)


def latest(tx: Transaction) -> str | None:
    return tx.first(_LATEST_FIRST)


def every(tx: Transaction) -> list[str]:
    return tx.all(_LATEST_FIRST)
