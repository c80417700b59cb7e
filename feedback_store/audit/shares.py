"""Running shares of weight, for `verify`. It shares no code or method with the pool's tree."""

import math
from array import array

_NOTHING = -math.inf
_MAX_STALE = 10_000


class Shares:
    """A binary heap of base-2 logarithms of sums, over records in id order."""

    def __init__(self, records: int) -> None:
        self._first_leaf = 1 << records.bit_length()
        self._sums = array("d", [_NOTHING]) * (2 * self._first_leaf)
        self._stale: set[int] = set()

    def set(self, index: int, log_weight: float | None) -> None:
        leaf, value = self._first_leaf + index, _NOTHING if log_weight is None else log_weight
        if self._sums[leaf] != value:
            self._sums[leaf] = value
            self._stale.add(leaf >> 1)
            if len(self._stale) > _MAX_STALE:
                self._add_up()

    def span(self, index: int) -> tuple[float, float]:
        """The share of all records before this one, and its own."""
        self._add_up()
        sums = self._sums
        leaf = node = self._first_leaf + index
        before = 0.0
        while node > 1:
            if node & 1:
                before += math.exp2(sums[node - 1] - sums[1])
            node >>= 1
        return before, math.exp2(sums[leaf] - sums[1])

    def _add_up(self) -> None:
        sums = self._sums
        while self._stale:
            for node in self._stale:
                sums[node] = _add(sums[2 * node], sums[2 * node + 1])
            self._stale = {node >> 1 for node in self._stale if node > 1}


def _add(one: float, other: float) -> float:
    high, low = (one, other) if one > other else (other, one)
    return high if low == _NOTHING else high + math.log2(1 + math.exp2(low - high))
