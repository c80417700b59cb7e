"""The rules of eligibility once more, in memory and apart from `pool`, so that `verify` can compare the two."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..rules.kinds import Stance
from ..rules.policy import Policy
from ..rules.statuses import RecordStatus
from ..times import HOUR
from .questions import Questions, Said
from .shares import Shares


class Claimed(NamedTuple):
    question: int | None
    stance: Stance | None
    answer: int | None
    item: int | None
    turns: int


class Fact(NamedTuple):
    """One record."""

    id: int
    time: float
    said: int
    seq: int
    erased: int | None


class Used(NamedTuple):
    replays: int = 0
    replayed_at: float | None = None
    tested_at: float | None = None
    passed: int | None = None
    failed: bool = False
    broken_tests: int = 0
    too_long: bool = False


class Model:
    """Records are named by their index in id order."""

    def __init__(self, records: list[Fact], claims: list[Claimed], questions: Questions) -> None:
        """`claims` are those that the records arrive with."""
        self.records, self.claims, self.questions = records, claims, questions
        self.policy = Policy()
        self.now = 0.0
        self.status: list[RecordStatus | None] = [None] * len(records)  # as of the last `settle`
        self.totals: Counter[RecordStatus | None] = Counter()
        self.shares = Shares(len(records))
        self.used: dict[tuple[str, int], Used] = {}
        self.exclusions: dict[int, int] = {}
        self._present = bytearray(len(records))
        self._erased: set[int] = set()
        self._record_of_item: dict[int, int] = {}  # the one that stands
        self._by_time: list[tuple[float, int]] = sorted((record.time, index) for index, record in enumerate(records))
        self._newest = self._by_time[-1][0] if records else 0.0
        self._waits: list[tuple[float, int]] = []
        self._passes: list[tuple[int, int]] = []  # a heap, with outdated entries
        self._stale: set[int] = set()

    @property
    def rounding(self) -> float:
        """How far a share may be off. Large logarithms keep fewer digits."""
        return 1e-9 + 1e-14 * (self._newest - self._by_time[0][0]) / self.policy.half_life_s

    def arrive(self, index: int) -> None:
        self._present[index] = True
        self._stale.add(index)
        if said := self.said(index):
            self._stale.update(rival.record for rival in self.questions.add(said))

    def revise(self, index: int, claim: Claimed) -> None:
        if said := self.said(index):
            self._stale.update(rival.record for rival in self.questions.remove(said))
        self.claims[index] = claim
        self.arrive(index)

    def erase(self, index: int) -> None:
        self._erased.add(index)
        self._stale.add(index)

    def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self._waits.clear()
        self._stale.update(range(len(self.records)))

    def use(self, trainer: str, item: int, used: Used) -> None:
        self.used[trainer, item] = used
        self._touch([item])

    def forget(self, trainer: str) -> None:
        self._touch(item for name, item in self.used if name == trainer)
        self.used = {key: used for key, used in self.used.items() if key[0] != trainer}

    def exclude(self, item: int, seq: int | None) -> None:
        if seq is None:
            self.exclusions.pop(item, None)
        else:
            self.exclusions[item] = seq
        self._touch([item])

    def said(self, index: int) -> Said | None:
        question, stance, answer, _, _ = self.claims[index]
        if question is None or stance is None or answer is None:
            return None
        return Said(self.records[index].said, index, question, stance, answer)

    def usage(self, index: int) -> Used:
        return self.used.get((self.policy.counted_as, self.claims[index].item or -1), _UNUSED)

    def is_tested(self, index: int) -> bool:
        return self.claims[index].stance is Stance.CORRECTION and not self.claims[index].turns and self._tests

    @property
    def _tests(self) -> bool:
        return self.policy.trainer_can_test and self.policy.replay_strategy == "forgotten"

    def due(self, index: int) -> float | None:
        used, policy, due = self.usage(index), self.policy, None
        if policy.replay_strategy == "spaced" and used.replayed_at is not None:
            due = used.replayed_at + policy.replay_gap_h * HOUR * 2.0 ** min(used.replays - 1, 20)
        last = used.replayed_at if used.tested_at is None else used.tested_at
        if policy.replay_strategy == "forgotten" and last is not None:
            due = last + policy.replay_retest_h * HOUR if policy.replay_retest_h else None
            if used.broken_tests and self.is_tested(index):
                due = max(due or 0, last + HOUR * 2.0 ** min(used.broken_tests - 1, 20))
        return due

    def longest_untested(self) -> int | None:
        """Of the learned records."""
        while self._passes:
            passed, index = self._passes[0]
            if self.status[index] is RecordStatus.LEARNED and self.usage(index).passed == passed:
                return index
            heapq.heappop(self._passes)
        return None

    def settle(self, now: float) -> None:
        """Brings statuses and shares up to that moment."""
        early, late = sorted((self.now, now))
        self.now, age = now, self.policy.max_age_s
        for ordered, low, high in ((self._by_time, early - age, late - age), (self._waits, early, late)):
            crossed = ordered[bisect_left(ordered, (low, -1)) : bisect_right(ordered, (high, len(self.records)))]
            self._stale.update(index for _, index in crossed)
        for index in self._stale:
            if self._present[index]:
                self._set(index, self._status(index))
        self._stale = set()

    def _set(self, index: int, status: RecordStatus) -> None:
        self.totals[self.status[index]] -= 1
        self.totals[status] += 1
        self.status[index] = status
        log_weight = (self.records[index].time - self._newest) / self.policy.half_life_s
        self.shares.set(index, log_weight if status is RecordStatus.ELIGIBLE else None)
        if status is RecordStatus.LEARNED:
            heapq.heappush(self._passes, (self.usage(index).passed or 0, index))

    def _status(self, index: int) -> RecordStatus:
        said, claim = self.said(index), self.claims[index]
        if said is None or claim.item is None or index in self._erased:
            return RecordStatus.UNREPLAYABLE
        if self.questions.is_superseded(said):
            return RecordStatus.SUPERSEDED
        self._record_of_item[claim.item] = index
        if claim.item in self.exclusions:
            return RecordStatus.EXCLUDED
        if (claim.turns and self.policy.trainer == "trainfer") or (claim.stance is Stance.COMMENT and self._tests):
            return RecordStatus.UNREPLAYABLE
        used, tested = self.usage(index), self.is_tested(index)
        spent = used.replays >= (self.policy.replay_max_per_record or (60 if tested else 3))
        if used.too_long or (spent and (used.failed or not tested)):
            return RecordStatus.CAPPED
        if self.records[index].time < self.now - self.policy.max_age_s:
            return RecordStatus.EXPIRED
        if tested and used.passed:
            return RecordStatus.LEARNED
        return RecordStatus.WAITING if self._must_wait(index) else RecordStatus.ELIGIBLE

    def _must_wait(self, index: int) -> bool:
        due = self.due(index)
        if due is None:
            return False
        place = bisect_left(self._waits, (due, index))
        if self._waits[place : place + 1] != [(due, index)]:
            insort(self._waits, (due, index))
        return due > self.now

    def _touch(self, items: Iterable[int]) -> None:
        self._stale.update(self._record_of_item[item] for item in items if item in self._record_of_item)


_UNUSED = Used()
