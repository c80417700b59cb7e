"""Applies `rules.superseding` to the stored records, reading only those that can make a difference."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import and_, select, tuple_, update
from sqlalchemy.sql import exists

from ..db.query import among, each, hinted, parameter, part, rows, select_fields, values
from ..db.schema import records
from ..db.transaction import Transaction
from ..rules.kinds import Stance
from ..rules.superseding import Word, rivals_of, supersessions
from .record import Record

Superseder = tuple[int, int]
"""Its `said` and its key."""


class _Stored(NamedTuple):
    question: int
    said: int
    id: int
    stance: Stance
    answer: int
    superseded_at: int | None
    superseded_by: int | None

    @property
    def word(self) -> Word:
        return Word(self.said, self.id, self.stance, self.answer)


_ANY_ANSWER = (0, 2**63 - 1)
_RIVALS = {stance: rivals_of(stance) for stance in Stance}
_r, _wanted = records.c, each("wanted")
_STANDS = and_(_r.superseded_at.is_(None), _r.superseded_by.is_(None))
_stored = hinted(select_fields(_Stored, records), records, "fs_records_question")
_on_question = _stored.select_from(_wanted.join(records, _r.question == part(_wanted, 0)))
_KNOWN = values(int, select(_wanted.c.value).where(exists().where(_r.question == _wanted.c.value)))
_WHOLE = rows(_Stored, _stored.where(among(_r.question, "questions")))
_STANDING = rows(
    _Stored,
    _on_question.where(_STANDS, _r.stance == part(_wanted, 1), _r.answer.between(part(_wanted, 2), part(_wanted, 3))),
)
_SUPERSEDED_AFTER = rows(
    _Stored, _on_question.where(tuple_(_r.superseded_at, _r.superseded_by) > tuple_(part(_wanted, 1), part(_wanted, 2)))
)
_SUPERSEDE = update(records).where(_r.id == parameter("key"))
_given = records.alias("given")
_same_claim = and_(*(_r[name] == _given.c[name] for name in ("question", "stance", "answer")), _STANDS)
_STANDING_FOR = values(
    int, select(_r.id).select_from(_given.join(records, _same_claim)).where(among(_given.c.id, "keys"))
)


def meet(tx: Transaction, arrivals: Sequence[Record]) -> tuple[dict[int, Superseder], list[int]]:
    """For records about to be stored. Returns who supersedes them, and the stored records that they have changed."""
    # Most records are alone on their question, and need no more than this one query.
    counts = Counter([record.question for record in arrivals if record.question is not None])
    known = set(tx.all(_KNOWN, wanted=counts)) if counts else set()
    words: dict[int, list[Word]] = defaultdict(list)
    for r in arrivals:
        if r.question is not None and (r.question in known or counts[r.question] > 1):
            assert r.stance and r.answer is not None
            words[r.question].append(Word(r.said, r.id, r.stance, r.answer))
    stored = _within_reach(tx, {question: words[question] for question in known}) if known else []
    for rival in stored:
        words[rival.question].append(rival.word)
    found = _superseders(words.values())
    earlier = {
        rival.id: superseder
        for rival in stored
        if (superseder := found.get(rival.id))
        and (rival.superseded_by is None or superseder < (rival.superseded_at, rival.superseded_by))
    }
    return found, _store(tx, earlier)


def reconsider(tx: Transaction, questions: Iterable[int]) -> list[int]:
    """After stored records have changed their claims. Returns the records that now stand otherwise."""
    stored = tx.all(_WHOLE, questions=questions)
    words: dict[int, list[Word]] = defaultdict(list)
    for rival in stored:
        words[rival.question].append(rival.word)
    found = _superseders(words.values())
    now = {rival: found.get(rival.id, (None, None)) for rival in stored}
    return _store(tx, {r.id: by for r, by in now.items() if by != (r.superseded_at, r.superseded_by)})


def standing_for(tx: Transaction, keys: Iterable[int]) -> list[int]:
    """The records that stand now and say what these said. Only they can have the same items and be in the pool."""
    return tx.all(_STANDING_FOR, keys=keys)


def _within_reach(tx: Transaction, arrivals: dict[int, list[Word]]) -> list[_Stored]:
    """What was superseded before the earliest arrival can neither be changed by one nor supersede one."""
    rivals = {
        (question, stance, *((word.answer, word.answer) if same_answer else _ANY_ANSWER))
        for question, words in arrivals.items()
        for word in words
        for stance, same_answer in _RIVALS[word.stance].items()
    }
    earliest = [(question, *min(words)[:2]) for question, words in arrivals.items()]
    return list({*tx.all(_STANDING, wanted=rivals), *tx.all(_SUPERSEDED_AFTER, wanted=earliest)})


def _superseders(questions: Iterable[list[Word]]) -> dict[int, Superseder]:
    return {earlier.id: (later.said, later.id) for words in questions for earlier, later in supersessions(words)}


def _store(tx: Transaction, changes: dict[int, Superseder] | dict[int, Superseder | tuple[None, None]]) -> list[int]:
    tx.many(_SUPERSEDE, [{"key": key, "superseded_at": at, "superseded_by": by} for key, (at, by) in changes.items()])
    return list(changes)
