"""What the scheduler has been doing, and how the loss has gone. Each query reads a bounded number of rows."""

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Integer, case, cast, func, select

from ..db.engine import Database
from ..db.query import Query, hinted, is_one_of, parameter, rows, values
from ..db.schema import skips, steps
from ..db.skips import SKIPS_SINCE
from ..db.transaction import Transaction
from ..rules.steps import AFTER_OUR_STEP, BROKEN, Skip, StepKind, StepState
from ..times import DAY

ACTIVITIES = ("replaying", "busy", "held", "idle", "failing")
LATEST_STEPS = 2000
MAX_ROWS = 10_000
SLOTS = 288
_SHORTEST_WINDOW_S = 600
_LOSS_POINTS = 25
_LARGEST_LOSS = 1e12  # a diverged run must not overflow the mean
# By skip or by state of a step. Any other skip is `idle`, and any other step `replaying`.
_ACTIVITY: dict[str, str] = {Skip.IN_FLIGHT: "replaying", Skip.BUSY: "busy", Skip.HELD: "held"} | dict.fromkeys(
    (Skip.UNREACHABLE, Skip.CONFLICT, Skip.BACKING_OFF, Skip.ERROR, *BROKEN, StepState.REFUSED), "failing"
)


class _Stretch(NamedTuple):
    outcome: str
    first_slot: int
    last_slot: int


class _Loss(NamedTuple):
    objective: str
    seq: int
    mean: float


_since, _now, _s = parameter("since"), parameter("now"), steps.c


def _slot(time: ColumnElement[float]) -> ColumnElement[int]:
    return cast((time - _since) / parameter("width"), Integer)


def _bounds(time: Column[float]) -> tuple[Query[float], Query[float]]:
    """The first time of all, and the one before which there are too many rows to read."""
    past = select(time).where(time < _now).limit(1)
    too_dense = past.where(time >= _since).order_by(time.desc()).offset(parameter("most"))
    return values(float, past.order_by(time)), values(float, too_dense)


_BOUNDS = [_bounds(skips.c.first_time), _bounds(_s.time)]
_skipped_for = func.iif(skips.c.detail == AFTER_OUR_STEP, Skip.IN_FLIGHT.value, skips.c.outcome)
_SKIPS = rows(
    _Stretch,
    select(_skipped_for, _slot(skips.c.first_time), _slot(skips.c.last_time))
    .distinct()
    .where(skips.c.first_time <= _now, SKIPS_SINCE),
)
_end = case((is_one_of(_s.state, StepState.UNKNOWN), _s.time), else_=func.coalesce(_s.ended, _s.time))
_STEPS = rows(_Stretch, select(_s.state, _slot(_s.time), _slot(_end)).distinct().where(_s.time.between(_since, _now)))
_replays = hinted(select().where(_s.number > parameter("after"), is_one_of(_s.kind, StepKind.REPLAY)), steps, None)
_taken = _replays.add_columns(_s.time).where(is_one_of(_s.state, StepState.ENQUEUED, StepState.TRAINED))
_LAST_REPLAY = values(float, _taken.order_by(_s.number.desc()).limit(1))
_bounded_loss = func.max(func.min(_s.loss, _LARGEST_LOSS), -_LARGEST_LOSS)
_LOSSES = rows(
    _Loss,
    _replays.add_columns(_s.objective, func.max(_s.number), func.avg(_bounded_loss))
    .where(_s.loss.is_not(None))
    .group_by(_s.objective, (_s.number - 1) // parameter("stretch", Integer))
    .order_by(_s.objective, func.max(_s.number)),
)


@dataclass(frozen=True)
class Span:
    activity: str
    start: float
    end: float


@dataclass(frozen=True)
class Overview:
    since: float
    """A day ago, or later if the history is shorter or too dense to read."""
    until: float
    spans: list[Span]
    """Rounded outwards to a 288th of the window, so those of different activities can overlap."""
    last_replay: float | None
    """When the trainer last took one, if that is among the latest 2,000 steps."""
    losses: dict[str, list[tuple[int, float]]]
    """By objective, for the latest 2,000 steps: the last `seq` of a stretch of replays, and its mean loss."""


def overview(db: Database) -> Overview:
    with db.read() as tx:
        since = _window_start(tx)
        return Overview(since, tx.now, _spans(tx, since), _last_replay(tx), _losses(tx))


def _window_start(tx: Transaction) -> float:
    firsts, limits = [tx.now - _SHORTEST_WINDOW_S], [tx.now - DAY]
    for first, too_dense in _BOUNDS:
        firsts += tx.all(first, now=tx.now)
        limits += tx.all(too_dense, now=tx.now, since=tx.now - DAY, most=MAX_ROWS)
    return max(min(firsts), *limits)


def _spans(tx: Transaction, since: float) -> list[Span]:
    width = (tx.now - since) / SLOTS
    slots: dict[str, set[int]] = {activity: set() for activity in ACTIVITIES}
    for query, otherwise in ((_SKIPS, "idle"), (_STEPS, "replaying")):
        for outcome, *ends in tx.all(query, since=since, now=tx.now, width=width):
            first, last = (min(max(slot, 0), SLOTS - 1) for slot in ends)
            slots[_ACTIVITY.get(outcome, otherwise)].update(range(first, last + 1))
    return [
        Span(activity, since + run[0] * width, since + (run[-1] + 1) * width)
        for activity, filled in slots.items()
        for run in _runs(filled)
    ]


def _runs(slots: set[int]) -> list[list[int]]:
    neighbours = groupby(enumerate(sorted(slots)), lambda placed: placed[1] - placed[0])
    return [[slot for _, slot in run] for _, run in neighbours]


def _last_replay(tx: Transaction) -> float | None:
    return tx.first(_LAST_REPLAY, after=tx.state.steps - LATEST_STEPS)


def _losses(tx: Transaction) -> dict[str, list[tuple[int, float]]]:
    latest = min(tx.state.steps, LATEST_STEPS)
    losses: dict[str, list[tuple[int, float]]] = {}
    for objective, seq, loss in tx.all(_LOSSES, after=tx.state.steps - latest, stretch=latest // _LOSS_POINTS or 1):
        losses.setdefault(objective, []).append((seq, loss))
    return losses
