"""Changes records that are already stored: when their chat arrives late, or when text is erased."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import delete, insert, select, update

from ..db import journal, search_index
from ..db.query import among, parameter, rows, select_fields, values
from ..db.schema import records, revisions, texts
from ..db.transaction import Transaction
from ..pieces import pieces
from ..pool import marks, rivals, standing, usage
from ..pool.record import Record
from . import stored_lines
from .batch import Parsed
from .deriving import NO_TEXTS, Derived, derive, store_texts, without_text

_RECORDS_AT_ONCE = 500
_CLAIM = ("question", "stance", "answer", "item", "turns")
RECORDS = select_fields(Record, records)
_AT = rows(Record, RECORDS.where(among(records.c.id, "keys")))
_waiting = select(records.c.id).where(records.c.awaits.is_not(None))
_ANY_WAITING = values(int, _waiting.limit(1))
_WAITING_FOR = values(int, _waiting.where(among(records.c.awaits, "links")))
_UPDATE = update(records).where(records.c.id == parameter("key"))
_DROP_TEXTS = delete(texts).where(among(texts.c.id, "keys"))
_KEEP_CLAIM = insert(revisions).prefix_with("OR IGNORE")


def stored(tx: Transaction, keys: Iterable[int]) -> dict[int, Record]:
    return {record.id: record for record in tx.all(_AT, keys=keys)}


def lend_to_waiting_records(tx: Transaction, chats: Sequence[Parsed], seq: int) -> None:
    if chats and tx.first(_ANY_WAITING) is not None:
        keys = tx.all(_WAITING_FOR, links=[chat.link for chat in chats])
        for some in pieces(keys, _RECORDS_AT_ONCE):
            with deriving_again(tx, some, seq):
                pass  # the chats are stored already, but no record refers to them yet


@contextmanager
def deriving_again(tx: Transaction, keys: Sequence[int], seq: int) -> Iterator[None]:
    """For records whose lines or chats the block changes. They become as if that had been so from the start."""
    with search_index.changing_texts(tx, keys):
        yield
        _replace(tx, [derive(tx, line.key, line.parsed, line.fields()) for line in stored_lines.at(tx, keys)], seq)


def blank(tx: Transaction, keys: Sequence[int], seq: int) -> None:
    """Call it before their lines are erased."""
    with search_index.changing_texts(tx, keys):
        _replace(tx, [Derived(without_text(record), NO_TEXTS) for record in stored(tx, keys).values()], seq)


def _replace(tx: Transaction, derived: Sequence[Derived], seq: int) -> None:
    if not derived:
        return
    before = stored(tx, [record.id for record, _ in derived])
    tx.run(_DROP_TEXTS, keys=before)
    store_texts(tx, derived)
    tx.many(_UPDATE, [{"key": record.id, **record._asdict()} for record, _ in derived])
    moved = [(before[new.id], new) for new, _ in derived if _claim(new) != _claim(before[new.id])]
    tx.many(_KEEP_CLAIM, [{"record": old.id, "until": seq, **_claim(old)} for old, _ in moved])
    unclaimed = {"superseded_at": None, "superseded_by": None}
    tx.many(_UPDATE, [{"key": new.id, **unclaimed} for _, new in moved if new.question is None])
    questions = {record.question for pair in moved for record in pair if record.question is not None}
    standing.restate(tx, [*before, *rivals.reconsider(tx, questions)])
    for old, new in moved:
        _keep_excluded(tx, old, new)


def _claim(record: Record) -> dict[str, object]:
    return {name: getattr(record, name) for name in _CLAIM}


def _keep_excluded(tx: Transaction, old: Record, new: Record) -> None:
    """An exclusion belongs to an item, but the operator meant the record."""
    if old.item is None or old.item == new.item:
        return
    if exclusion := usage.read(tx, [old.item]).get(old.item, usage.UNTOUCHED).exclusion:
        first = journal.event(tx, exclusion)
        chosen = marks.affected(tx, journal.Action.EXCLUDE, [new.id])
        marks.apply(tx, journal.Action.EXCLUDE, chosen, first.reason, first.actor)
