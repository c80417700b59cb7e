"""The guard's own steps: reserves checks, saves and restores, and takes in what they bring."""

from ..db import changes, journal
from ..db.transaction import Transaction
from ..guard import checks, points, rounds
from ..guard.harm import Harm
from ..guard.points import Point
from ..guard.rounds import Round
from ..pool import steps
from ..pool.steps import Result, Step
from ..rules.checks import Check
from ..rules.kinds import Spec
from ..rules.steps import StepKind, StepState
from .choosing import Order


def check(tx: Transaction, last: Round | None, actor: str | None = None) -> Order:
    """With the `last` round, it leaves out what has been asked of these very weights."""
    asked = last.report.grades if last and last.changes == changes.so_far(tx) else {}
    samples = [check._asdict() for check in checks.every(tx) if check.id not in asked]
    spec = Spec(objective=StepKind.CHECK, samples=samples)
    return Order(steps.reserve(tx, StepKind.CHECK, spec, actor=actor), spec)


def save(tx: Transaction) -> Order:
    step = steps.reserve(tx, StepKind.SAVE, Spec(objective=StepKind.SAVE, samples=[]))
    return Order(step, Spec(objective=StepKind.SAVE, samples=[{"name": points.free_name(tx, step)}]))


def restore(tx: Transaction, point: Point, actor: str) -> Order:
    spec = Spec(objective=StepKind.RESTORE, samples=[{"name": point.name}])
    return Order(steps.reserve(tx, StepKind.RESTORE, spec, follows=point.number, actor=actor), spec)


def stop(tx: Transaction, last: Round, harm: Harm) -> Order | None:
    """Pauses replay. Returns the restore, if the harm can be undone."""
    rounds.note_pause(tx, last, steps.pause(tx, harm.reason()))
    if harm.point is None or not harm.can_undo:
        return None
    return restore(tx, harm.point, journal.OURSELVES)._replace(reason_once_done=harm.reason(restored=True))


def take_in(tx: Transaction, step: Step, order: Order, result: Result) -> None:
    """For a step that has just been settled."""
    if step.state is not StepState.DONE:
        return
    samples = order.spec["samples"]
    if step.kind is StepKind.CHECK:
        rounds.record(tx, step, {Check(**sample): said for sample, said in zip(samples, result.responses, strict=True)})
    elif step.kind is StepKind.SAVE:
        points.record(tx, step, samples[0]["name"])
    else:
        points.record_restore(tx, step)
        if order.reason_once_done and tx.state.paused:
            steps.pause(tx, order.reason_once_done)
