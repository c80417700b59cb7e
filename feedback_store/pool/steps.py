"""The ledger of steps. Whatever its kind, a step is written down before it is sent, and settled afterwards."""

import hashlib
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sqlalchemy import and_, func, insert, or_, select, update

from ..db import changes, journal
from ..db.journal import Action
from ..db.keys import id_of, keys_in
from ..db.query import among, hinted, is_one_of, parameter, rows, select_fields, values
from ..db.schema import lines, steps
from ..db.transaction import Transaction
from ..lines import ERASED
from ..rules.changes import Changes
from ..rules.kinds import Spec, digest_of
from ..rules.steps import BROKEN, Cause, StepKind, StepState
from ..rules.usage import Usage
from . import standing, usage

OUTCOME_WAIT_S = 600
FAILURES_TO_PAUSE = 5
MAX_TEXT_CHARACTERS = 2000


class Step(NamedTuple):
    """db/schema.py explains the fields."""

    number: int
    seq: int
    uuid: str
    kind: StepKind
    trainer: str
    policy: int | None
    time: float
    objective: str
    digest: str
    record: int | None = None
    record_name: str | None = None
    item: int | None = None
    chats: str | None = None
    draw: float | None = None
    probability: float | None = None
    pool_size: int | None = None
    follows: int | None = None
    actor: str | None = None
    state: StepState = StepState.RESERVED
    answered: int | None = None
    settled: int | None = None
    ended: float | None = None
    batch_id: str | None = None
    loss: float | None = None
    score: float | None = None
    cause: Cause | None = None
    error: str | None = None
    answer: str | None = None

    def __str__(self) -> str:
        return f"the {self.kind.noun}" + (f" of {self.record_name}" if self.record_name else "")


@dataclass(frozen=True)
class Result:
    """What became of a step."""

    state: StepState
    batch_id: str | None = None
    loss: float | None = None
    score: float | None = None
    cause: Cause | None = None
    error: str | None = None
    answer: str | None = None
    responses: Sequence[str] = ()
    """To checks. Neither these nor the next are stored with the step."""
    alongside: Sequence["Result"] = ()
    """Of the rechecks that were made in the same call."""


_s = steps.c
STEPS = select_fields(Step, steps)
_INSERT = insert(steps)
_UPDATE = update(steps).where(_s.number == parameter("step"))
_AT = rows(Step, STEPS.where(_s.number == parameter("number")))
_IN_FLIGHT = rows(Step, STEPS.where(_s.ended.is_(None)))
_unknown_until = and_(_s.ended > parameter("now"), is_one_of(_s.state, StepState.UNKNOWN))
_MAY_BE_RUNNING = rows(Step, hinted(STEPS.where(or_(_s.ended.is_(None), _unknown_until)), steps, "fs_draws_ended"))
_taken = _s.trainer == parameter("trainer"), ~is_one_of(_s.state, StepState.REFUSED)
_latest_first = hinted(STEPS.where(*_taken).order_by(_s.number.desc()), steps, None)
_LAST_TAKEN = rows(Step, _latest_first.where(_s.number > parameter("after")).limit(1))
_LAST_OF_KIND = rows(
    Step, _latest_first.where(_s.kind == parameter("kind"), _s.cause.is_(None)).limit(FAILURES_TO_PAUSE)
)
_ANY_AFTER = values(int, select(func.max(_s.seq)).where(*_taken))
_ERASED = values(int, select(lines.c.id).where(among(lines.c.id, "keys"), lines.c.erased.is_not(None)))
_REFUSALS_TO_LOOK_PAST = 1000


def seeded_draw(seed: int, number: int) -> float:
    return (int.from_bytes(hashlib.sha256(f"{seed}:{number}".encode()).digest()[:8]) >> 11) / 2**53


def reserve(
    tx: Transaction, kind: StepKind, spec: Spec, record: int | None = None, at: float | None = None, **about: Any
) -> Step:
    """`about` has the fields of `Step` that say what it is about, and how that was chosen."""
    state = tx.state
    state.steps += 1
    step = Step(
        *(state.steps, tx.next_seq(), str(uuid.uuid4()), kind, tx.policy.counted_as, state.policy_seq, at or tx.now),
        *(spec["objective"], digest_of(spec), record, None if record is None else id_of(record)),
        **about,
    )
    tx.run(_INSERT, **{name: value for name, value in step._asdict().items() if value is not None})
    if kind.trains:
        state.model_changed = step.seq
        _count_use(tx, step)
    return step


