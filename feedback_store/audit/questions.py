"""The latest word on each question, worked out apart from `rules.superseding`."""

from collections import Counter, defaultdict
from typing import NamedTuple

from ..rules.kinds import Stance


class Said(NamedTuple):
    """One record's claim. They sort from the earliest to the latest."""

    time: int
    record: int  # its index
    question: int
    stance: Stance
    answer: int


def overrules(later: Said, earlier: Said) -> bool:
    if later.question != earlier.question or later <= earlier:
        return False
    same = later.answer == earlier.answer
    if later.stance is Stance.CORRECTION:
        return {Stance.CORRECTION: True, Stance.UP: not same, Stance.DOWN: same, Stance.COMMENT: False}[earlier.stance]
    if Stance.COMMENT in (later.stance, earlier.stance):
        return same and later.stance is earlier.stance
    return same and not (later.stance is Stance.UP and earlier.stance is Stance.CORRECTION)


class _Question:
    def __init__(self) -> None:
        self.members: dict[int, Said] = {}
        self._latest: dict[tuple[Stance, int], Said] = {}
        self._corrections: list[Said] = []  # the latest, and the latest with another answer than that
        self._praised: set[Said] = set()  # the thumbs-ups that may still stand

    def add(self, said: Said) -> list[Said]:
        """Returns those that it may have superseded."""
        self.members[said.record] = said
        rivals = self._rivals(said)
        self._latest[said.stance, said.answer] = max(said, self._latest.get((said.stance, said.answer), said))
        if said.stance is Stance.UP:
            self._praised.add(said)
        elif said.stance is Stance.CORRECTION:
            latest, *rest = sorted([*self._corrections, said], reverse=True)
            self._corrections = [latest, *[other for other in rest if other.answer != latest.answer][:1]]
            rivals += self._praised
            self._praised = {up for up in self._praised if not self.is_superseded(up)}
        return rivals

    def is_superseded(self, said: Said) -> bool:
        return any(overrules(rival, said) for rival in self._rivals(said))

    def _rivals(self, said: Said) -> list[Said]:
        return [rival for stance in Stance if (rival := self._latest.get((stance, said.answer)))] + self._corrections


class Questions:
    def __init__(self) -> None:
        self._questions: dict[int, _Question] = defaultdict(_Question)
        self._objections: Counter[int] = Counter()

    def add(self, said: Said) -> list[Said]:
        """Returns the claims that may now stand otherwise, as `remove` does."""
        if said.stance is not Stance.UP:
            self._objections[said.question] += 1
        return self._questions[said.question].add(said)

    def remove(self, said: Said) -> list[Said]:
        if said.stance is not Stance.UP:
            self._objections[said.question] -= 1
        others = [other for other in self._questions.pop(said.question, _Question()).members.values() if other != said]
        for other in others:
            self._questions[said.question].add(other)
        return others

    def is_superseded(self, said: Said) -> bool:
        return self._questions[said.question].is_superseded(said)

    def has_objection(self, question: int) -> bool:
        return self._objections[question] > 0
