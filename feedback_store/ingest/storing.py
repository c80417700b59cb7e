"""Stores a batch of lines with all that follows from them."""

from collections.abc import Sequence
from typing import Any

from ..db import journal, logs
from ..db.keys import line_key
from ..db.schema import chats, lines
from ..db.transaction import Transaction
from ..hashes import checksum
from ..lines import parse_line
from ..pool import standing
from . import outcomes, revising, tombstones
from .batch import Batch, Parsed
from .deriving import derive, derive_erased, store_texts


def store(tx: Transaction, log: int, batch: Batch, may_be_copies: bool = True) -> None:
    """The lines, the read position and the pool change together or not at all."""
    base, seq = line_key(log, 0), tx.next_seq()
    instead = tombstones.returning(tx, log, batch.lines) if may_be_copies else {}
    erased = {offset for offset, raw in instead.items() if not raw}
    columns: dict[str, Sequence[Any]] = dict(zip(Parsed._fields, zip(*batch.lines, strict=True), strict=True))
    keys = [base + offset for offset in columns.pop("offset")]
    if instead:
        columns |= _leave_out_erased_text(tx, base, seq, batch, instead)
    tx.insert_columns(lines, columns | {"id": keys, "seq": [seq] * len(keys)})
    logs.extend(tx, log, keys[0], keys[-1])
    tx.count("lines", "all", len(keys))
    tx.count("lines", "bad", len(batch.bad))
    if batch.has_visitors:
        tx.state.last_visit = seq
    derived = [
        derive_erased(base + parsed.offset, parsed, line)
        if parsed.offset in erased
        else derive(tx, base + parsed.offset, parsed, line, batch.readings.get(parsed.offset))
        for parsed, line in batch.feedback
    ]
    revising.lend_to_waiting_records(tx, [chat for chat, _ in batch.chats], seq)
    store_texts(tx, derived)
    standing.add(tx, [record for record, _ in derived])
    number_chats(tx, base, [chat for chat in batch.chats if chat[0].offset not in erased])
    outcomes.take_in(tx, base, seq, batch)


def number_chats(tx: Transaction, base: int, new: Sequence[tuple[Parsed, int | None]]) -> None:
    tx.insert_rows(chats, ("line", "exchange"), [(base + chat.offset, exchange) for chat, exchange in new])


def _leave_out_erased_text(
    tx: Transaction, base: int, seq: int, batch: Batch, instead: dict[int, bytes]
) -> dict[str, list[Any]]:
    """Returns the columns that change, and has the batch's feedback read from what is left."""
    for place, (parsed, _) in enumerate(batch.feedback):
        if raw := instead.get(parsed.offset):
            batch.feedback[place] = (parsed._replace(raw=raw), parse_line(raw))
            batch.readings.pop(parsed.offset, None)
    batch.blanked = sum(not raw for raw in instead.values())
    if batch.blanked:
        names = journal.name_records([base + offset for offset, raw in instead.items() if not raw], "line")
        journal.write(tx, journal.Action.ERASE, names, "they repeat text that was erased", journal.OURSELVES)
    raws = [instead.get(line.offset) for line in batch.lines]
    return {
        "raw": [line.raw if raw is None else raw for line, raw in zip(batch.lines, raws, strict=True)],
        "erased": [seq if raw == b"" else None for raw in raws],
        "rewritten": [checksum(raw) if raw else None for raw in raws],
    }