def settle(tx: Transaction, before: Step, result: Result, at: float | None = None) -> Step:
    """Records what became of a step. `at` is when that happened, if it was before now."""
    result = _with_ruin_named(result)
    if (result.error or result.answer) and _is_about_erased_text(tx, before):
        result = replace(result, error=result.error and ERASED, answer=None)
    seq = tx.next_seq()
    outcome: dict[str, Any] = vars(result) | {
        "answered": before.answered or seq,
        "settled": seq,
        "ended": _end_of(before, result, tx.now if at is None else at),
        "batch_id": storable(result.batch_id) or before.batch_id,
        "error": storable(result.error),
        "answer": storable(result.answer),
    }
    del outcome["responses"], outcome["alongside"]
    tx.run(_UPDATE, step=before.number, **outcome)
    step = before._replace(**outcome)
    if before.state is StepState.RESERVED and step.state is not StepState.REFUSED and step.kind.trains:
        changes.add(tx, _change_made_by(step))
    if before.state is not StepState.RESERVED:  # counting those would cost each step's first commit a page
        tx.count(step.kind, before.state, -1)
    tx.count(step.kind, step.state)
    if not step.kind.trains:
        _count_use(tx, step)
    elif step.record is not None and step.item is not None and (step.cause or step.state is StepState.REFUSED):
        usage.recount(tx, [step.item])
        standing.restate_items(tx, [step.record])
    if reason := _reason_to_pause(tx, step):
        pause(tx, reason)
    return step


def pause(tx: Transaction, reason: str) -> int:
    """Of our own accord. Returns its place in the journal."""
    tx.state.paused = journal.write(tx, Action.PAUSE, reason=reason, actor=journal.OURSELVES)
    return tx.state.paused


def numbered(tx: Transaction, number: int) -> Step:
    return tx.one(_AT, number=number)


def in_flight(tx: Transaction) -> Step | None:
    return tx.first(_IN_FLIGHT)


def may_be_running(tx: Transaction) -> list[Step]:
    """The step in flight, and those whose outcome is unknown and recent."""
    return tx.all(_MAY_BE_RUNNING, now=tx.now)


def last_taken(tx: Transaction) -> Step | None:
    """The latest step that the current trainer did not refuse, if it is recent."""
    return tx.first(_LAST_TAKEN, trainer=tx.policy.counted_as, after=tx.state.steps - _REFUSALS_TO_LOOK_PAST)


def any_since(tx: Transaction, seq: int) -> bool:
    """Whether the current trainer has taken a step since then."""
    return (tx.one(_ANY_AFTER, trainer=tx.policy.counted_as) or 0) > seq


def give_up_if_lost(tx: Transaction, overdue: bool = False) -> Step | None:
    """Returns the step that is still in flight, if any. Only call it when no process is in the middle of a send."""
    step = in_flight(tx)
    if step is None:
        return None
    if step.state is StepState.RESERVED:
        why = "the scheduler stopped before it could record the trainer's answer"
    elif overdue or tx.now - step.time >= OUTCOME_WAIT_S:
        why = "no outcome within ten minutes"
    else:
        return step
    settle(tx, step, Result(StepState.UNKNOWN, error=why), at=step.time)
    return None


def end_with_trainer(tx: Transaction) -> None:
    """The process that had these steps is gone, so they can no longer touch the model."""
    for step in may_be_running(tx):
        if step.trainer != tx.policy.counted_as:
            continue
        if step.ended is None:
            settle(tx, step, Result(StepState.UNKNOWN, error="the trainer restarted before it reported an outcome"))
        tx.run(_UPDATE, step=step.number, ended=max(tx.now, step.time))


def _change_made_by(step: Step) -> Changes:
    if step.kind is StepKind.RESTORE:
        return Changes(replacements=1)
    return Changes(replays=1) if step.kind is StepKind.REPLAY else Changes(anchors=1)


def _count_use(tx: Transaction, step: Step) -> None:
    def change(used: Usage) -> Usage:
        return used.after(step.kind, step.state, step.cause, step.seq, step.time)

    if step.record is not None and step.item is not None:
        standing.use(tx, step.record, step.item, change)


def _is_about_erased_text(tx: Transaction, step: Step) -> bool:
    return tx.first(_ERASED, keys=[step.record, *keys_in(step.chats or "")]) is not None


def _with_ruin_named(result: Result) -> Result:
    if result.loss is None or math.isfinite(result.loss):
        return result
    if result.state is not StepState.TRAINED:
        return replace(result, loss=None)
    error = f"the trainer took a step with a loss of {result.loss}, which ruins the weights"
    return replace(result, state=StepState.FAILED, loss=None, cause=Cause.RUINED, error=error)


def _end_of(step: Step, result: Result, at: float) -> float | None:
    if result.state is StepState.ENQUEUED and result.batch_id:
        return None
    may_yet_train = result.state is StepState.UNKNOWN and step.kind.trains
    return max(at, step.time + (OUTCOME_WAIT_S if may_yet_train else 0))


def _reason_to_pause(tx: Transaction, step: Step) -> str | None:
    if step.state not in BROKEN or tx.state.paused is not None:
        return None
    if step.cause is Cause.RUINED:
        return f"{step} had a loss that is not a number, so the weights are ruined: `rollback` or restart the model"
    resumed = journal.latest_seq(tx, Action.RESUME)
    recent = tx.all(_LAST_OF_KIND, kind=step.kind, trainer=tx.policy.counted_as)
    if sum(other.state in BROKEN and other.seq > resumed for other in recent) < FAILURES_TO_PAUSE:
        return None
    return f"{FAILURES_TO_PAUSE} {step.kind.noun}s in a row failed or had no outcome; `audit` shows their errors"


def storable(text: object) -> str | None:
    return str(text)[:MAX_TEXT_CHARACTERS].encode(errors="replace").decode() if text else None
