"""The paths that logs were read from, and how far each was read."""

from .transaction import Transaction


def position(tx: Transaction, path: str) -> int | None:
    """None if no log has ever been read there."""
    found: int | None = tx.value("SELECT position FROM fs_files WHERE path = ?", (path,))
    return found


def note(tx: Transaction, path: str, reached: int) -> None:
    tx.run("REPLACE INTO fs_files VALUES (?, ?, ?)", (path, reached, tx.now))


def latest(tx: Transaction) -> str | None:
    path: str | None = tx.value("SELECT path FROM fs_files ORDER BY time DESC LIMIT 1")
    return path
