"""Derives everything again from the lines and the other facts. An upgrade, `db rebuild` and the tests all use this."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Column, MetaData, Table, delete, func, insert, select, union, union_all, update

from ..db import journal, logs, search_index
from ..db.query import AnySelect, among, parameter, rows, select_fields, values
from ..db.schema import chats, counters, lines, marks, records, revisions, steps, tallies, texts
from ..db.transaction import Transaction
from ..ingest import stored_lines, storing
from ..ingest.batch import Batch
from ..ingest.deriving import NO_TEXTS, Derived, derive, store_texts
from ..ingest.logfile import BLOCK_BYTES
from ..ingest.stored_lines import StoredLine
from ..lines import OUTCOME_KINDS
from ..pool import standing, tree, usage
from ..pool.record import Record
from ..progress import Progress
from ..rules.reasons import Reason
from ..rules.version import RULES

_LINES_PER_BATCH = 20_000
_LINES = values(int, select(func.coalesce(func.sum(counters.c.total), 0)).filter_by(family="lines", name="all"))
_READ_FROM_RAW = ("kind", "time", "ahead", "error")
_REREAD = update(lines).where(lines.c.id == parameter("key"))


class _Aside:
    """Rows that wait in a temporary table, so that memory does not grow with the store."""

    def __init__(self, name: str, content: AnySelect, key: str | None = None) -> None:
        columns = [Column(one.name, one.type, primary_key=one.name == key) for one in content.selected_columns]
        self.table = Table(f"fs_{name}", MetaData(), *columns, prefixes=["TEMPORARY"])
        self._fill = insert(self.table).from_select(columns, content)

    @contextmanager
    def filled(self, tx: Transaction) -> Iterator[None]:
        """After an error, it is the rollback that drops the table."""
        self.table.create(tx.connection)
        tx.run(self._fill)
        yield
        self.table.drop(tx.connection)


# An erased record cannot be derived again, so what is left of it is a fact.
_ERASED = _Aside("erased", select_fields(Record, records).where(records.c.problem == Reason.ERASED), "id")
_ERASED_AT = rows(Record, select(_ERASED.table).where(among(_ERASED.table.c.id, "keys")))
# A mark was about every record with its item, and new rules may give those records different items.
_m = marks.c
_sharing = select(_m.seq, records.c.id.label("record"), _m.trainer, _m.item)
_sharing = _sharing.select_from(records.join(marks, _m.item == records.c.item))
_MARKED = _Aside("marked", select(union(_sharing, select(_m.seq, _m.record, _m.trainer, _m.item)).subquery()))
# Past anchor steps drew from the numbers of chats, so an erased chat keeps its own.
_chats = select(chats.c.line, chats.c.exchange)
_ERASED_CHATS = _Aside("numbered", _chats.join(lines, lines.c.id == chats.c.line).where(lines.c.erased.is_not(None)))
_every = union_all(_chats, select(_ERASED_CHATS.table)).subquery()
_ARRIVALS = _Aside("arrivals", select(_every, lines.c.seq).join(lines, lines.c.id == _every.c.line))
_a = _ARRIVALS.table.c
_NUMBER_CHATS = insert(chats).from_select(["line", "exchange"], select(_a.line, _a.exchange).order_by(_a.seq, _a.line))


def rebuild(tx: Transaction, progress: Progress | None = None) -> None:
    with _ERASED.filled(tx), _MARKED.filled(tx), _ERASED_CHATS.filled(tx):
        for table in (records, texts, chats, tallies):
            tx.run(delete(table))
        tree.clear(tx)
        tx.state.keeping = None  # so that expiry looks at every line again
        search_index.forget_all(tx)
        usage.recount_all(tx)
        tx.state.pool_time = tx.now
        _derive_records(tx, progress)
        with _ARRIVALS.filled(tx):
            tx.run(delete(chats))
            tx.run(_NUMBER_CHATS)
        if tx.state.rules != RULES:
            _follow_new_items(tx)
            tx.run(delete(revisions))
            tx.state.rules = RULES
            journal.write(tx, journal.Action.RULES, RULES)


def _derive_records(tx: Transaction, progress: Progress | None) -> None:
    done, total = 0, tx.one(_LINES)
    for log in logs.every(tx):
        base, stated = log.first_key, None
        for block in _blocks(tx, log):
            batch, stated = _read_again(tx, block, stated)
            derived = [derive(tx, base + parsed.offset, parsed, line) for parsed, line in batch.feedback]
            gone = [line.key for line in block if line.erased]
            derived += [Derived(record, NO_TEXTS) for record in tx.all(_ERASED_AT, keys=gone)]
            store_texts(tx, derived)
            standing.add(tx, sorted(record for record, _ in derived))
            storing.number_chats(tx, base, batch.chats)
            done += len(block)
            if progress and total > _LINES_PER_BATCH:
                progress(min(done, total), total)


def _blocks(tx: Transaction, log: logs.Log) -> Iterator[list[StoredLine]]:
    first = log.first_key
    while first <= log.tail:
        block = list(stored_lines.between(tx, first, min(first + BLOCK_BYTES // 2, log.tail)))
        yield block
        first = max(first + BLOCK_BYTES // 2 + 1, block[-1].key + block[-1].parsed.size if block else 0)


def _read_again(tx: Transaction, block: list[StoredLine], stated: float | None) -> tuple[Batch, float | None]:
    """Parses the lines, and corrects what the store says of them. Each keeps the time that it was given."""
    batch, changes = Batch(), []
    for key, _, erased, old in block:
        if erased or not old.raw:
            stated = old.stated
            continue
        latest = tx.now if old.error else old.time  # a bad line was given the time of the one before it
        stated = batch.add(old.offset, old.raw, old.stated if stated is None else max(stated, old.time), latest)
        new = batch.lines[-1]
        if new.error and old.error:
            continue
        link = old.link if new.kind in OUTCOME_KINDS else new.link  # a step's depends on whether it was awaited
        if new._replace(link=link, size=old.size, checksum=old.checksum) != old:
            changes.append({"key": key, "link": link} | {name: getattr(new, name) for name in _READ_FROM_RAW})
            tx.count("lines", "bad", (new.error is not None) - (old.error is not None))
    tx.many(_REREAD, changes)
    return batch, stated


def _follow_new_items(tx: Transaction) -> None:
    """Steps and marks belong to records, and are counted by whatever items the new rules give those."""
    of_step = select(records.c.item).where(records.c.id == steps.c.record).scalar_subquery()
    tx.run(update(steps).values(item=func.coalesce(of_step, steps.c.item)))
    tx.run(delete(marks))
    marked = _MARKED.table
    moved = select(func.coalesce(records.c.item, marked.c.item), marked.c.seq, marked.c.record, marked.c.trainer)
    moved = moved.select_from(marked.join(records, records.c.id == marked.c.record))
    tx.run(insert(marks).prefix_with("OR IGNORE").from_select(["item", "seq", "record", "trainer"], moved))
    standing.restate_all(tx)
