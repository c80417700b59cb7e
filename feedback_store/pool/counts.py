"""Counts of records, read from the tallies instead of the records."""

from collections.abc import Sequence
from functools import cache

from sqlalchemy import func, select, union_all

from ..db.query import Query, is_one_of, pairs, parameter, values
from ..db.schema import records, tallies
from ..db.statuses import HAS_STATUS, WAITING, moment
from ..db.transaction import Transaction
from ..rules.kinds import CATEGORIES
from ..rules.statuses import CAN_EXPIRE, RecordStatus, Standing
from ..times import DAY, day_of

_r, _t = records.c, tallies.c
_resting = union_all(
    select(_r.capped_at).where(_r.capped_at.is_not(None)), select(_r.passed).where(_r.passed.is_not(None)), WAITING
)
_RESTING = values(int, select(func.count()).select_from(_resting.limit(parameter("enough")).subquery()))
_in_time = _r.due > parameter("now"), _r.time >= _r.due - parameter("max_age")
_NEXT_DUE = values(float, select(_r.due).where(*_in_time).order_by(_r.due).limit(1))
_CAPPED_BEFORE = values(int, select(func.count()).where(_r.capped_at < parameter("time")))


def by_status(tx: Transaction, categories: Sequence[str] = CATEGORIES) -> dict[str, int]:
    now = moment(tx, tx.now)
    day = day_of(max(now["cutoff"], 0))
    all_days, earlier_days, that_day, waiting = _counts(tuple(categories))
    standings = dict(tx.all(all_days))
    expired = dict.fromkeys(CAN_EXPIRE, 0)
    if now["cutoff"] > 0:
        for standing, total in tx.all(earlier_days, day=day) + tx.all(that_day, midnight=day * DAY, **now):
            expired[standing] += total
    learned, unexpired = (standings.get(name, 0) - expired[name] for name in (Standing.LEARNED, Standing.OPEN))
    wait = tx.one(waiting, **now)
    timed = {
        RecordStatus.EXPIRED: sum(expired.values()),
        RecordStatus.LEARNED: learned,
        RecordStatus.WAITING: wait,
        RecordStatus.ELIGIBLE: unexpired - wait,
    }
    return {name.value: timed[name] if name in timed else standings.get(Standing(name), 0) for name in RecordStatus}


def are_too_few(tx: Transaction, eligible: int) -> bool:
    """Waiting, learned and capped records count towards the minimum too."""
    missing = tx.policy.replay_min_records - eligible
    return missing > 0 and tx.one(_RESTING, enough=missing, **moment(tx, tx.now)) < missing


def next_due(tx: Transaction) -> float | None:
    """When the first waiting record returns to the pool."""
    return tx.first(_NEXT_DUE, now=tx.now, max_age=tx.state.max_age_s)


def capped_before(tx: Transaction, time: float) -> int:
    return tx.one(_CAPPED_BEFORE, time=time)


_ByStanding = Query[tuple[Standing, int]]


@cache
def _counts(categories: tuple[str, ...]) -> tuple[_ByStanding, _ByStanding, _ByStanding, Query[int]]:
    of_them = is_one_of(_r.category, *categories)
    all_days = (
        select(_t.standing, func.sum(_t.records)).where(is_one_of(_t.category, *categories)).group_by(_t.standing)
    )
    earlier_days = all_days.where(_t.day < parameter("day"), is_one_of(_t.standing, *CAN_EXPIRE))
    that_day = select(_r.standing, func.count()).group_by(_r.standing)
    that_day = that_day.where(HAS_STATUS[RecordStatus.EXPIRED], of_them, _r.time >= parameter("midnight"))
    waiting = WAITING.with_only_columns(func.count()).where(of_them)
    return pairs(all_days), pairs(earlier_days), pairs(that_day), values(int, waiting)
