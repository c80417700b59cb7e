"""Spells: runs of our steps. Each starts with a restore point, and has a round of checks before and after it."""

from enum import Enum, auto
from typing import NamedTuple

from sqlalchemy import insert, update

from ..db import changes, journal
from ..db.query import parameter, rows, select_fields
from ..db.schema import spells
from ..db.transaction import Transaction
from ..rules.changes import Changes
from ..rules.steps import StepKind
from . import checks, points
from .rounds import Round

MAX_REPLAYS = 50
MAX_STEPS = 1000  # or a long queue of rechecks would put off the round that ends a spell
_WORK_PER_ROUND = 3


class Upcoming(Enum):
    """What the scheduler would do if there were no guard."""

    TRAINING = auto()  # a draw, or a settling step
    RECHECK = auto()
    REST = auto()


class Spell(NamedTuple):
    id: int
    trainer: str
    steps_before: int
    began: float
    ended: float | None
    changes: Changes


_s = spells.c
_LATEST = rows(Spell, select_fields(Spell, spells).order_by(_s.id.desc()).limit(1))
_BEGIN = insert(spells)
_END = update(spells).where(_s.id == parameter("spell"))


def step_owed(tx: Transaction, upcoming: Upcoming, last: Round | None) -> StepKind | None:
    """Ends and begins spells as `upcoming` calls for. Returns the step that has to come before it, if any."""
    policy, now = tx.policy, changes.so_far(tx)
    unasked = policy.trainer_can_answer and _has_new_checks(tx, last)
    spell = tx.first(_LATEST)
    if spell and spell.ended is None and (upcoming is Upcoming.REST or _is_over(tx, spell, now, last, unasked)):
        tx.run(_END, spell=spell.id, ended=tx.now)
    elif spell and spell.ended is None:
        return _opening_step(tx, spell, now, last, unasked) if now.ours == spell.changes.ours else None
    if upcoming is Upcoming.TRAINING:
        spell = Spell(spell.id + 1 if spell else 1, policy.counted_as, tx.state.steps, tx.now, None, now)
        tx.run(_BEGIN, **spell._asdict())
        return _opening_step(tx, spell, now, last, unasked)
    # A model that is new to us is checked and saved at once, while nobody has had the chance to harm it.
    if policy.trainer_can_answer and (last is None or unasked or last.changes.ours < now.ours):
        return StepKind.CHECK
    return StepKind.SAVE if policy.trainer_can_restore and not points.every(tx) else None


def _is_over(tx: Transaction, spell: Spell, now: Changes, last: Round | None, unasked: bool) -> bool:
    within = now.since(spell.changes)
    if spell.trainer != tx.policy.counted_as or within.replacements or (unasked and within.ours):
        return True
    # On a server that trains all the time, slow checks would otherwise leave no room for any replay.
    rested = last is None or not 0 <= tx.now - last.time < _WORK_PER_ROUND * last.seconds
    too_long = within.replays >= MAX_REPLAYS or tx.state.steps - spell.steps_before >= MAX_STEPS
    return too_long or (rested and not within.only_ours)


def _opening_step(tx: Transaction, spell: Spell, now: Changes, last: Round | None, unasked: bool) -> StepKind | None:
    def is_stale(made: Round | points.Point | None) -> bool:
        return made is None or (made.number <= spell.steps_before and made.changes != now)

    if tx.policy.trainer_can_answer and (unasked or is_stale(last)):
        return StepKind.CHECK
    if tx.policy.trainer_can_restore and is_stale(max(points.every(tx), default=None)):
        return StepKind.SAVE
    return None


def _has_new_checks(tx: Transaction, last: Round | None) -> bool:
    added = journal.latest_seq(tx, journal.Action.CHECK_ADDED)
    return bool(added) and any(check.id not in (last.report.grades if last else ()) for check in checks.owners(tx))
