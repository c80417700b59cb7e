"""Restore points. A name is given up before it is saved over, so a kill never leaves a point with other weights."""

from typing import NamedTuple

from sqlalchemy import delete, insert

from ..db import changes, sightings
from ..db.query import parameter, rows, select_fields
from ..db.schema import points
from ..db.transaction import Transaction
from ..errors import NotFoundError
from ..pool import standing, steps
from ..pool.steps import Step
from ..rules.changes import Changes
from . import rounds

MAX_POINTS = 5


class Point(NamedTuple):
    """db/schema.py explains the fields."""

    number: int
    seq: int
    trainer: str
    weights: str | None
    time: float
    name: str
    round: int | None
    sound: bool
    changes: Changes


_p = points.c
_OF_TRAINER = rows(Point, select_fields(Point, points).where(_p.trainer == parameter("trainer")).order_by(_p.number))
_ADD = insert(points)
_DROP = delete(points).where(_p.number == parameter("number"))


def every(tx: Transaction) -> list[Point]:
    """Of the model that the current trainer has, oldest first."""
    weights = sightings.last(tx).weights
    return [point for point in tx.all(_OF_TRAINER, trainer=tx.policy.counted_as) if point.weights == weights]


def numbered(tx: Transaction, number: int) -> Point:
    for point in every(tx):
        if point.number == number:
            return point
    raise NotFoundError(f"there is no restore point {number}: `rollback --list` shows those that are kept")


def latest_sound(found: list[Point]) -> Point | None:
    return next((point for point in reversed(found) if point.sound), None)


def free_name(tx: Transaction, step: Step) -> str:
    """The oldest point, the latest and the latest sound one are never the one that makes room."""
    kept = every(tx)
    if len(kept) >= MAX_POINTS:
        kept.remove(next(point for point in kept[1:] if point != latest_sound(kept)))
    for point in set(tx.all(_OF_TRAINER, trainer=step.trainer)) - set(kept):
        tx.run(_DROP, number=point.number)
    # The first step's id is random, so no other store or person has these names.
    ours = f"feedback-store-{steps.numbered(tx, 1).uuid[:8]}"
    return min({f"{ours}-{slot}" for slot in range(1, MAX_POINTS + 1)} - {point.name for point in kept})


def record(tx: Transaction, step: Step, name: str) -> None:
    last = rounds.latest(tx)
    sound = last is None or last.carried.is_sound(tx.policy.replay_max_drop)
    about = step.number, step.seq, step.trainer, sightings.last(tx).weights, step.time, name
    tx.run(_ADD, **Point(*about, last.number if last else None, sound, changes.so_far(tx))._asdict())


def record_restore(tx: Transaction, step: Step) -> None:
    """Counts, statuses and checks go back to what they were at the point."""
    [point] = [point for point in tx.all(_OF_TRAINER, trainer=step.trainer) if point.number == step.follows]
    tx.state.settling = 0
    standing.restate_all(tx)
    if point.round is not None:
        earlier = rounds.numbered(tx, point.round)
        rounds.take_over(tx, step, earlier, still_holds=earlier.changes == point.changes)
