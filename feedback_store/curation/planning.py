"""Works out what an erasure is to remove. It changes nothing."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from sqlalchemy import exists, or_, select

from ..db import search_index
from ..db.keys import MAX_LOG, MAX_OFFSET, line_key, parse_id
from ..db.query import among, is_one_of, parameter, values
from ..db.schema import chats, lines, records
from ..db.selection import Filter, Selection, is_record
from ..db.transaction import Transaction
from ..db.words import Matcher
from ..errors import NotFoundError
from ..hashes import exchange_hash
from ..ingest import stored_lines, tombstones
from ..ingest.stored_lines import LINES, StoredLine
from ..lines import CHAT, TRAIN_STEP, text_of
from ..pieces import pieces
from ..rules.fields import turns_of
from ..rules.reasons import Reason
from ..times import parse_window
from . import notes
from .notes import Note

_LINES_PER_READ = 2000
_r, _l = records.c, lines.c
_has_text = _l.erased.is_(None)
_is_record = exists().where(_r.id == _l.id)
_in_window = (
    _l.id.between(parameter("first"), parameter("last")),
    _l.time >= parameter("since"),
    _l.time < parameter("until"),
)
_WITHIN = stored_lines.query(LINES.where(_has_text, *_in_window))
_EXCHANGES_OF = values(int, select(_r.exchange).where(among(_r.id, "keys"), _r.exchange.is_not(None)))
_unerased = select(_r.id).where(_r.problem.is_distinct_from(Reason.ERASED)).order_by(_r.id)
_RECORDS = values(int, _unerased.where(or_(among(_r.id, "keys"), among(_r.exchange, "exchanges"))))
_AWAITED = values(int, select(_r.awaits).where(among(_r.id, "keys"), _r.awaits.is_not(None), _r.chat.is_(None)))
_CHATS = values(
    int,
    select(chats.c.line)
    .select_from(chats.join(lines, _l.id == chats.c.line))
    .where(among(chats.c.exchange, "exchanges"), _has_text),
)
_is_users_chat = is_one_of(_l.kind, CHAT) & _l.id.in_(select(chats.c.line))
_ODD_LINES = stored_lines.query(
    LINES.where(_has_text, _l.kind.is_distinct_from(TRAIN_STEP), or_(_l.kind.is_(None), ~_is_users_chat), ~_is_record)
)
_WITH_TURNS = stored_lines.query(stored_lines.LINES_WITH_TURNS)


@dataclass
class Plan:
    records: list[int] = field(default_factory=list)
    lines: set[int] = field(default_factory=set)
    """Chats and all other lines that go whole."""
    parts: set[int] = field(default_factory=set)
    """Lines that stay, but lose an earlier turn or another field."""
    notes: set[Note] = field(default_factory=set)
    exchanges: set[int] = field(default_factory=set)
    traces: set[int | None] = field(default_factory=set)
    """To become tombstones."""

    def __bool__(self) -> bool:
        return bool(self.records or self.lines or self.parts or self.notes)


def split_ids(tx: Transaction, where: Filter) -> tuple[Filter, list[int]]:
    """The filter with only those of its ids that name records, and the keys of the other lines that it names."""
    if where.ids is None:
        return where, []
    others = {given: _line_named(tx, given) for given in where.ids if not is_record(tx, given)}
    return replace(where, ids=[given for given in where.ids if given not in others]), list(others.values())


def plan(tx: Transaction, where: Filter, selection: Selection, named_lines: list[int]) -> Plan:
    found, chosen = Plan(), selection.everything(tx)
    found.exchanges.update(tx.all(_EXCHANGES_OF, keys=chosen))
    with closing(Matcher(where.search)) as matcher:
        if not where.is_of_records_only:
            _choose_lines(tx, found, where, named_lines, matcher)
        found.records = tx.all(_RECORDS, keys=chosen, exchanges=found.exchanges)
        found.lines.update(tx.all(_CHATS, exchanges=found.exchanges))
        found.traces.update(map(tombstones.awaited_chat, tx.all(_AWAITED, keys=found.records)))
        for texts in tx.stream(search_index.TEXTS_OF, keys=found.records):
            found.traces.update(tombstones.of_feedback(*texts[1:]))
        found.traces.update(found.exchanges)
        _add_notes_and_copies(tx, found, where, matcher)
    for line in _read(tx, [*found.records, *found.lines]):
        found.traces.update(tombstones.of_line(line.parsed, line.fields()))
    found.parts -= {*found.records, *found.lines}
    return found


def _line_named(tx: Transaction, given: str) -> int:
    log, offset = parse_id(given)
    if log is None or not stored_lines.at(tx, [line_key(log, offset)]):
        raise NotFoundError(f"no record or line has the id {given}: `list` and the view `events` show them")
    return line_key(log, offset)


def _choose_lines(tx: Transaction, found: Plan, where: Filter, named: list[int], matcher: Matcher) -> None:
    since, until = parse_window(where.since, where.until, tx.now)
    spans = [(key, key) for key in named]
    if where.ids is None:
        spans = [(line_key(where.log or 0, 0), line_key(where.log or MAX_LOG, MAX_OFFSET))]
    for first, last in spans:
        for line in tx.stream(_WITHIN, first=first, last=last, since=since, until=until):
            fields = line.fields()
            if tombstones.is_feedback_line(line.parsed, fields):
                if where.search:  # otherwise the whole record is among those selected
                    _choose_parts(found, line, matcher)
            elif (texts := tombstones.texts_in(line.parsed, fields)) and matcher.matches(texts):
                found.lines.add(line.key)
                if line.parsed.kind == CHAT and (
                    exchange := exchange_hash(fields.get("prompt"), fields.get("response"))
                ):
                    found.exchanges.add(exchange)


def _choose_parts(found: Plan, line: StoredLine, matcher: Matcher) -> None:
    fields = line.fields()
    turns = turns_of(fields.get("history"))
    if matcher.matches([turn["content"] for turn in turns]):
        for texts, exchange in tombstones.exchanges_in(turns):
            if matcher.matches(texts):
                found.parts.add(line.key)
                found.exchanges.add(exchange)
    for text in tombstones.asides(fields):
        if matcher.matches([text]):
            found.parts.add(line.key)
            found.traces.add(tombstones.of_aside(text))


def _add_notes_and_copies(tx: Transaction, found: Plan, where: Filter, matcher: Matcher) -> None:
    """Whatever else repeats the chosen text: our tests of it, torn lines, errors, and its conversation's turns."""
    written = notes.every(tx)
    if where == Filter(search=where.search):
        found.notes = {note for note, text in written.items() if matcher.matches([text])}
    if not (found.records or found.lines or found.parts) or where == Filter():
        return
    asides: dict[int, list[str]] = {}
    for line in tx.stream(_ODD_LINES):
        fields = line.fields()
        if not found.traces.isdisjoint(tombstones.in_line(line.parsed, fields)):
            found.lines.add(line.key)
        elif line.key not in found.lines and not text_of(fields.get("prompt")):
            asides[line.key] = tombstones.texts_in(line.parsed, fields)
    suspects = [*written.values(), *(text for texts in asides.values() for text in texts)]
    quotes = notes.quoting(suspects, _texts(tx, found))
    found.notes |= {note for note, text in written.items() if text in quotes}
    found.lines |= {key for key, texts in asides.items() if not quotes.isdisjoint(texts)}
    for line in tx.stream(_WITH_TURNS):
        if any(key in found.traces for _, key in tombstones.exchanges_in(turns_of(line.fields().get("history")))):
            found.parts.add(line.key)


def _texts(tx: Transaction, found: Plan) -> Iterator[str]:
    for line in _read(tx, [*found.records, *found.lines]):
        yield from tombstones.texts_in(line.parsed, line.fields())


def _read(tx: Transaction, keys: Iterable[int]) -> Iterator[StoredLine]:
    for some in pieces(keys, _LINES_PER_READ):
        yield from stored_lines.at(tx, some)
