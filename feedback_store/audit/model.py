"""The rules of eligibility once more, in memory and apart from `pool`, so that `verify` can compare the two."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..config import Policy
from ..times import HOUR
from .shares import Shares


class Used(NamedTuple):
    replays: int = 0
    replayed_at: float | None = None
    passes: int = 0
    passed_at: float = 0.0


class Model:
    """Records are named by their index in id order."""

    def __init__(self, records: Sequence[Any]) -> None:
        self.records = records
        self.policy = Policy()
        self.now = 0.0
        self.status: list[str | None] = [None] * len(records)  # as of the last `settle`
        self.totals: Counter[str | None] = Counter()
        self.shares = Shares(len(records))
        self.used: dict[tuple[str, int], Used] = {}
        self.exclusions: dict[int, int] = {}
        self._present: set[int] = set()
        self._erased: set[int] = set()
        self._latest: dict[tuple[int, object], int] = {}  # in each group, for each thing that later feedback overrules
        self._record_of_item: dict[int, int] = {}
        self._by_time: list[tuple[float, int]] = sorted((record.time, index) for index, record in enumerate(records))
        self._newest = self._by_time[-1][0] if records else 0.0
        self._waits: list[tuple[float, int]] = []
        self._stale: set[int] = set()

    @property
    def rounding(self) -> float:
        """How far a share may be off. Large logarithms keep fewer digits."""
        return 1e-9 + 1e-14 * (self._newest - self._by_time[0][0]) / self.policy.half_life_s

    def arrive(self, index: int) -> None:
        self._present.add(index)
        self._stale.add(index)
        record = self.records[index]
        if record.item is None:
            return
        rivalry = _rivalry(record)
        rival = self._latest.get(rivalry)
        if rival is None or self._is_later(index, rival):
            self._latest[rivalry] = self._record_of_item[record.item] = index
        self._touch((rival, self._latest.get((record.chat, "verdict"))))

    def erase(self, index: int) -> None:
        self._erased.add(index)
        self._stale.add(index)
        if self._latest.get(rivalry := _rivalry(self.records[index])) == index:
            del self._latest[rivalry]

    def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self._waits.clear()
        self._stale |= self._present

    def use(self, trainer: str, item: int, used: Used) -> None:
        self.used[trainer, item] = used
        self._touch([self._record_of_item.get(item)])

    def exclude(self, item: int, seq: int | None) -> None:
        if seq is None:
            self.exclusions.pop(item, None)
        else:
            self.exclusions[item] = seq
        self._touch([self._record_of_item.get(item)])

    def usage(self, item: int) -> Used:
        return self.used.get((self.policy.counted_as, item), _UNUSED)

    def due(self, item: int) -> float | None:
        used, policy = self.usage(item), self.policy
        if policy.replay_strategy == "forgotten" and used.passes:
            return used.passed_at + policy.replay_retest_h * HOUR * 2.0 ** min(used.passes, 20)
        if policy.replay_strategy == "recency" or used.replayed_at is None:
            return None
        if policy.replay_strategy == "forgotten":
            return used.replayed_at + policy.replay_retest_h * HOUR
        return used.replayed_at + policy.replay_gap_h * HOUR * 2.0 ** min(used.replays - 1, 20)

    def settle(self, now: float) -> None:
        """Brings statuses and shares up to that moment."""
        early, late = sorted((self.now, now))
        self.now, age = now, self.policy.max_age_s
        for ordered, low, high in ((self._by_time, early - age, late - age), (self._waits, early, late)):
            crossed = ordered[bisect_left(ordered, (low, -1)) : bisect_right(ordered, (high, len(self.records)))]
            self._stale.update(index for _, index in crossed)
        for index in self._stale & self._present:
            status = self._status(index)
            self.totals[self.status[index]] -= 1
            self.totals[status] += 1
            self.status[index] = status
            log_weight = (self.records[index].time - self._newest) / self.policy.half_life_s
            self.shares.set(index, log_weight if status == "eligible" else None)
        self._stale = set()

    def _status(self, index: int) -> str:
        record = self.records[index]
        if record.item is None or index in self._erased:
            return "unreplayable"
        correction = self._latest.get((record.chat, "correction")) if record.category == "up" else None
        if self._latest.get(_rivalry(record)) != index or (
            correction is not None and self._is_later(correction, index)
        ):
            return "superseded"
        if record.item in self.exclusions:
            return "excluded"
        if self.usage(record.item).replays >= self.policy.replay_max_per_record:
            return "capped"
        due = self.due(record.item)
        if due is not None:
            place = bisect_left(self._waits, (due, index))
            if self._waits[place : place + 1] != [(due, index)]:
                insort(self._waits, (due, index))
        if record.time < self.now - self.policy.max_age_s:
            return "expired"
        return "waiting" if due is not None and due > self.now else "eligible"

    def _is_later(self, index: int, other: int) -> bool:
        return bool((self.records[index].time, index) > (self.records[other].time, other))

    def _touch(self, indexes: Iterable[int | None]) -> None:
        self._stale.update(index for index in indexes if index is not None)


_UNUSED = Used()


def _rivalry(record: Any) -> tuple[int, object]:
    if record.category in ("up", "down"):
        return record.chat, "verdict"
    return record.chat, "correction" if record.category in ("rewrite", "preferred") else record.item
