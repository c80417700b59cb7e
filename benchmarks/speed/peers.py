"""Other ways to do the same work. As a command: peers.py duckdb|bare LOG DATABASE."""

import json
import random
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path


def duckdb_load(log: Path, database: Path) -> None:
    import duckdb

    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE events AS FROM read_json(?, format = 'newline_delimited')", [str(log)])


def bare_inserts(log: Path, database: Path) -> None:
    """The floor for SQLite from Python: raw lines in one transaction, with no parsing and no index."""
    with closing(sqlite3.connect(database)) as connection, connection, log.open("rb") as file:
        connection.execute("CREATE TABLE events (raw)")
        connection.executemany("INSERT INTO events VALUES (?)", zip(file))


def pick_by_parsing(log: Path) -> object:
    """Trainfer's way: read the whole log for each pick. It stores nothing."""
    with log.open("rb") as file:
        feedback = [line for line in map(json.loads, file) if line["kind"] == "feedback"]
    now = time.time()
    return random.choices(feedback, [2 ** ((line["ts"] - now) / 86_400) for line in feedback])


def pick_by_scanning(store: Path) -> object:
    """One weighted pick by an SQL scan of the narrow table of records. It stores nothing."""
    with closing(sqlite3.connect(store)) as connection:
        return connection.execute(
            """SELECT id FROM fs_records WHERE standing = 'open'
            ORDER BY time / 86400 * ln(2) - ln(-ln(random() / 1.85e19 + 0.5)) DESC LIMIT 1"""
        ).fetchone()


if __name__ == "__main__":
    {"duckdb": duckdb_load, "bare": bare_inserts}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
