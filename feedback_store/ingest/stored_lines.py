"""Reads mirrored lines back."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Integer, func, literal_column

from ..db.keys import line_key, log_of, sql_offset_of
from ..db.query import AnySelect, Query, among, is_one_of, parameter, select_fields
from ..db.schema import lines, records
from ..db.transaction import Transaction
from ..hashes import link_hash
from ..lines import CHAT, Line, parse_line
from ..rules.fields import Turn, turns_of
from .batch import Parsed


class StoredLine(NamedTuple):
    key: int
    seq: int
    erased: int | None
    parsed: Parsed

    def fields(self) -> Line:
        """Empty for a line that is bad or erased."""
        return Line() if self.erased or self.parsed.error else parse_line(self.parsed.raw)


def query(statement: AnySelect) -> Query[StoredLine]:
    """For a statement made from `LINES`."""
    return Query(statement, lambda row: StoredLine(row[-3], row[-2], row[-1], Parsed(*row[:-3])))


_l = lines.c
STATED = func.coalesce(_l.ahead, _l.time)
OFFSET = literal_column(sql_offset_of("fs_lines.id"), Integer)
LINES = select_fields(Parsed, lines, offset=OFFSET).add_columns(_l.id, _l.seq, _l.erased)
_AT = query(LINES.where(among(_l.id, "keys")))
_BETWEEN = query(LINES.where(_l.id.between(parameter("first"), parameter("last"))).order_by(_l.id))
LINES_WITH_TURNS = LINES.select_from(records.join(lines, _l.id == records.c.id)).where(records.c.turns > 0)
_WITH_TURNS = query(LINES_WITH_TURNS.where(among(records.c.id, "keys")))
_chats = LINES.where(_l.link == parameter("link"), is_one_of(_l.kind, CHAT)).limit(1)
_CHAT_BEFORE = query(_chats.where(_l.id.between(parameter("first"), parameter("key"))).order_by(_l.id.desc()))
_stated = parameter("stated")
_NEAREST_CHAT = query(_chats.order_by(_stated < STATED, func.abs(STATED - _stated), _l.checksum, _l.id))


def at(tx: Transaction, keys: Iterable[int]) -> list[StoredLine]:
    return tx.all(_AT, keys=keys)


def between(tx: Transaction, first: int, last: int) -> Iterator[StoredLine]:
    return tx.stream(_BETWEEN, first=first, last=last)


def earlier_turns(tx: Transaction, keys: Iterable[int]) -> dict[int, list[Turn]]:
    """The conversation before the prompt, for those of these records that have one."""
    return {line.key: turns_of(line.fields().get("history")) for line in tx.all(_WITH_TURNS, keys=keys)}


def chat_for(tx: Transaction, key: int, stated: float, response_id: object) -> tuple[StoredLine | None, bool]:
    """The chat that the feedback at `key` names, and whether no line that is mirrored later could take its place.

    That is the last one before it in its own log, or else the nearest in time, by preference an earlier one.
    """
    link = link_hash("chat", response_id)
    if link is None:
        return None, True
    if before := tx.first(_CHAT_BEFORE, link=link, first=line_key(log_of(key), 0), key=key):
        return before, True
    return tx.first(_NEAREST_CHAT, link=link, stated=stated), False
