"""Whether the model is getting better: its rounds of checks over time, and what happened around them."""

from dataclasses import dataclass
from itertools import pairwise

from sqlalchemy import select

from ..db import changes, journal
from ..db.journal import Action, Event
from ..db.query import is_one_of, pairs, parameter, rows, values
from ..db.schema import journal as events
from ..db.schema import spells, steps
from ..db.transaction import Transaction
from ..guard import rounds
from ..guard.rounds import Round
from ..pool import counts
from ..rules.statuses import RecordStatus
from ..rules.steps import StepKind, StepState
from .overview import Span

MAX_ROUNDS = 200

_since, _trainer, _s = parameter("since"), parameter("trainer"), steps.c
_last_spells = select(spells).order_by(spells.c.id.desc()).limit(MAX_ROUNDS).subquery().c
_SPELLS = pairs(select(_last_spells.began, _last_spells.ended).where(_last_spells.trainer == _trainer))
_pauses = journal.EVENTS.where(is_one_of(events.c.action, Action.PAUSE, Action.RESUME))
_PAUSES = rows(Event, _pauses.order_by(events.c.seq.desc()).limit(MAX_ROUNDS))
_restores = is_one_of(_s.kind, StepKind.RESTORE), is_one_of(_s.state, StepState.DONE), _s.trainer == _trainer
_RESTORES = values(float, select(_s.time).where(*_restores, _s.time >= _since))


@dataclass(frozen=True)
class Reading:
    time: float
    checks_passed: int
    checks: int
    learned: int


@dataclass(frozen=True)
class Trend:
    since: float
    until: float
    readings: list[Reading]
    """One for each of the latest rounds, oldest first, and one for now."""
    spans: list[Span]
    """Of `spells`, `others`, `pauses` and `restores`. Others' training is only known to lie between two rounds."""


def trend(tx: Transaction) -> Trend | None:
    """None until the checks have been run."""
    found = rounds.latest_few(tx, MAX_ROUNDS)
    if not found:
        return None
    since = min(one.time - one.seconds for one in found)
    until = max(tx.now, since + 1, *(one.time for one in found))
    readings = [Reading(one.time, one.report.passed, len(one.report.grades), one.learned) for one in found]
    learned = counts.by_status(tx)[RecordStatus.LEARNED]
    readings.append(Reading(until, readings[-1].checks_passed, readings[-1].checks, learned))
    trainer = tx.policy.counted_as
    spans = [
        *(Span("spells", began, ended or until) for began, ended in tx.all(_SPELLS, trainer=trainer)),
        *_others(tx, found, until),
        *_paused(tx, until),
        *(Span("restores", time, time) for time in tx.all(_RESTORES, trainer=trainer, since=since)),
    ]
    return Trend(
        since,
        until,
        readings,
        [Span(one.activity, max(one.start, since), one.end) for one in spans if one.end >= since],
    )


def _others(tx: Transaction, found: list[Round], until: float) -> list[Span]:
    totals = [*((one.time, one.changes) for one in found), (until, changes.so_far(tx))]
    return [
        Span("others", start, end) for (start, before), (end, after) in pairwise(totals) if after.since(before).others
    ]


def _paused(tx: Transaction, until: float) -> list[Span]:
    found = tx.all(_PAUSES)[::-1]
    ends = [*(event.time for event in found[1:]), until]
    return [
        Span("pauses", event.time, end) for event, end in zip(found, ends, strict=False) if event.action == Action.PAUSE
    ]
