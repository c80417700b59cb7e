"""Streams a selection out as training data or as a table."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any, Self, TextIO

from sqlalchemy import select

from ..db import paths
from ..db.engine import Database
from ..db.query import each, values
from ..db.schema import lines
from ..db.selection import Selection, one_of
from ..db.transaction import Transaction
from ..errors import UsageError
from ..files import replacing, same_file
from ..formats import csv_lines, json_line
from ..ingest.stored_lines import earlier_turns
from ..rules.kinds import CORRECTIONS
from ..rules.statuses import RecordStatus
from ..times import show_time
from .listing import feedback_rows

Row = dict[str, Any]
FORMATS = ("kto", "sft", "dpo", "jsonl", "csv")
_RECORDS_PER_READ = 500
_BYTES_PER_READ = 2**22
_CSV_COLUMNS = (
    *("id", "log", "byte_offset", "time", "kind", "value", "prompt", "response", "better_response", "critique"),
    *("weight", "objective", "status", "reason", "replays", "response_id", "history"),
)
_keys = each("keys")
_SIZES = values(int, select(lines.c.size).select_from(_keys.join(lines, lines.c.id == _keys.c.value)))


class _LeftOutError(Exception):
    pass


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

    def __post_init__(self) -> None:
        self.format = one_of("format", self.format, FORMATS)

    def __iter__(self) -> Iterator[str]:
        if self.format == "csv":
            yield "\ufeff" + csv_lines([_CSV_COLUMNS])  # without the mark, Excel does not read UTF-8
        for rows in self._reads():
            shaped = list(self._shape(rows))
            self.written += len(shaped)
            if self.format == "csv":
                yield csv_lines([[row[name] for name in _CSV_COLUMNS] for row in shaped])
            elif shaped:
                yield "".join(f"{json_line(row)}\n" for row in shaped)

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
                rows, turns = feedback_rows(tx, keys), earlier_turns(tx, keys)
            yield [{**row, "history": turns.get(key, [])} for key, row in zip(keys, rows, strict=True)]
            last = keys[-1]

    def _shape(self, rows: list[Row]) -> Iterator[Row]:
        for row in rows:
            try:
                yield _SHAPES[self.format](row)
            except _LeftOutError as why:
                self.left_out[str(why)] += 1
            else:
                if self.format == "kto":
                    self.labels[row["value"]] += 1


def _first_that_fit(tx: Transaction, keys: list[int]) -> list[int]:
    sizes = tx.all(_SIZES, keys=keys)
    return keys[: max(bisect(list(accumulate(sizes)), _BYTES_PER_READ), 1)]


def _table_row(row: Row) -> Row:
    return row | {"time": show_time(row["time"]), "history": json_line(row["history"]) if row["history"] else None}


def _prompt(row: Row) -> Row:
    # A record that only the current trainer cannot take still has an objective.
    if row["status"] in (RecordStatus.SUPERSEDED, RecordStatus.EXCLUDED) or row["objective"] is None:
        raise _LeftOutError(row["status"])
    return {"prompt": [*row["history"], {"role": "user", "content": row["prompt"]}]}


def _answer(text: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": text}]


def _better(row: Row) -> str:
    if row["kind"] not in CORRECTIONS:
        raise _LeftOutError("no better response")
    better: str = row["better_response"]
    return better


def _kto(row: Row) -> Row:
    prompt = _prompt(row)
    if row["value"] is None:
        raise _LeftOutError("no verdict")
    return prompt | {"completion": _answer(row["response"]), "label": row["value"] == "up"}


def _sft(row: Row) -> Row:
    return _prompt(row) | {"completion": _answer(_better(row))}


def _dpo(row: Row) -> Row:
    prompt, better = _prompt(row), _better(row)
    if not row["response"]:
        raise _LeftOutError("no original response")
    if better.strip() == row["response"].strip():
        raise _LeftOutError("equal sides")
    return prompt | {"chosen": _answer(better), "rejected": _answer(row["response"])}


_SHAPES: dict[str, Callable[[Row], Row]] = {"kto": _kto, "sft": _sft, "dpo": _dpo, "jsonl": dict, "csv": _table_row}
