"""Notes: the texts outside the lines that may quote a chat, namely errors, the model's answers, reasons and checks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import Column, select, update

from ..db.journal import Action
from ..db.query import Condition, is_one_of, pairs, parameter
from ..db.schema import answers, checks, journal, skips, steps
from ..db.transaction import Transaction
from ..lines import ERASED
from ..rules.steps import Skip

_WORDS_IN_A_QUOTE = 4
_SHORTEST_QUOTE = 6  # characters. Without this, erasing the answer "no" would take every error with that word.
_WORD = re.compile(r"\w+")


class _Place(NamedTuple):
    key: Column[Any]
    text: Column[Any]
    where: tuple[Condition, ...] = ()


_PLACES = (
    _Place(steps.c.number, steps.c.error),
    _Place(steps.c.number, steps.c.answer),
    _Place(skips.c.seq, skips.c.detail, (is_one_of(skips.c.outcome, Skip.ERROR, Skip.UNREACHABLE, Skip.HELD),)),
    _Place(answers.c.id, answers.c.answer),
    _Place(checks.c.added, checks.c.prompt, (checks.c.added.is_not(None),)),
    _Place(checks.c.added, checks.c.expect, (checks.c.added.is_not(None),)),
    _Place(journal.c.seq, journal.c.reason),
    _Place(journal.c.seq, journal.c.detail, (is_one_of(journal.c.action, Action.TRAINER_DOWN),)),
)
_READ = [pairs(select(key, text).where(text != ERASED, *where)) for key, text, where in _PLACES]
_BLANK = [update(key.table).where(key == parameter("row")).values({text: ERASED}) for key, text, _ in _PLACES]


class Note(NamedTuple):
    place: int
    row: int


def every(tx: Transaction) -> dict[Note, str]:
    return {Note(place, row): text for place, query in enumerate(_READ) for row, text in tx.stream(query)}


def blank(tx: Transaction, notes: Iterable[Note], seq: int) -> None:
    for place, row in notes:
        tx.run(_BLANK[place], row=row)
        tx.state.unscrubbed = seq


def quoting(suspects: Iterable[str], texts: Iterable[str]) -> set[str]:
    """The suspects that have four words in a row of one of the texts, or all of a shorter one."""
    by_run = defaultdict(set)
    for suspect in set(suspects):
        words = _words(suspect)
        for length in range(1, _WORDS_IN_A_QUOTE + 1):
            for run in _runs(words, length):
                by_run[run].add(suspect)
    found: set[str] = set()
    for text in texts if by_run else ():
        words = _words(text)
        for run in _runs(words, min(len(words), _WORDS_IN_A_QUOTE)) if len(text) >= _SHORTEST_QUOTE else ():
            found.update(by_run.get(run, ()))
    return found


def _words(text: str) -> list[str]:
    return _WORD.findall(text.replace("\\n", " ").casefold())  # an error often quotes with `repr`


def _runs(words: list[str], length: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(length)), strict=False)
