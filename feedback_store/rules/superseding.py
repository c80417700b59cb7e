"""The latest word on a question wins."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ..hashes import checksum, hash_of
from .fields import Fields, Turn, answer_of
from .kinds import KINDS, Spec, Stance


class Answers(Enum):
    """Which earlier records a later one supersedes, by comparing the answers that they are about."""

    SAME = auto()
    OTHER = auto()
    ANY = auto()


# By the later record's stance, and then the earlier one's.
SUPERSEDES = {
    Stance.CORRECTION: {Stance.CORRECTION: Answers.ANY, Stance.UP: Answers.OTHER, Stance.DOWN: Answers.SAME},
    Stance.DOWN: {Stance.UP: Answers.SAME, Stance.DOWN: Answers.SAME, Stance.CORRECTION: Answers.SAME},
    Stance.UP: {Stance.UP: Answers.SAME, Stance.DOWN: Answers.SAME},
    Stance.COMMENT: {Stance.COMMENT: Answers.SAME},
}
_STANCE_OF_LABEL = {"desirable": Stance.UP, "undesirable": Stance.DOWN}
_QUESTION = ("prompt", "history")
_ABOUT = {Stance.UP: "response", Stance.DOWN: "response", Stance.CORRECTION: "better_response"}


class Claim(NamedTuple):
    """What a record says, as hashes."""

    question: int
    stance: Stance
    answer: int
    """The one rated, or the better one. A comment's is its item, so that only a repeat supersedes it."""
    item: int
    """Names the spec. Records with the same item share one count and one exclusion."""


class Word(NamedTuple):
    """One record's say on a question. Words sort from the earliest to the latest."""

    said: int
    id: int
    stance: Stance
    answer: int


def question_hash(prompt: str, history: Sequence[Turn] = ()) -> int:
    if not history:
        return checksum(prompt.encode())
    return hash_of(prompt, *[part for turn in history for part in (turn["role"], turn["content"])])


def claim_of(kind: str, given: Fields, spec: Spec) -> Claim:
    sample = spec["samples"][0]
    question = question_hash(sample["prompt"], sample.get("history", ()))
    stance = KINDS[kind].stance or _STANCE_OF_LABEL[sample["label"]]
    text = answer_of(given[_ABOUT[stance]]) if stance in _ABOUT else None
    answer = None if text is None else checksum(text.encode())
    # The answer is usually the long part of the sample, and need not be hashed twice.
    rest = ["" if value == text else str(value) for name, value in sample.items() if name not in _QUESTION]
    item = hash_of(f"{question} {spec['objective']} {answer}", *rest)
    return Claim(question, stance, item if answer is None else answer, item)


def supersessions(words: Iterable[Word]) -> Iterator[tuple[Word, Word]]:
    """Each superseded word on one question, with the first later word that supersedes it."""
    standing: dict[Stance, dict[int, Word]] = {stance: {} for stance in Stance}
    for later in sorted(words):
        for stance, answers in SUPERSEDES[later.stance].items():
            earlier = standing[stance]
            if answers is Answers.SAME:
                fallen = [later.answer] if later.answer in earlier else []
            else:
                fallen = [answer for answer in earlier if answers is Answers.ANY or answer != later.answer]
            for answer in fallen:
                yield earlier.pop(answer), later
        standing[later.stance][later.answer] = later


def rivals_of(stance: Stance) -> dict[Stance, bool]:
    """The stances that can supersede this one or be superseded by it, and whether only on the same answer."""
    pairs = {other: {SUPERSEDES[stance].get(other), SUPERSEDES[other].get(stance)} - {None} for other in Stance}
    return {other: answers == {Answers.SAME} for other, answers in pairs.items() if answers}
