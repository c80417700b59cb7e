"""Compares what the trainer reports with what it last did: has it restarted, lost its weights or been trained?"""

from ..db import journal, sightings
from ..db.journal import Action
from ..db.sightings import Sighting
from ..db.transaction import Transaction
from ..pool import standing, steps
from ..trainers.protocol import Activity
from .watch import TrainerWatch


def notice(tx: Transaction, watch: TrainerWatch) -> None:
    before = sightings.last(tx)
    if watch.down and not before.down:
        journal.write(tx, Action.TRAINER_DOWN, watch.unreachable)
        sightings.save(tx, before._replace(down=True))
    elif not watch.unreachable and (now := _compare(tx, before, watch.activity)) != before:
        sightings.save(tx, now)


def note_own_step(tx: Transaction, count: int) -> None:
    sightings.save(tx, sightings.last(tx)._replace(steps=count, time=tx.now))


def model_may_have_changed(tx: Transaction, why: str) -> None:
    """It is only news if something was tested since the last change."""
    if (last := steps.last_taken(tx)) and last.seq > tx.state.model_changed:
        journal.write(tx, Action.MODEL_CHANGED, why)


def _compare(tx: Transaction, before: Sighting, activity: Activity) -> Sighting:
    if activity.steps is None and before.steps is not None and activity.busy:
        return before  # too busy to tell
    lower = activity.steps is not None and before.steps is not None and activity.steps < before.steps
    fell = lower or before.steps_fell
    doubted_at = before.doubted_at if activity.keeps_weights is None else None
    if activity.weights not in (None, before.weights):
        _lose_weights(tx, "the trainer has new weights")
    elif fell or before.down:
        journal.write(tx, Action.TRAINER_RESTARTED, "its count of steps fell" if fell else "it answers again")
        steps.end_with_trainer(tx)
        if activity.keeps_weights is None:
            doubted_at = tx.now
        elif fell and not activity.keeps_weights:
            _lose_weights(tx, "the trainer went back to its base weights when it restarted")
    elif activity.steps != before.steps:
        model_may_have_changed(tx, "the trainer's count of steps rose")
    time = before.time if activity.steps == before.steps and not fell else tx.now
    return Sighting(activity.steps, activity.weights or before.weights, time, doubted_at=doubted_at)


def _lose_weights(tx: Transaction, why: str) -> None:
    if steps.any_since(tx, journal.latest_seq(tx, Action.WEIGHTS_LOST, tx.policy.counted_as)):
        standing.start_counts_again(tx, why)
