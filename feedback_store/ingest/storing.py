"""Stores a batch of lines with all that follows from them."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import insert, select

from ..db import logs
from ..db.keys import line_key
from ..db.query import each
from ..db.schema import chats, lines
from ..db.transaction import Transaction
from ..pool import standing
from . import outcomes, revising, tombstones
from .batch import Batch, Parsed
from .deriving import derive, derive_erased, store_texts

_NUMBER_CHATS = insert(chats).from_select(["line"], select(each("keys").c.value))


def store(tx: Transaction, log: int, batch: Batch) -> None:
    """The lines, the read position and the pool change together or not at all."""
    base, seq = line_key(log, 0), tx.next_seq()
    erased = tombstones.returning(tx, batch.lines)
    columns: dict[str, Sequence[Any]] = dict(zip(Parsed._fields, zip(*batch.lines, strict=True), strict=True))
    keys = [base + offset for offset in columns.pop("offset")]
    if erased:
        columns["raw"] = [b"" if line.offset in erased else line.raw for line in batch.lines]
        columns["erased"] = [seq if line.offset in erased else None for line in batch.lines]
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
    revising.lend_to_waiting_records(tx, batch.chats, seq)
    store_texts(tx, derived)
    standing.add(tx, [record for record, _ in derived])
    number_chats(tx, [base + chat.offset for chat in batch.chats if chat.offset not in erased])
    outcomes.take_in(tx, base, seq, batch)


def number_chats(tx: Transaction, keys: list[int]) -> None:
    if keys:
        tx.run(_NUMBER_CHATS, keys=keys)
