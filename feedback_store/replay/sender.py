"""Sends a reserved step, writes down what became of it, and goes on with the step that follows from that."""

from collections.abc import Callable
from contextlib import suppress
from random import Random

from ..db import holds
from ..db.engine import Database
from ..db.transaction import Transaction
from ..errors import InputError
from ..history import checking
from ..ingest.outcomes import settle_from_log
from ..pool import steps
from ..pool.steps import Result, Step
from ..rules.steps import StepKind, StepState
from ..trainers.protocol import Reporter, Trainer, offers
from . import calling, choosing, guarding, restarts
from .choosing import Order
from .decisions import Decision, describe_steps
from .watch import TrainerWatch


class Sender:
    def __init__(
        self, db: Database, trainer: Trainer, watch: TrainerWatch, random: Random, read_log: Callable[[], object]
    ) -> None:
        self._db = db
        self._trainer = trainer
        self._watch = watch
        self._random = random
        self._read_log = read_log
        self._unrecorded: tuple[Order, Result] | None = None
        self.left_in_flight: int | None = None
        """The number of a step whose last word the watch has yet to hear."""
        self._reporter = trainer if offers(trainer, Reporter) else None

    def send(self, first: Order) -> Decision:
        """One idle slot: a test, then a replay if it is needed, then the anchor step."""
        done: list[Step] = []
        order: Order | None = first
        while order:
            taken, order = self._take(order)
            done += taken
        main = next((step for step in done if step.kind is StepKind.REPLAY), done[0])
        detail = describe_steps(done)
        if main.kind is StepKind.CHECK and main.state is StepState.DONE:
            with self._db.read() as tx:
                detail = str(checking.summary(tx))
        return Decision(
            main.kind.outcome, detail, None, main.uuid if main.kind is StepKind.REPLAY else None, main.state
        )

    def send_alone(self, order: Order) -> Step:
        """For a step that an operator asked for, which nothing follows."""
        return self._take(order)[0][0]

    def catch_up(self) -> None:
        """Records an answer that the store could not take when it came, or one that the trainer has only now."""
        if self._unrecorded:
            with self._db.write() as tx:
                step = _settle(tx, *self._unrecorded)
            self._recorded(step)
        if self._reporter and not self._watch.unreachable:
            self._ask_for_outcome(self._reporter)

    def _take(self, order: Order) -> tuple[list[Step], Order | None]:
        result = calling.call(self._trainer, self._watch.activity, order)
        self._unrecorded = (order, result)
        if order.step.kind.trains:
            self._watch.saw_work()
        checked = order.step.kind is StepKind.CHECK
        if checked:
            self._watch.look_after_checks()
        if checked or result.batch_id:
            with suppress(InputError):  # the next tick reports it
                self._read_log()  # the daemon has usually written the outcome before it replies
        counted = None if checked or result.batch_id else self._watch.overlook_own_step()
        with self._db.write() as tx:
            undisturbed = tx.state.seq == order.step.seq
            if checked:
                restarts.notice(tx, self._watch)
            if counted is not None:
                restarts.note_own_step(tx, counted)
            elif result.state is StepState.ENQUEUED and self._watch.activity.steps is not None:
                restarts.note_owed_step(tx)
            step = _settle(tx, order, result)
            others = _record_alongside(tx, order, result) if undisturbed else []
            following = self._follow(tx, step, order)
            if not (step.kind is StepKind.TEST and following):
                tx.count("ticks", step.kind.outcome)
        self._recorded(step)
        return [step, *others], following

    def _recorded(self, step: Step) -> None:
        self._unrecorded, self.left_in_flight = None, step.number if step.ended is None else None
        self._watch.count_refusal(step)

    def _follow(self, tx: Transaction, step: Step, order: Order) -> Order | None:
        may_follow = step.state is StepState.FORGOTTEN or (step.kind is StepKind.REPLAY and tx.policy.anchors)
        if not may_follow or holds.in_force(tx, self._db.locks):  # one may have come during the call
            return None
        if step.kind is StepKind.TEST:
            return choosing.replay_after(tx, step, order.spec)
        if choosing.unanchored_replay(tx) and slot_lasts(tx, step):
            return choosing.anchor(tx, step, self._random)
        return None

    def _ask_for_outcome(self, reporter: Reporter) -> None:
        with self._db.read() as tx:
            step = steps.in_flight(tx)
            if not (step and step.batch_id and step.trainer == tx.policy.counted_as):
                return
        if (outcome := reporter.outcome(step.batch_id)) and outcome.state in (StepState.TRAINED, StepState.FAILED):
            with self._db.write() as tx:
                if steps.in_flight(tx) == step:  # or its line has come meanwhile
                    steps.settle(tx, step, calling.result_of(outcome))


def slot_lasts(tx: Transaction, replay: Step) -> bool:
    """Whether nobody has used the model since that replay."""
    return (tx.state.last_visit or 0) < replay.seq


def _record_alongside(tx: Transaction, order: Order, result: Result) -> list[Step]:
    """They train nothing, so they can be written down afterwards, provided that nothing else has happened since."""
    return [
        steps.settle(tx, steps.reserve(tx, StepKind.TEST, other.spec, key, order.step.time, item=other.item), own)
        for (key, other), own in zip(order.alongside, result.alongside, strict=False)
    ]


def _settle(tx: Transaction, order: Order, result: Result) -> Step:
    step = steps.settle(tx, order.step, result)
    guarding.take_in(tx, step, order, result)
    return (
        settle_from_log(tx, step) if step.batch_id and step.state in (StepState.ENQUEUED, StepState.UNKNOWN) else step
    )
