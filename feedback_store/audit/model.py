"""The rules of eligibility once more, in memory and apart from `pool`, so that `verify` can compare the two."""

import heapq
from array import array
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..rules.kinds import Stance
from ..rules.policy import Policy
from ..rules.statuses import RecordStatus
from ..times import HOUR
from .questions import Questions
from .records import NO_ITEM, Claimed, Records
from .shares import Shares


class Used(NamedTuple):
    replays: int = 0
    replayed_at: float | None = None
    tested_at: float | None = None
    passed: int | None = None
    failed: bool = False
    broken_tests: int = 0
    too_long: bool = False


class Model:
    def __init__(self, records: Records, items_with_facts: set[int]) -> None:
        """`items_with_facts` are those that any step or mark is about."""
        self.records = records
        self.policy = Policy()
        self.now = 0.0
        self.status: list[RecordStatus | None] = [None] * len(records)  # as of the last `settle`
        self.totals: Counter[RecordStatus | None] = Counter()
        self.shares = Shares(len(records))
        self.used: dict[tuple[str, int], Used] = {}
        self.exclusions: dict[int, int] = {}
        self.present = bytearray(len(records))
        self._questions = Questions()
        self._erased = bytearray(len(records))
        self._record_of_item: dict[int, int | None] = dict.fromkeys(items_with_facts)  # the one that stands
        self._oldest, self._newest = min(records.times, default=0), max(records.times, default=0)
        self._waits: list[tuple[float, int]] = []
        self._passes: list[tuple[int, int]] = []  # a heap, with outdated entries
        self._stale, self._is_stale = array("I"), bytearray(len(records))

    @property
    def rounding(self) -> float:
        """How far a share may be off. Large logarithms keep fewer digits."""
        return 1e-9 + 1e-14 * (self._newest - self._oldest) / self.policy.half_life_s

    def arrive(self, index: int) -> None:
        self.present[index] = True
        self._outdate([index])
        if said := self.records.said.get(index):
            self._outdate(rival.record for rival in self._questions.add(said))

    def revise(self, index: int, claim: Claimed) -> None:
        if said := self.records.said.get(index):
            self._outdate(rival.record for rival in self._questions.remove(said))
        self.records.set_claim(index, claim)
        self.arrive(index)

    def erase(self, index: int) -> None:
        self._erased[index] = True
        self._outdate([index])

    def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self._waits.clear()
        self._outdate(range(len(self.records)))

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

    def has_objection(self, question: int) -> bool:
        if (alone := self.records.alone_on(question)) is None:
            return self._questions.has_objection(question)
        return bool(self.present[alone]) and self.records.stances[alone] not in (0, Stance.UP)

    def usage(self, index: int) -> Used:
        return self.used.get((self.policy.counted_as, self.records.items[index]), _UNUSED)

    def is_tested(self, index: int) -> bool:
        return self.records.stances[index] == Stance.CORRECTION and not self.records.have_turns[index] and self._tests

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
        by_time, time_of = self.records.by_time, self.records.times.__getitem__
        first, last = bisect_left(by_time, early - age, key=time_of), bisect_right(by_time, late - age, key=time_of)
        self._outdate(by_time[first:last])
        first, last = bisect_left(self._waits, (early, -1)), bisect_right(self._waits, (late, len(self.records)))
        self._outdate(index for _, index in self._waits[first:last])
        for index in self._stale:
            self._is_stale[index] = False
            if self.present[index]:
                self._set(index, self._status(index))
        del self._stale[:]

    def _set(self, index: int, status: RecordStatus) -> None:
        self.totals[self.status[index]] -= 1
        self.totals[status] += 1
        self.status[index] = status
        log_weight = (self.records.times[index] - self._newest) / self.policy.half_life_s
        self.shares.set(index, log_weight if status is RecordStatus.ELIGIBLE else None)
        if status is RecordStatus.LEARNED:
            heapq.heappush(self._passes, (self.usage(index).passed or 0, index))

    def _status(self, index: int) -> RecordStatus:
        records = self.records
        stance, item = records.stances[index], records.items[index]
        if not stance or item == NO_ITEM or self._erased[index]:
            return RecordStatus.UNREPLAYABLE
        if index in records.said and self._questions.is_superseded(records.said[index]):
            return RecordStatus.SUPERSEDED
        if item in self._record_of_item:
            self._record_of_item[item] = index
        if item in self.exclusions:
            return RecordStatus.EXCLUDED
        if (records.have_turns[index] and self.policy.trainer == "trainfer") or (
            stance == Stance.COMMENT and self._tests
        ):
            return RecordStatus.UNREPLAYABLE
        used, tested = self.usage(index), self.is_tested(index)
        spent = used.replays >= (self.policy.replay_max_per_record or (60 if tested else 3))
        if used.too_long or (spent and (used.failed or not tested)):
            return RecordStatus.CAPPED
        if self.records.times[index] < self.now - self.policy.max_age_s:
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
        self._outdate(index for item in items if (index := self._record_of_item.get(item)) is not None)

    def _outdate(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            if not self._is_stale[index]:
                self._is_stale[index] = True
                self._stale.append(index)


_UNUSED = Used()
