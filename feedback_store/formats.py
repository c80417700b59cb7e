"""Keeps users' text as text in a terminal, in JSON and in a spreadsheet."""

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from io import StringIO
from typing import Any

# What a terminal obeys, reorders text by or cannot encode, less the tab and the line feed.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def printable(text: str) -> str:
    """Spells out control codes, the way JSON does."""
    return _CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text)


def json_line(value: Any) -> str:
    """Strict JSON on one line, safe to print."""
    try:
        return printable(_encode(value))
    except (TypeError, ValueError):
        return printable(_encode(_jsonable(value)))


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _jsonable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)):
        return as_text(value)
    return value


def as_text(value: Any) -> str:
    if value is None:
        return ""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def csv_lines(rows: Iterable[Sequence[Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    lines = StringIO()
    csv.writer(lines).writerows([_cell(value) for value in row] for row in rows)
    return lines.getvalue()


def without_formula_guard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _cell(value: Any) -> Any:
    if not isinstance(value, str | bytes):
        return value
    text = as_text(value)
    return "'" + text if _FORMULA.match(text) else text


def either(words: Iterable[str]) -> str:
    *rest, last = words
    return f"{', '.join(rest)} or {last}" if rest else last


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{total:,} {name}" for name, total in counts.items() if total)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
