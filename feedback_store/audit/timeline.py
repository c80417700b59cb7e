"""One timeline of steps, skips and the journal."""

import json
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import and_, func, or_, select, true, union_all

from ..db import journal, schema
from ..db.engine import Database
from ..db.journal import Action, Event
from ..db.locks import REPLAYING
from ..db.query import Query, hinted, is_one_of, parameter, rows
from ..db.schema import skips, steps
from ..db.selection import one_of
from ..db.skips import SKIPS_SINCE
from ..db.transaction import Transaction
from ..errors import UsageError
from ..pool.steps import OUTCOME_WAIT_S, STEPS, Step
from ..rules.steps import Skip, StepKind, StepState
from ..times import Moment, parse_window

OUTCOME_GROUPS: dict[str, list[str]] = {
    "A step was taken": [kind.outcome for kind in StepKind],
    "A step stands as": list(StepState),
    "No step, because": list(Skip),
    "Something else happened": list(Action),
}
OUTCOMES = tuple(str(word) for words in OUTCOME_GROUPS.values() for word in words)


@dataclass(frozen=True)
class Entry:
    seq: int
    """Its place in the store-wide order."""
    time: float
    end: float | None
    """When a run of skips or a step ended. None for a step in flight."""
    outcome: str
    """A step such as `replayed`, the name of a skip, or what an operator, the scheduler or the trainer did."""
    detail: str
    ticks: int = 0
    state: str | None = None
    feedback_id: str | None = None
    replay_id: str | None = None
    loss: float | None = None
    actor: str | None = None
    step: str | None = None
    """The kind, for a step."""


_since, _until, _limit, _outcome = map(parameter, ("since", "until", "limit", "outcome"))
_k, _j = skips.c, schema.journal.c
_skipped = select(_k.seq, _k.first_time, _k.last_time, _k.outcome, _k.detail, _k.ticks)
_skipped = _skipped.where(SKIPS_SINCE, _k.first_time < _until).order_by(_k.first_time.desc()).limit(_limit)
_SKIPS, _SKIPS_WITH_OUTCOME = (
    Query(statement, lambda row: Entry(row[0], row[1], row[2], str(row[3]), *row[4:]))
    for statement in (_skipped, _skipped.where(_k.outcome == _outcome))
)
_JOURNAL = rows(
    Event,
    journal.EVENTS.where(_j.time >= _since, _j.time < _until, _j.action == func.coalesce(_outcome, _j.action))
    .order_by(_j.time.desc())
    .limit(_limit),
)


def timeline(
    db: Database,
    since: Moment | None,
    until: Moment | None,
    outcome: str | None,
    limit: int | None,
    step: str | None = None,
) -> list[Entry]:
    """All that overlaps the window, oldest first. With a limit, the newest that many."""
    if limit is not None and not 0 < limit < 2**63:
        raise UsageError(f"limit is {limit}, and should be 1 or more")
    with db.read() as tx:
        start, end = parse_window(since, until, tx.now)
        window = {
            "since": start,
            "until": end,
            "outcome": None if outcome is None else one_of("outcome", outcome, OUTCOMES),
            "limit": limit or -1,
            "sending": db.locks.is_held(REPLAYING),  # only a live process can still be in the middle of a send
        }
        if step is None:
            entries = _steps(tx, window, tuple(StepKind)) + _skips(tx, window) + _journal(tx, window)
        else:
            entries = _steps(tx, window, (StepKind(one_of("step", step, StepKind)),))
    return sorted(entries, key=_in_order)[-(limit or 0) :]


def touching(db: Database, since: Moment | None, until: Moment | None) -> list[Entry]:
    """The steps that may have changed the model in the window, even if they were sent before it."""
    found = [entry for kind in StepKind if kind.trains for entry in timeline(db, since, until, kind.outcome, None)]
    return sorted((entry for entry in found if entry.state != StepState.REFUSED), key=_in_order)


