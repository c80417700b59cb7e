"""Reads a file of CSV, JSON Lines or one JSON array as a stream of rows."""

import codecs
import csv
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, UsageError
from ..progress import Progress
from .json_window import MAX_ROW_CHARACTERS, TOO_LONG, JsonWindow

_CHUNK = 2**18
_ROWS_PER_REPORT = 2000
_TITLE_ROWS = 30
_DELIMITERS = ",;\t|"


class Row(NamedTuple):
    place: str
    """Such as `line 7` or `item 3`."""
    cells: dict[str, Any]
    """By the column's plain name."""


@lru_cache(maxsize=2000)
def plain_name(column: str) -> str:
    """`Corrected Answer`, `correctedAnswer` and `corrected-answer` are all `corrected_answer`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", column))
    return re.sub(r"[\W_]+", "_", words.casefold()).strip("_") or column.strip()


class Source:
    def __init__(self, path: Path, encoding: str | None, is_column: Callable[[str], bool]) -> None:
        """`is_column` tells a table's header from the titles above it."""
        self.path = path
        self._is_column = is_column
        try:
            self._encoding = encoding and codecs.lookup(encoding).name
            "".encode(self._encoding or "utf-8")
        except LookupError:
            raise UsageError(f"the encoding {encoding!r} is unknown: try cp1252") from None

    def rows(self, progress: Progress | None = None) -> Iterator[Row]:
        """From the top, each time. Blank rows are left out."""
        with self._opened() as text:
            start = text.read(_CHUNK).lstrip()
            text.seek(0)
            read = {"[": self._items, "{": self._lines}.get(start[:1], self._table)
            size = self.path.stat().st_size
            for count, row in enumerate(read(text), 1):
                if progress and count % _ROWS_PER_REPORT == 0:
                    progress(min(os.lseek(text.fileno(), 0, os.SEEK_CUR), size - 1), size)
                yield row

    def error(self, place: str, problem: str) -> InputError:
        return InputError(f"{self.path}, {place}: {problem}")

    @contextmanager
    def _opened(self) -> Iterator[TextIOWrapper]:
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"{self.path} is not a regular file: give the file itself")
        try:
            with self.path.open("rb") as file:
                start = file.peek(4)[:4]
                if start.startswith((b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf\x11\xe0", b"PAR1")):
                    raise InputError(f"{self.path} is a workbook or is packed: save it as CSV (UTF-8), or unpack it")
                yield TextIOWrapper(file, self._encoding or json.detect_encoding(start))
        except UnicodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end] if isinstance(error, UnicodeDecodeError) else b""
            raise InputError(
                f"{self.path} is not {self._encoding or 'UTF-8'} (near {near!r}): "
                "save it as UTF-8, or name its encoding, as in --encoding cp1252"
            ) from None
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; check the path") from error

    def _row(self, place: str, value: Any) -> Row:
        if not isinstance(value, dict):
            raise self.error(place, "it is not a JSON object")
        cells = {plain_name(name): cell for name, cell in value.items()}
        if len(cells) < len(value):
            raise self.error(place, "two of its fields have the same name but for letter case or spacing")
        return Row(place, cells)

    def _bounded_lines(self, text: TextIOWrapper) -> Iterator[str]:
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARACTERS), ""), 1):
            if len(line) == MAX_ROW_CHARACTERS:
                raise self.error(f"line {number}", TOO_LONG)
            yield line

    def _lines(self, text: TextIOWrapper) -> Iterator[Row]:
        for number, line in enumerate(self._bounded_lines(text), 1):
            if line.strip():
                try:
                    value = json.loads(line)
                except (ValueError, RecursionError) as error:
                    advice = "put each object on one line, or all of them in one array"
                    raise self.error(f"line {number}", f"{_invalid(error)}: {advice}") from None
                yield self._row(f"line {number}", value)

    def _items(self, text: TextIOWrapper) -> Iterator[Row]:
        window, number = JsonWindow(text), 0
        window.take("[")
        while not window.take("]"):
            number += 1
            try:
                if number > 1 and not window.take(","):
                    raise ValueError("a comma or the closing bracket is missing")
                value = window.value()
            except (ValueError, RecursionError) as error:
                if isinstance(error, UnicodeError):
                    raise
                raise self.error(f"item {number}", _invalid(error)) from None
            yield self._row(f"item {number}", value)
        if not window.take(""):
            raise self.error(f"after item {number}", "there is more after the array: give each array a file of its own")

    def _table(self, text: TextIOWrapper) -> Iterator[Row]:
        delimiter, titles = self._find_header(text)
        lines = islice(self._bounded_lines(text), titles, None)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        place = f"line {titles + 1}"
        try:
            header = next(reader, [])
            names = [plain_name(name) for name in header]
            if twice := [name for name in names if name and names.count(name) > 1]:
                raise self.error(place, f"two columns are called {twice[0]}: rename one")
            while place := f"line {titles + reader.line_num + 1}":
                cells = next(reader)
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise self.error(
                        place, f"it has more cells than the header: put texts with {delimiter!r} in quotes"
                    )
                if any(cell.strip() for cell in cells) and cells != header:
                    yield Row(place, dict.fromkeys(names, "") | dict(zip(names, cells, strict=False)))
        except StopIteration:
            return
        except csv.Error as error:
            raise self.error(
                place, f"it is not valid CSV ({error}): check its quotes, or if it is JSON, remove all before it"
            ) from None

    def _find_header(self, text: TextIOWrapper) -> tuple[str, int]:
        """The delimiter, and the lines above the first that has most of the names that we know."""
        first = [line[:_CHUNK].replace("\0", "") for line in islice(self._bounded_lines(text), _TITLE_ROWS)]
        text.seek(0)

        def fit(candidate: tuple[str, int]) -> tuple[int, int, int]:
            cells = first[candidate[1]].split(candidate[0])
            known = sum(self._is_column(plain_name(cell)) for cell in cells)
            return known if len(cells) > 1 else 0, min(len(cells), 2), -candidate[1]

        candidates = [(delimiter, line) for line in range(len(first)) for delimiter in _DELIMITERS]
        likely = [candidate for candidate in candidates if fit(candidate)[0] > 1]
        top = min((line for _, line in likely), default=None)
        return max([one for one in candidates if top in (None, one[1])], key=fit, default=(",", 0))


def _invalid(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"it is not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)
