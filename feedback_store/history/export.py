"""Streams a selection out as training data or as a table."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TextIO

from sqlalchemy import func, select

from ..db import paths
from ..db.engine import Database
from ..db.query import among, each, pairs, values
from ..db.schema import items, journal, lines, records
from ..db.selection import Selection, one_of
from ..db.transaction import Transaction
from ..errors import UsageError
from ..files import replacing, same_file
from ..formats import csv_lines, json_line
from ..ingest.stored_lines import earlier_turns
from . import pairing
from .listing import Amount, feedback_rows
from .shapes import CSV_COLUMNS, SHAPES, LeftOutError, Row

FORMATS = tuple(SHAPES)
CELL_CHARACTERS = 32_767  # Excel's limit
TRL_TOKENS = 1024  # its default `max_length`
_BYTES_PER_TOKEN = 4
_RECORDS_PER_READ = 500
_RECORDS_TO_SIZE = 2000
_BYTES_PER_READ = 2**22
_keys = each("keys")
_SIZES = values(int, select(lines.c.size).select_from(_keys.join(lines, lines.c.id == _keys.c.value)))
_EXCLUSIONS = pairs(
    select(
        records.c.id, func.printf("excluded by %s", journal.c.actor).concat(func.coalesce(": " + journal.c.reason, ""))
    )
    .select_from(records.join(items, items.c.item == records.c.item).join(journal, journal.c.seq == items.c.exclusion))
    .where(among(records.c.id, "keys"))
)


@dataclass
class Export:
    """Iterate over it for the text, in id order. The counts are complete once the iteration is."""

    _db: Database = field(repr=False)
    _selection: Selection = field(repr=False)
    format: str
    written: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """By reason."""
    labels: Counter[str] = field(default_factory=Counter)
    """For `kto`: how many are `up` and `down`."""
    too_long: int = 0
    """Rows that are written whole, but that a spreadsheet would cut or, going by their size, TRL would by default."""

    def __post_init__(self) -> None:
        self.format = one_of("format", self.format, FORMATS)

    def __iter__(self) -> Iterator[str]:
        if self.format == "csv":
            yield "\ufeff" + csv_lines([CSV_COLUMNS])  # without the mark, Excel does not read UTF-8
        for rows in self._reads():
            shaped = list(self._shape(rows))
            self.written += len(shaped)
            if self.format == "csv":
                yield csv_lines([[row[name] for name in CSV_COLUMNS] for row in shaped])
            elif shaped:
                yield "".join(f"{json_line(row)}\n" for row in shaped)

    def size(self) -> Amount:
        """The rows that it would have, going by its first records."""
        read = made = 0
        for rows in self._reads():
            if read >= _RECORDS_TO_SIZE:
                return Amount(made, exact=False)
            read, made = read + len(rows), made + sum(1 for _ in self._shape(rows))
        return Amount(made, exact=True)

    def write(self, to: Path | TextIO) -> Self:
        if not isinstance(to, Path):
            for text in self:
                to.write(text)
            return self
        with self._db.read() as tx:
            logs = paths.every(tx)
        if any(
            same_file(to, Path(path)) for path in (*logs, *(f"{self._db.path}{end}" for end in ("", "-wal", "-shm")))
        ):
            raise UsageError(f"{to} is the store or a mirrored log: choose another file")
        with replacing(to) as draft, draft.open("w", encoding="utf-8", newline="") as out:
            return self.write(out)

    def _reads(self) -> Iterator[list[Row]]:
        """No transaction is open while the caller has the rows, so a slow reader cannot make the WAL grow."""
        last = -1
        while True:
            with self._db.read() as tx:
                keys = self._selection.following(tx, last, _RECORDS_PER_READ)
                if not keys:
                    return
                keys = _first_that_fit(tx, keys)
                rows, more = feedback_rows(tx, keys), self._beyond_the_view(tx, keys)
            yield [{**row, **more[key]} for key, row in zip(keys, rows, strict=True)]
            last = keys[-1]

    def _beyond_the_view(self, tx: Transaction, keys: list[int]) -> dict[int, Row]:
        shape, turns = SHAPES[self.format], earlier_turns(tx, keys)
        exclusions = {} if shape.for_training else dict(tx.all(_EXCLUSIONS, keys=keys))
        more: dict[int, Row] = {key: {"history": turns.get(key, []), "exclusion": exclusions.get(key)} for key in keys}
        for key, response in pairing.opposites(tx, self._selection, keys).items() if shape.pairs else ():
            more[key]["opposite"] = response
        return more

    def _shape(self, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            try:
                shaped = SHAPES[self.format].row(row)
            except LeftOutError as why:
                self.left_out[str(why)] += 1
                continue
            if self.format == "kto":
                self.labels[row["value"]] += 1
            if shaped:
                self.too_long += self._is_too_long(shaped)
                yield shaped

    def _is_too_long(self, row: Row) -> bool:
        if self.format == "csv":
            return _longest_cell(row) > CELL_CHARACTERS
        return self.format in ("kto", "sft", "dpo") and _longest_example(row) > TRL_TOKENS * _BYTES_PER_TOKEN


def _first_that_fit(tx: Transaction, keys: list[int]) -> list[int]:
    sizes = tx.all(_SIZES, keys=keys)
    return keys[: max(bisect(list(accumulate(sizes)), _BYTES_PER_READ), 1)]


def _longest_cell(row: Row) -> int:
    return max(len(cell) for cell in row.values() if isinstance(cell, str))


def _longest_example(row: Row) -> int:
    """In bytes. The two sides of a pair are two examples."""
    sizes = {name: sum(len(turn["content"].encode()) for turn in _turns(part)) for name, part in row.items()}
    sides = [size for name, size in sizes.items() if name not in ("prompt", "input")]
    return sum(sizes.values()) - sum(sides) + max(sides)


def _turns(part: Any) -> list[Row]:
    return part["messages"] if isinstance(part, dict) else part if isinstance(part, list) else []
