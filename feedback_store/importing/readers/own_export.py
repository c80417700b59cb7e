"""What `export` writes as `jsonl` or `csv`."""

from collections.abc import Iterator

from ...formats import without_formula_guard
from ...lines import EXPORT_COLUMNS, TEXT_FIELDS, number_of
from ...rules.statuses import RecordStatus
from .. import cells as reading_cells
from ..messages import messages_in
from ..reading import BadRowError, Cells, Entry, Options, Reader
from ..source import Source

NAME = "an export of feedback-store"
COLUMNS = EXPORT_COLUMNS
_TEXTS = (*TEXT_FIELDS, "value", "response_id", "model", "user")


def recognises(cells: Cells) -> bool:
    return cells.keys() >= set(COLUMNS)


def reader(source: Source, options: Options) -> Reader:
    def read(cells: Cells) -> Iterator[Entry]:
        if "age_hours" not in cells:  # only CSV lacks it
            cells = {
                name: without_formula_guard(cell) if isinstance(cell, str) else cell for name, cell in cells.items()
            }
        history = messages_in(cells.get("history"))
        if history is None and cells.get("history"):
            raise BadRowError("its history is no list of messages")
        time = cells.get("time")
        line = {
            "kind": "feedback",
            "ts": time if type(time) is float else reading_cells.time(time, "time", options.day_first),
            "feedback_kind": cells.get("kind"),
            **{name: cells.get(name) for name in _TEXTS},
            "weight": number_of(cells.get("weight")),
            "reason": cells.get("rating_reason"),
            "history": history,
            "unusable": None if cells.get("objective") else cells.get("reason"),
        }
        status = str(cells.get("status")).strip().lower()
        excluded = cells.get("exclusion") or (
            cells.get("reason") or status if status == RecordStatus.EXCLUDED else None
        )
        given = {name: value for name, value in line.items() if value not in (None, "")}
        yield Entry(given, excluded and str(excluded), status == RecordStatus.SUPERSEDED)

    return Reader(read)
