"""Holds what a file brings, on disk and outside the store, until all of it has been read and found good."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..errors import StoreError


class Spooled(NamedTuple):
    raw: bytes
    content: int
    """A hash of all that it says."""
    import_id: str | None
    excluded: str | None
    superseded: bool


class Spool:
    def __init__(self) -> None:
        self._scratch = sqlite3.connect("")  # a file that has no name, and so cannot be left behind
        self._scratch.execute("CREATE TABLE spool (raw, content, import_id, excluded, superseded)")

    def close(self) -> None:
        self._scratch.close()

    def fill(self, entries: Iterable[Spooled]) -> None:
        try:
            self._scratch.executemany("INSERT INTO spool VALUES (?, ?, ?, ?, ?)", entries)
            self._scratch.executescript(
                """CREATE TABLE repeats (place INTEGER PRIMARY KEY, earlier);
                INSERT INTO repeats SELECT * FROM (
                    SELECT rowid, row_number() OVER (PARTITION BY content ORDER BY rowid) - 1 AS earlier FROM spool
                ) WHERE earlier"""
            )
        except sqlite3.Error as error:
            raise StoreError(f"cannot write a temporary file ({error}): free some space, or set TMPDIR") from error

    def read(self, backwards: bool) -> Iterator[tuple[Spooled, int]]:
        """Each with the number of entries before it that say the very same."""
        found = self._scratch.execute(
            "SELECT spool.*, coalesce(earlier, 0) FROM spool LEFT JOIN repeats ON place = spool.rowid "
            f"ORDER BY spool.rowid {'DESC' if backwards else ''}"
        )
        return ((Spooled(*row[:-1]), row[-1]) for row in found)