def _in_order(entry: Entry) -> tuple[float, int]:
    return entry.time, entry.seq


@cache
def _step_queries(outcome: str | None, kinds: tuple[StepKind, ...]) -> tuple[Query[Step], Query[Step]]:
    """Those sent in the window, and those sent earlier that were still in flight when it began."""
    s, wanted = steps.c, and_(true())
    if outcome is not None or len(kinds) == 1:  # in the form that lets SQLite use the index by kind, state and time
        named = [kind for kind in kinds if kind.outcome == outcome]
        states = StepState if named or outcome is None else [outcome]
        wanted = and_(is_one_of(s.kind, *(named or kinds)), is_one_of(s.state, *states))
    within = STEPS.where(s.time >= _since, s.time < _until, wanted).order_by(s.time.desc()).limit(_limit)
    late = steps.alias("late")
    being_sent = and_(parameter("sending"), is_one_of(late.c.state, StepState.RESERVED))
    unended = or_(late.c.time + OUTCOME_WAIT_S >= _since, being_sent)
    lasting = union_all(
        select(late.c.number).where(late.c.ended >= _since),
        select(late.c.number).where(late.c.ended.is_(None), unended),
    )
    return rows(Step, within), rows(
        Step, hinted(STEPS.where(s.time < _since, wanted, s.number.in_(lasting)), steps, None)
    )


def _steps(tx: Transaction, window: dict[str, Any], kinds: tuple[StepKind, ...]) -> list[Entry]:
    within, earlier = _step_queries(window["outcome"], kinds)
    found = tx.all(within, **window)
    if len(found) != window["limit"] and window["since"] > -math.inf:
        found += tx.all(earlier, **window)
    return [
        Entry(
            seq=step.seq,
            time=step.time,
            end=step.ended,
            outcome=step.kind.outcome,
            detail=_describe_step(step),
            ticks=1,
            state=step.state.value,
            feedback_id=step.record_name,
            replay_id=step.uuid if step.kind is StepKind.REPLAY else None,
            loss=step.loss,
            actor=step.actor,
            step=step.kind.value,
        )
        for step in found
    ]


def _describe_step(step: Step) -> str:
    figures = "".join(f", {name} {n:.4g}" for name, n in (("loss", step.loss), ("score", step.score)) if n is not None)
    if step.kind in (StepKind.CHECK, StepKind.SAVE, StepKind.RESTORE):
        why = {StepKind.CHECK: f"seq {step.number} in the view `checks`"}.get(
            step.kind, f"point {step.follows or step.number}"
        )
    elif step.actor:
        why = f"asked for by {step.actor}"
    elif step.chats:
        why = f"{'settling ' if step.follows is None else ''}on {step.chats}"
    elif step.probability is None:
        why = "a recheck, as the model may have changed"
    else:
        why = f"chance {step.probability:.2%} among {step.pool_size:,}"
    return f"{step.objective} {step.state}{figures} ({step.trainer}, {why})" + (f": {step.error}" if step.error else "")


def _skips(tx: Transaction, window: dict[str, Any]) -> list[Entry]:
    return tx.all(_SKIPS_WITH_OUTCOME if window["outcome"] else _SKIPS, **window)


def _journal(tx: Transaction, window: dict[str, Any]) -> list[Entry]:
    return [
        Entry(event.seq, event.time, event.time, event.action, _describe_action(event), actor=event.actor)
        for event in tx.all(_JOURNAL, **window)
    ]


def _describe_action(event: Event) -> str:
    detail = event.detail
    if event.action == Action.POLICY:
        settings = json.loads(detail or "{}")
        detail = " ".join(f"{name}={value}" for name, value in settings.items() if value is not None)
    elif event.action in (Action.HOLD, Action.RELEASE):
        detail = f"hold {detail or event.seq}"
    return " ".join(filter(None, (detail, event.actor and f"by {event.actor}", event.reason and f"({event.reason})")))
