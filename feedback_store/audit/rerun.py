"""Goes through all facts in their order, and works each step out again."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from sqlalchemy import or_, select

from ..db import journal, schema
from ..db.journal import Action, Event
from ..db.query import is_one_of, pairs, rows, select_fields, values
from ..db.schema import lines, marks, records, steps
from ..db.transaction import Transaction, parse_policy
from ..errors import MismatchError
from ..lines import TRAIN_STEP
from ..pool.steps import STEPS, Step, seeded_draw
from ..pool.usage import ITEMS_WITH_FACTS
from ..rules.anchoring import SETTLING_STEPS
from ..rules.steps import StepKind, StepState
from . import choices
from .counting import Counting
from .model import Model
from .records import Records

_ABOUT_THE_MODEL = (StepKind.CHECK, StepKind.SAVE, StepKind.RESTORE)
_Happening = tuple[int, Callable[[], object]]


class _Mark(NamedTuple):
    seq: int
    action: str
    item: int
    trainer: str


_of_records = records.join(lines, lines.c.id == records.c.id)
_ARRIVALS, _ERASURES = (
    pairs(select(seq, records.c.id).select_from(_of_records).where(seq.is_not(None)).order_by(seq, records.c.id))
    for seq in (lines.c.seq, lines.c.erased)
)
_JOURNAL = rows(Event, journal.EVENTS.order_by(schema.journal.c.seq))
_MARKS = rows(
    _Mark,
    select_fields(_Mark, marks, action=schema.journal.c.action)
    .select_from(marks.join(schema.journal, schema.journal.c.seq == marks.c.seq))
    .order_by(marks.c.seq),
)
_STEPS = rows(Step, STEPS.order_by(steps.c.number))
_counts_otherwise = or_(is_one_of(steps.c.state, StepState.REFUSED), steps.c.cause.is_not(None))
_AMENDED = rows(
    Step, STEPS.where(is_one_of(steps.c.kind, StepKind.REPLAY), _counts_otherwise).order_by(steps.c.settled)
)
_RESTORED = values(int, select(steps.c.follows).where(is_one_of(steps.c.kind, StepKind.RESTORE)))
_TRAINED_AT = values(
    int, select(lines.c.seq).distinct().where(is_one_of(lines.c.kind, TRAIN_STEP)).order_by(lines.c.seq)
)


class Rerun:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.rules_changed = journal.latest(tx, Action.RULES)
        self.earlier_steps = 0
        self.policy_seq: int | None = None
        self.paused: int | None = None
        self.holds: set[int] = set()
        self.model_changed = 0
        self._settling = 0
        self._last: Step | None = None
        self._last_taken: Step | None = None
        self.model = Model(Records(tx), set(tx.stream(ITEMS_WITH_FACTS)))
        self._amended = tx.all(_AMENDED)
        amended_items = {step.item for step in self._amended if step.item is not None}
        self._counting = Counting(self.model, amended_items, set(tx.all(_RESTORED)))

    def run(self) -> None:
        for _, happen in heapq.merge(*self._happenings(), key=lambda happening: happening[0]):
            happen()
        if (found := self._last.number if self._last else 0) != self._tx.state.steps:
            raise MismatchError(f"step {found + 1} of {self._tx.state.steps} is missing")

    def _happenings(self) -> list[Iterable[_Happening]]:
        """Each in the order of `seq`."""
        model, tx, index_of = self.model, self._tx, self.model.records.index_of
        return [
            ((seq, partial(model.arrive, index_of(key) or 0)) for seq, key in tx.stream(_ARRIVALS)),
            ((seq, partial(model.revise, index, claim)) for seq, index, claim in model.records.revisions),
            ((seq, partial(model.erase, index_of(key) or 0)) for seq, key in tx.stream(_ERASURES)),
            ((seq, partial(self._change_model, seq)) for seq in tx.stream(_TRAINED_AT)),
            ((event.seq, partial(self._act, event)) for event in tx.stream(_JOURNAL)),
            ((mark.seq, partial(self._mark, mark)) for mark in tx.stream(_MARKS)),
            self._steps(),
            ((step.settled or 0, partial(self._counting.amend, step)) for step in self._amended),
        ]

    def _steps(self) -> Iterator[_Happening]:
        for step in self._tx.stream(_STEPS):
            yield step.seq, partial(self._reserve, step)
            if step.kind is StepKind.TEST and step.answered is not None:
                yield step.answered, partial(self._counting.count, step)
            elif step.kind is StepKind.RESTORE and step.state is StepState.DONE:
                yield step.settled or 0, partial(self._counting.restore, step)

    def _change_model(self, seq: int) -> None:
        self.model_changed = seq

    def _act(self, event: Event) -> None:
        if event.action in journal.MAY_CHANGE_THE_MODEL:
            self.model_changed = event.seq
        if event.action == Action.POLICY:
            self.policy_seq = event.seq
            self.model.adopt(parse_policy(event.detail))
        elif event.action == Action.WEIGHTS_LOST:
            self._counting.forget(event.detail or "")
        elif event.action in (Action.PAUSE, Action.RESUME):
            self.paused = event.seq if event.action == Action.PAUSE else None
        elif event.action == Action.HOLD:
            self.holds.add(event.seq)
        elif event.action == Action.RELEASE:
            self.holds.discard(int(event.detail or 0))

    def _mark(self, mark: _Mark) -> None:
        if mark.action == Action.RESET:
            self._counting.reset(mark.trainer, mark.item)
        else:
            self.model.exclude(mark.item, mark.seq if mark.action == Action.EXCLUDE else None)

    def _reserve(self, step: Step) -> None:
        expected = self._last.number + 1 if self._last else 1
        if step.number != expected:
            raise MismatchError(f"step {expected} is missing")
        if problem := self._problem_with_order(step) or self._problem_with_choice(step):
            of = f" of {step.record_name}" if step.record_name else ""
            raise MismatchError(f"{step.kind} {step.number} ({step.uuid}){of}: {problem}")
        self._last = step
        self._count_settling(step)
        if step.state is not StepState.REFUSED:
            self._last_taken = step
        if step.kind is StepKind.SAVE:
            self._counting.save(step)
        if step.kind.trains:
            self.model_changed = step.seq
            self._counting.count(step._replace(state=StepState.RESERVED, cause=None))

    def _count_settling(self, step: Step) -> None:
        if step.kind is StepKind.ANCHOR and step.follows is None:
            self._settling -= 1
        elif step.kind is StepKind.REPLAY and step.follows is not None:
            used = self.model.used.get((step.trainer, step.item or -1))
            self._settling = self._settling if used and used.replays else SETTLING_STEPS

    def _problem_with_order(self, step: Step) -> str | None:
        """What holds under any version of the rules."""
        last, policy = self._last, self.model.policy
        if step.kind is StepKind.RESTORE:
            if self.holds or not self.paused:
                return "a restore needs a pause, and no hold"
        elif (self.paused or self.holds) and (step.kind.trains or not step.actor):
            return "replay was paused or held then"
        if last and not (last.answered and last.answered < step.seq):
            return "the step before it had not been answered"
        if (step.policy, step.trainer) != (self.policy_seq, policy.counted_as):
            return "another policy was in force"
        if step.kind in _ABOUT_THE_MODEL:
            return self._problem_with_guard(step)
        if step.kind is StepKind.ANCHOR and step.follows is None:
            if not self._settling:
                return "it follows no replay, and no settling step was owed"
        elif step.kind is StepKind.ANCHOR:
            if not (
                self._last_taken and (self._last_taken.kind, self._last_taken.number) == (StepKind.REPLAY, step.follows)
            ):
                return "it follows no replay"
        elif (index := self.model.records.index_of(step.record)) is None or not self.model.present[index]:
            return "it does not match any record that the store had then"
        elif step.follows is not None:
            test = last and (last.number, last.state, last.record, last.draw)
            return (
                None if test == (step.follows, StepState.FORGOTTEN, step.record, step.draw) else "no test asked for it"
            )
        if policy.seed is not None and step.draw not in (None, seeded_draw(policy.seed, step.number)):
            return "its draw does not follow from the seed"
        return None

    def _problem_with_guard(self, step: Step) -> str | None:
        if step.kind is StepKind.RESTORE:
            return None if self._counting.has_point(step) else "it goes back to no point that had been saved"
        return None if step.actor or self.model.policy.replay_max_drop < 1 else "the guard was off then"

    def _problem_with_choice(self, step: Step) -> str | None:
        if self.rules_changed and step.seq < self.rules_changed.seq:
            self.earlier_steps += 1
            return None
        if step.kind in _ABOUT_THE_MODEL:
            return None
        self.model.settle(step.time)
        if step.kind is StepKind.ANCHOR:
            return choices.of_anchor(self._tx, self.model, step)
        return choices.of_record(self.model, step, self.model.records.index_of(step.record) or 0, self.model_changed)
