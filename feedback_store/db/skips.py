"""The runs of ticks that took no step. A run of equal skips is one row."""

from sqlalchemy import and_, func, insert, select, update

from .query import pairs, parameter
from .schema import skips
from .transaction import Transaction

_s, _now, _since = skips.c, parameter("now"), parameter("since")
_same = _s.seq == parameter("run"), _s.outcome == parameter("skip"), _s.detail == parameter("why")
_FOLD = update(skips).where(*_same, _s.last_time <= _now).values(last_time=_now, ticks=_s.ticks + 1)
_BEGIN = insert(skips).values(first_time=_now, last_time=_now, ticks=1)
_AT = pairs(select(_s.outcome, _s.detail).where(_s.seq == parameter("seq")))
_earlier = skips.alias("earlier").c.first_time
_last_before = select(func.max(_earlier)).where(_earlier < _since).scalar_subquery()

SKIPS_SINCE = and_(_s.first_time >= func.coalesce(_last_before, _since), _s.last_time >= _since)
"""The runs that reach the parameter `since`. Only one of them can have begun before it."""


def record(tx: Transaction, outcome: str, detail: str, expected: float | None) -> None:
    state = tx.state
    if not tx.run(_FOLD, now=tx.now, run=state.last_skip, skip=outcome, why=detail):
        state.last_skip = tx.next_seq()
        tx.run(_BEGIN, now=tx.now, seq=state.last_skip, outcome=outcome, detail=detail)
    state.expected = expected
    tx.count("ticks", outcome)


def current(tx: Transaction) -> tuple[str, str] | None:
    """The outcome and the detail of the last tick, if that was a skip."""
    return tx.first(_AT, seq=tx.state.last_skip)
