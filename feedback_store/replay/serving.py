"""Carries out an operator's request. A pause is not in its way, and a hold only in that of a restore."""

from collections.abc import Callable
from typing import Any

from ..db import changes
from ..db.engine import Database
from ..db.transaction import Transaction
from ..errors import TrainerError, UsageError
from ..guard import points
from ..pool.steps import Step
from ..rules.steps import StepState
from . import calling, choosing, guarding, pausing
from .choosing import Order
from .requests import Ask, Request, Restore, RunChecks, RunTests
from .teacher import Teacher


def serve(db: Database, teacher: Teacher, request: Request, actor: str) -> Any:
    """Raises NotYetError, before it has done anything."""
    if isinstance(request, Ask):
        answer = calling.ask(teacher.trainer, teacher.policy.trainer, request.prompt, request.base)
        teacher.observe()  # or the chat that this logged would leave the mirror behind
        return answer
    teacher.get_ready()

    def take(reserve: Callable[[Transaction], Order | None]) -> Step | None:
        with db.write() as tx:
            order = reserve(tx)
        return teacher.sender.send_alone(order) if order else None

    match request:
        case RunChecks():
            calling.require_answers(teacher.trainer, teacher.policy.trainer)
            return _done(take(lambda tx: guarding.check(tx, None, actor)))
        case RunTests(keys):
            tests = [take(lambda tx, key=key: choosing.test_on_request(tx, key, actor)) for key in keys]  # type: ignore[misc]
            return [test.number for test in tests if test]
        case Restore():
            return _done(take(lambda tx: _restore(db, tx, request, actor)))
    return None


def _restore(db: Database, tx: Transaction, request: Restore, actor: str) -> Order:
    pausing.refuse_rollback_if_held(db, tx)
    if tx.state.paused is None:
        raise UsageError("replay was resumed meanwhile, so nothing was restored: run `rollback` again")
    point = points.numbered(tx, request.point)
    if request.others is not None and changes.so_far(tx).since(point.changes).others > request.others:
        raise TrainerError("someone has trained the model meanwhile, so nothing was restored: run `rollback` again")
    return guarding.restore(tx, point, actor)


def _done(step: Step | None) -> int:
    assert step
    if step.state is not StepState.DONE:
        raise TrainerError(f"{step} ended as {step.state}: {step.error}")
    return step.number
