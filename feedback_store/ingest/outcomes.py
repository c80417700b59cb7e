"""What the daemon's `train_step` and `train_error` lines tell: how our steps ended, and that the model has changed."""

from contextlib import suppress
from typing import Any

from sqlalchemy import update

from ..db import changes, sightings
from ..db.query import among, hinted, is_one_of, parameter, rows
from ..db.schema import lines, steps
from ..db.transaction import Transaction
from ..hashes import link_hash
from ..lines import ERASED, TOO_LONG_FOR_TRAINFER, TRAIN_STEP, identifier_of, text_of
from ..pool import steps as ledger
from ..pool.steps import Result, Step
from ..rules.changes import Changes
from ..rules.steps import Cause, StepKind, StepState
from . import stored_lines
from .batch import Batch
from .stored_lines import StoredLine

_REFUSED_FOR_MEMORY = "MemoryAdmissionError"
_awaited = steps.c.batch_id.is_not(None), is_one_of(steps.c.state, StepState.ENQUEUED, StepState.UNKNOWN)
_AWAITING = rows(Step, hinted(ledger.STEPS.where(*_awaited, among(steps.c.batch_id, "ids")), steps, "fs_draws_awaited"))
_UPDATE_LINE = update(lines).where(lines.c.id == parameter("key"))
_OUTCOME = stored_lines.query(
    stored_lines.LINES.where(
        lines.c.link == parameter("link"), lines.c.seq > parameter("after"), lines.c.erased.is_(None)
    ).order_by(lines.c.seq, lines.c.id)
)


def take_in(tx: Transaction, base: int, seq: int, batch: Batch) -> None:
    """For lines just stored."""
    if not batch.outcomes:
        return
    if trained := sum(line.kind == TRAIN_STEP for line, _, _ in batch.outcomes):
        tx.state.model_changed = seq
        _count_as_others(tx, trained)
    if not tx.state.steps:
        return
    _notice_restart(tx, batch)
    ids = {base + line.offset: identifier_of(batch_id) for line, batch_id, _ in batch.outcomes}
    awaiting = tx.all(_AWAITING, ids=ids.values())
    # A step is stored before it is sent, so only a line that one awaits, or may be about to, is ever looked up.
    sending = (flying := ledger.in_flight(tx)) and flying.state is StepState.RESERVED
    wanted = {step.batch_id for step in awaiting}
    tx.many(
        _UPDATE_LINE,
        [{"key": key, "link": link_hash("step", id)} for key, id in ids.items() if sending or id in wanted],
    )
    for step in sorted(awaiting):
        settle_from_log(tx, step)


def settle_from_log(tx: Transaction, step: Step) -> Step:
    """Called when a step's line arrives and when its batch id does, because either can come first."""
    line = tx.first(_OUTCOME, link=link_hash("step", step.batch_id), after=step.seq)
    if line is None:
        return step
    settled = ledger.settle(tx, step, _result(tx, step, line), at=line.parsed.time)
    if line.parsed.kind == TRAIN_STEP:
        _count_as_others(tx, -1)
    if settled.error == ERASED:  # so was its record, which the line's error may quote
        tx.run(_UPDATE_LINE, key=line.key, raw=b"", erased=tx.state.seq)
        tx.state.unscrubbed = tx.state.seq
    return settled


def _count_as_others(tx: Transaction, lines: int) -> None:
    """A trainer that counts its own steps, such as `local`, may have nothing to do with the log that we follow."""
    if tx.policy.is_trainfer or sightings.last(tx).steps is None:
        changes.add(tx, Changes(logged=lines))


def _result(tx: Transaction, step: Step, stored: StoredLine) -> Result:
    line = stored.fields()
    if stored.parsed.kind != TRAIN_STEP:
        error = ": ".join(filter(None, (text_of(line.get("error_type")), text_of(line.get("error")))))
        refused = line.get("error_type") == _REFUSED_FOR_MEMORY
        return Result(StepState.REFUSED if refused else StepState.FAILED, error=error or stored.parsed.kind)
    loss = _loss(line.get("loss"))
    # The daemon cuts a sample silently. With no token of the response left, the loss is exactly 0.
    if loss == 0 and step.kind is StepKind.REPLAY and tx.policy.is_trainfer:
        return Result(StepState.FAILED, cause=Cause.TOO_LONG, error=TOO_LONG_FOR_TRAINFER)
    return Result(StepState.TRAINED, loss=loss)


def _loss(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _notice_restart(tx: Transaction, batch: Batch) -> None:
    """The daemon numbers its steps from 0 at each start, and may have passed its old count before we look again."""
    seen = sightings.last(tx)
    if not tx.policy.is_trainfer or seen.steps is None or seen.time is None:
        return
    if any(type(token) is int and token <= seen.steps and line.time > seen.time for line, _, token in batch.outcomes):
        sightings.save(tx, seen._replace(steps_fell=True))
