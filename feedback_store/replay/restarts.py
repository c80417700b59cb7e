"""Compares what the trainer reports with what it last did: has it restarted, lost its weights or been trained?"""

from ..db import changes, journal, sightings
from ..db.journal import Action
from ..db.sightings import Sighting
from ..db.transaction import Transaction
from ..pool import standing, steps
from ..rules.changes import Changes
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


def note_owed_step(tx: Transaction) -> None:
    """The trainer will count it later, and that is then nobody else's training."""
    seen = sightings.last(tx)
    sightings.save(tx, seen._replace(owed=seen.owed + 1))


def note_new_start(tx: Transaction) -> None:
    changes.add(tx, Changes(restarts=1))
    _model_may_have_changed(tx, "the trainer was started anew, and does not count its steps")


def _model_may_have_changed(tx: Transaction, why: str) -> None:
    """It is only news if something was tested since the last change."""
    if (last := steps.last_taken(tx)) and last.seq > tx.state.model_changed:
        journal.write(tx, Action.MODEL_CHANGED, why)


def _compare(tx: Transaction, before: Sighting, activity: Activity) -> Sighting:
    if activity.steps is None and before.steps is not None and activity.busy:
        return before  # too busy to tell
    lower = activity.steps is not None and before.steps is not None and activity.steps < before.steps
    fell = lower or before.steps_fell
    doubted_at = before.doubted_at if activity.keeps_weights is None else None
    owed = 0
    if activity.weights not in (None, before.weights):
        _lose_weights(tx, "the trainer has new weights")
    elif fell or before.down:
        journal.write(tx, Action.TRAINER_RESTARTED, "its count of steps fell" if fell else "it answers again")
        steps.end_with_trainer(tx)
        changes.add(tx, Changes(restarts=1))
        if activity.keeps_weights is None:
            doubted_at = tx.now
        elif fell and not activity.keeps_weights:
            _lose_weights(tx, "the trainer went back to its base weights when it restarted")
    else:
        owed = _account_for_rise(tx, before, activity.steps)
    time = before.time if activity.steps == before.steps and not fell else tx.now
    return Sighting(activity.steps, activity.weights or before.weights, time, doubted_at=doubted_at, owed=owed)


def _account_for_rise(tx: Transaction, before: Sighting, count: int | None) -> int:
    """Returns how many of our steps the count still lacks."""
    if count == before.steps:
        return before.owed
    _model_may_have_changed(tx, "the trainer's count of steps rose")
    rise = 0 if count is None or before.steps is None else count - before.steps
    if rise > before.owed:
        changes.add(tx, Changes(counted=rise - before.owed))
    return max(before.owed - rise, 0)


def _lose_weights(tx: Transaction, why: str) -> None:
    changes.add(tx, Changes(replacements=1))
    if steps.any_since(tx, journal.latest_seq(tx, Action.WEIGHTS_LOST, tx.policy.counted_as)):
        standing.start_counts_again(tx, why)
