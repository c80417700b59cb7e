"""Where the model has changed for better or worse, and which corrections it will not take."""

from dataclasses import dataclass

from sqlalchemy import select

from ..db.query import among, hinted, is_one_of, pairs, parameter, values
from ..db.rows import FeedbackRow
from ..db.schema import answers, records, steps
from ..db.selection import Filter, Selection
from ..db.transaction import Transaction
from ..guard import checks, rounds
from ..rules.kinds import CORRECTIONS
from ..rules.statuses import SLOW_TO_STICK, RecordStatus
from ..rules.steps import StepKind, StepState
from .listing import feedback_rows

MAX_STUCK = 50
_LATEST_STEPS = 5000

_a, _s = answers.c, steps.c
_SAID_IN = values(str, select(_a.answer).where(_a.round == parameter("round"), _a.check_id == parameter("check")))
_failed = is_one_of(_s.kind, StepKind.TEST), is_one_of(_s.state, StepState.FORGOTTEN)
_lately = (
    select(_s.record).distinct().where(_s.number > parameter("after"), _s.trainer == parameter("trainer"), *_failed)
)
_FAILED_LATELY = values(int, hinted(_lately, steps, None))
_said = select(_s.answer).where(_s.item == records.c.item, _s.answer.is_not(None), *_failed).order_by(_s.number.desc())
_LAST_SAID = pairs(
    select(records.c.id, hinted(_said, steps, "fs_draws_item").limit(1).scalar_subquery()).where(
        among(records.c.id, "keys")
    )
)


@dataclass(frozen=True)
class ChangedCheck:
    id: str
    prompt: str
    expect: str
    passes: bool
    by_our_steps: bool
    before: str | None
    """The answer when the check was first run."""
    after: str | None


@dataclass(frozen=True)
class Stuck:
    feedback: FeedbackRow
    says: str | None
    """What the model last said instead, where that is known."""


@dataclass(frozen=True)
class Diagnosis:
    changed_checks: list[ChangedCheck]
    """Those that stand otherwise than at first, the failing ones first."""
    stuck: list[Stuck]
    """Corrections that were given up on or still fail after many replays, those with the most replays first."""


def diagnose(tx: Transaction) -> Diagnosis:
    return Diagnosis(sorted(_changed_checks(tx), key=lambda check: check.passes), _stuck(tx) if tx.policy.tests else [])


def _changed_checks(tx: Transaction) -> list[ChangedCheck]:
    last = rounds.latest(tx)
    grades = last.report.grades if last else {}
    return [
        ChangedCheck(
            *check,
            passes=grade.passes,
            by_our_steps=grade.by_us > 0 if grade.passes else grade.by_us < 0,
            before=tx.first(_SAID_IN, round=grade.first_in, check=check.id),
            after=tx.first(_SAID_IN, round=grade.last_in, check=check.id),
        )
        for check in checks.every(tx)
        if (grade := grades.get(check.id)) and grade.passes != grade.passed_at_first
    ]


def _stuck(tx: Transaction) -> list[Stuck]:
    lately = tx.all(_FAILED_LATELY, after=tx.state.steps - _LATEST_STEPS, trainer=tx.policy.counted_as)
    capped = [
        Selection(tx, Filter(kind=kind, status=RecordStatus.CAPPED)).newest(tx, MAX_STUCK) for kind in CORRECTIONS
    ]
    keys = list(set(lately).union(*capped))
    says = dict(tx.all(_LAST_SAID, keys=keys))
    found = [
        Stuck(row, says[key])
        for key, row in zip(keys, feedback_rows(tx, keys), strict=True)
        if row["status"] == RecordStatus.CAPPED
        or (row["status"] in (RecordStatus.ELIGIBLE, RecordStatus.WAITING) and row["replays"] >= SLOW_TO_STICK)
    ]
    return sorted(found, key=lambda one: (-one.feedback["replays"], -one.feedback["time"]))[:MAX_STUCK]
