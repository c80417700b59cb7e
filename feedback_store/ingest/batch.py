"""Parses lines, and then stores them with all that follows from them."""

from dataclasses import dataclass, field
from typing import Any

from ..db import journal
from ..db.transaction import Transaction
from ..db.vocabulary import line_key, sql_words
from ..pool import standing
from ..records import (
    OUTCOME_KINDS,
    BadLineError,
    Line,
    checksum,
    is_feedback,
    link_key,
    name_of,
    parse_line,
    time_of,
)
from . import tombstones
from .feedback import derive
from .logfile import Block, Mark
from .outcomes import outcome_is_awaited, settle_from_log

OVERSIZED = "longer than 16 MiB; its bytes are not kept"


@dataclass
class Batch:
    end: int  # these two are the block's
    at_end: bool
    rows: list[tuple[Any, ...]] = field(default_factory=list)  # offset, kind, time, link, size, checksum, error, raw
    feedback: list[tuple[int, float, bytes, Line]] = field(default_factory=list)  # offset, time, raw, fields
    bad: list[tuple[int, str]] = field(default_factory=list)  # offset, reason

    def last_line(self) -> tuple[Mark, float]:
        offset, _, time, _, size, line_checksum, error, _ = self.rows[-1]
        return Mark(offset, size, line_checksum, whole=error is None), time


def parse(block: Block, time_before: float | None, now: float) -> Batch:
    batch = Batch(block.end, block.at_end)
    time = now if time_before is None else min(time_before, now)
    if mark := block.oversized:
        batch.rows.append((mark.offset, None, time, None, mark.size, mark.checksum, OVERSIZED, b""))
        batch.bad.append((mark.offset, OVERSIZED))
    for offset, raw in block.lines:
        try:
            line = parse_line(raw)
        except BadLineError as bad:
            batch.rows.append((offset, None, time, None, len(raw), checksum(raw), str(bad), raw))
            batch.bad.append((offset, str(bad)))
            continue
        if (own_time := time_of(line.get("ts"))) is not None:
            time = min(own_time, now)
        kind = name_of(line.get("kind"))
        link = None
        if kind == "inference":
            link = link_key("chat", line.get("response_id"))
        elif kind in OUTCOME_KINDS:
            link = link_key("step", line.get("batch_id"))
        elif is_feedback(line, kind):
            link = link_key("import", line.get("import_id"))
            batch.feedback.append((offset, time, raw, line))
        batch.rows.append((offset, kind, time, link, len(raw), checksum(raw), None, raw))
    return batch


def start_log(tx: Transaction, path: str | None, parent: int | None = None, start: int = 0) -> int:
    log: int = tx.value(
        """INSERT INTO fs_logs (path, parent, start, head) VALUES (?1, ?2, ?3, (SELECT head FROM fs_logs WHERE id = ?2))
        RETURNING id""",
        (path, parent, start),
    )
    fork = f", which differs from log {parent} after byte {start}" if parent else ""
    journal.write(tx, "new_log", f"log {log}: {path or 'added and imported feedback'}{fork}")
    return log


def store(tx: Transaction, log: int, batch: Batch) -> None:
    """The lines, the read position and the pool change together or not at all."""
    base, seq = line_key(log, 0), tx.next_seq()
    erased = tombstones.returning(tx, batch.rows)
    rows = batch.rows
    if erased:
        rows = [(*row[:-1], b"") if row[0] in erased else row for row in rows]
    # A replay is stored before it is sent, so a step that arrives while none awaits an outcome is never looked up.
    link = "?4" if outcome_is_awaited(tx) else f"iif(?2 IN {sql_words(OUTCOME_KINDS)}, NULL, ?4)"
    tx.many(
        f"""INSERT INTO fs_lines (id, kind, time, link, size, checksum, error, raw, seq)
        VALUES (?1 + {base}, ?2, ?3, {link}, ?5, ?6, ?7, ?8, {seq})""",
        rows,
    )
    tx.many("UPDATE fs_lines SET erased = seq WHERE id = ?", [(base + offset,) for offset in erased])
    tx.run(
        "UPDATE fs_logs SET head = coalesce(head, ?), tail = ? WHERE id = ?",
        (base + rows[0][0], base + rows[-1][0], log),
    )
    tx.count(("lines", "all", len(rows)), ("lines", "bad", len(batch.bad)))
    derived = [
        derive(tx, base + offset, time, raw, line, erased=offset in erased)
        for offset, time, raw, line in batch.feedback
    ]
    tx.many("INSERT INTO fs_texts VALUES (?, ?, ?, ?, ?)", [texts for _, texts in derived if texts])
    standing.add(tx, [record for record, _ in derived])
    settle_from_log(tx)
