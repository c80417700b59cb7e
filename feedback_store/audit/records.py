"""What `verify` holds of every record. It is in columns, so that a million records fit in a little memory."""

from array import array
from bisect import bisect_left
from typing import NamedTuple

from sqlalchemy import func, select, union

from ..db.query import Query, parameter, select_fields, values
from ..db.schema import records, revisions
from ..db.transaction import Transaction
from ..rules.kinds import Stance
from .questions import Said

NO_ITEM = -1


class Claimed(NamedTuple):
    question: int | None
    stance: Stance | None
    answer: int | None
    item: int | None
    turns: int


_r = records.c
_EVERY = Query(
    select_fields(Claimed, records).add_columns(_r.id, _r.time, _r.said).order_by(_r.id),
    lambda row: (Claimed(*row[:-3]), row[-3], row[-2], row[-1]),
)
_BY_TIME = values(int, select(_r.id).order_by(_r.time))
_CONTESTED = values(
    int,
    union(
        select(_r.question).group_by(_r.question).having(func.count() > 1),
        select(_r.question).where(_r.id.in_(select(revisions.c.record))),
        select(revisions.c.question),
    ),
)
_REVISIONS = Query(
    select_fields(Claimed, revisions)
    .add_columns(revisions.c.record, revisions.c.until)
    .order_by(revisions.c.until.desc()),
    lambda row: (int(row[-2]), int(row[-1]), Claimed(*row[:-2])),
)
_CLAIM = Query(select_fields(Claimed, records).where(_r.id == parameter("key")), Claimed._make)
_ON_QUESTION = values(int, select(_r.id).where(_r.question == parameter("question")))


class Records:
    """A record is named by its index in id order. At first each has the claim that it arrived with."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._contested = set(tx.stream(_CONTESTED))
        self.keys, self.times, self._said_at, self.items = array("q"), array("d"), array("q"), array("q")
        self.stances, self.have_turns = bytearray(), bytearray()  # a stance of 0 is no claim
        self.said: dict[int, Said] = {}
        """Only where a question has ever had more than one claim. Any other needs no bookkeeping."""
        for index, (claim, key, time, said_at) in enumerate(tx.stream(_EVERY)):
            self.keys.append(key)
            self.times.append(time)
            self._said_at.append(said_at)
            for column in (self.items, self.stances, self.have_turns):
                column.append(0)
            self.set_claim(index, claim)
        self.by_time = array("I", (bisect_left(self.keys, key) for key in tx.stream(_BY_TIME)))
        self.revisions = self._undo_revisions()
        """The seq, the record and the new claim of each, in order."""

    def __len__(self) -> int:
        return len(self.keys)

    def index_of(self, key: int | None) -> int | None:
        index = bisect_left(self.keys, key or 0)
        return index if index < len(self.keys) and self.keys[index] == key else None

    def set_claim(self, index: int, claim: Claimed) -> None:
        question, stance, answer, item, turns = claim
        self.items[index], self.have_turns[index] = NO_ITEM if item is None else item, bool(turns)
        self.stances[index] = 0
        self.said.pop(index, None)
        if question is not None and isinstance(stance, Stance) and answer is not None:
            self.stances[index] = stance
            if question in self._contested:
                self.said[index] = Said(self._said_at[index], index, question, stance, answer)

    def alone_on(self, question: int) -> int | None:
        """The record that has made the only claim on a question, if there is such a one."""
        return None if question in self._contested else self.index_of(self._tx.first(_ON_QUESTION, question=question))

    def _undo_revisions(self) -> list[tuple[int, int, Claimed]]:
        undone, claims = [], dict[int, Claimed]()
        for key, until, before in self._tx.stream(_REVISIONS):  # the latest first
            if (index := self.index_of(key)) is not None:
                undone.append((until, index, claims.get(index) or self._tx.one(_CLAIM, key=key)))
                claims[index] = before
                self.set_claim(index, before)
        return undone[::-1]
