"""Checks each stored line: against its checksum, against what was derived from it, and against the log itself."""

from contextlib import closing
from pathlib import Path
from typing import Any

from ..db.transaction import Transaction
from ..db.vocabulary import record_id
from ..errors import MismatchError
from ..ingest import identity, tombstones
from ..ingest.batch import OVERSIZED
from ..ingest.feedback import completed, derive
from ..ingest.logfile import LogFile
from ..pool.standing import Record
from ..records import (
    TEXT_FIELDS,
    BadLineError,
    Line,
    checksum,
    feedback_kind,
    is_feedback,
    link_key,
    name_of,
    parse_line,
    time_of,
)
from ..routing import digest_of, route

_EVERY_LINE = f"""
SELECT l.id, l.time, l.kind, l.checksum, l.error, l.erased, l.raw,
    (SELECT json_group_array(DISTINCT digest) FROM fs_draws WHERE item = r.item),
    {", ".join(f"r.{name}" for name in Record._fields)}, t.id, {", ".join(f"t.{name}" for name in TEXT_FIELDS)}
FROM fs_lines AS l LEFT JOIN fs_records AS r ON r.id = l.id LEFT JOIN fs_texts AS t ON t.id = l.id"""


def check_stored(tx: Transaction) -> int:
    """Returns the number of lines."""
    count = 0
    for row in tx.stream(_EVERY_LINE):
        count += 1
        if problem := _problem(tx, *row):
            raise MismatchError(f"line {record_id(row[0])} {problem}")
    lost = tx.value(
        """SELECT id FROM fs_records WHERE id NOT IN (SELECT id FROM fs_lines)
        UNION ALL SELECT tail FROM fs_logs WHERE tail NOT IN (SELECT id FROM fs_lines)"""
    )
    if lost is not None:
        raise MismatchError(f"line {record_id(lost)} is missing")
    return count


def check_against(tx: Transaction, path: Path) -> int:
    """Returns how many of the file's bytes come after what is mirrored. A live log may well have some."""
    with closing(LogFile(path)) as file:
        comparisons = [identity.compare(tx, file, log.id) for log in identity.relatives(tx, file)]
        place, lacking = max(
            comparisons, key=lambda found: (found[0].offset, found[1] is None), default=(identity.Place(), None)
        )
        rest = next(file.blocks(place.offset))
        if rest and place.last is None:
            raise MismatchError(f"{path} begins with a line that no mirrored log begins with: `ingest` it")
        if rest and lacking:
            offset = rest.oversized.offset if rest.oversized else rest.lines[0][0]
            raise MismatchError(f"{path} differs from log {place.parent} at byte {offset}")
        return max(file.stat().st_size - file.on_disk(place.offset), 0) if rest else 0


def _problem(
    tx: Transaction,
    key: int,
    time: float,
    kind: str,
    stored_checksum: int,
    error: str,
    erased: int,
    raw: bytes,
    digests: str,
    *derived: Any,
) -> str | None:
    record, texts = derived[: len(Record._fields)], derived[len(Record._fields) :]
    if erased or error == OVERSIZED:
        return "should hold no text, but does" if raw or any(texts[1:]) else None
    if checksum(raw) != stored_checksum:
        return "was changed after it was mirrored"
    try:
        line = parse_line(raw)
    except BadLineError:
        return None if error else "is stored as parsed, but is no JSON object"
    own_time = time_of(line.get("ts"))
    if error or kind != name_of(line.get("kind")) or (own_time is not None and time > own_time):
        return "has a kind, time or error that its text does not give"
    if not is_feedback(line, kind):
        return None if record[0] is None else "is no feedback, but has a record"
    if derive(tx, key, time, raw, line) != (record, None if texts[0] is None else texts):
        return None if _borrowed_from_erased_chat(tx, line) else "has no record, or one that its text does not give"
    if digests != "[]" and digests != f'["{digest_of(route(feedback_kind(line), completed(tx, key, line)))}"]':
        return "gives another spec than its replays sent"
    return None


def _borrowed_from_erased_chat(tx: Transaction, line: Line) -> bool:
    borrowed = not (line.get("prompt") and line.get("response"))
    return borrowed and bool(tombstones.buried(tx, [link_key("chat", line.get("response_id"))]))
