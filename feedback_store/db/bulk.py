"""Inserts many rows at once, straight through the driver."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from types import NoneType
from typing import Any

from sqlalchemy import Connection, TableClause

# Few sizes, as SQLite compiles each. Few statements, as each has to wait for the thread that parses.
_ROWS_PER_INSERT = [2**power for power in reversed(range(11))]


def insert(connection: Connection, table: TableClause, columns: Mapping[str, Sequence[Any]]) -> None:
    filled = {name: ready for name, cells in columns.items() if (ready := _quick_to_bind(cells))}
    width, count = len(filled), len(next(iter(filled.values())))
    flat: list[Any] = [None] * (width * count)
    for place, cells in enumerate(filled.values()):
        flat[place::width] = cells
    # OR FAIL spares each statement a journal of its own. An error rolls the whole transaction back anyway.
    start = f"INSERT OR FAIL INTO {table.name} ({', '.join(table.c[name].name for name in filled)}) VALUES "
    row, done = f"({', '.join('?' * width)})", 0
    for size in _ROWS_PER_INSERT:
        firsts = range(done, count - size + 1, size)
        if groups := [tuple(flat[first * width : (first + size) * width]) for first in firsts]:
            connection.exec_driver_sql(start + ", ".join([row] * size), groups)
            done += len(groups) * size


def _quick_to_bind(cells: Sequence[Any]) -> Sequence[Any]:
    """The driver takes ten times as long over None, bytes or an enumeration. Empty for a column of only None."""
    types = set(map(type, cells))
    if types == {NoneType}:
        return ()
    if types == {bytes}:
        return list(map(bytearray, cells))
    plain: dict[Any, Any] = {member: member.value for kind in types if issubclass(kind, Enum) for member in kind}
    if NoneType in types:
        plain[None] = math.nan  # which SQLite stores as NULL
    return list(map(plain.get, cells, cells)) if plain else cells
