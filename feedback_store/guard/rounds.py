"""Rounds: each is a run of the checks on one state of the model, with the guard's report on it."""

import json
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from sqlalchemy import insert, update

from ..db import changes, sightings
from ..db.query import Query, parameter, select_fields
from ..db.schema import answers, rounds
from ..db.transaction import Transaction
from ..pool import counts
from ..pool.steps import Step, storable
from ..rules.changes import Changes
from ..rules.checks import Check
from ..rules.fields import answer_of
from ..rules.guard import NO_REPORT, Grade, Report, judge
from ..rules.statuses import RecordStatus
from . import checks


class Round(NamedTuple):
    """db/schema.py explains the fields."""

    number: int
    seq: int
    trainer: str
    weights: str | None
    time: float
    seconds: float
    learned: int
    paused: int | None
    changes: Changes
    report: Report

    @property
    def carried(self) -> Report:
        """What the next round starts from."""
        return self.report.accepted(self.number) if self.paused else self.report


def _read(row: Sequence[Any]) -> Round:
    grades, *rest = json.loads(row[-1])
    report = Report({name: Grade(*grade) for name, grade in grades.items()}, *rest)
    return Round(*row[:-1], report)  # type: ignore[call-arg]


_r = rounds.c
_all = select_fields(Round, rounds)
EVERY = Query(_all.order_by(_r.number), _read)
_AT = Query(_all.where(_r.number == parameter("number")), _read)
_LATEST = Query(
    _all.where(_r.trainer == parameter("trainer")).order_by(_r.number.desc()).limit(parameter("most")), _read
)
_ADD = insert(rounds)
_UPDATE = update(rounds).where(_r.number == parameter("round"))


def numbered(tx: Transaction, number: int) -> Round:
    return tx.one(_AT, number=number)


def latest(tx: Transaction) -> Round | None:
    return next(iter(latest_few(tx, 1)), None)


def latest_few(tx: Transaction, most: int) -> list[Round]:
    """Of the current trainer's model, oldest first. One under a new name, such as a new adapter, starts with none."""
    found = tx.all(_LATEST, trainer=tx.policy.counted_as, most=most)
    weights = sightings.last(tx).weights if found else None
    return list(takewhile(lambda one: one.weights == weights, found))[::-1]


def record(tx: Transaction, step: Step, responses: Mapping[Check, str]) -> Round:
    results = {check.id: check.is_met_by(response) for check, response in responses.items()}
    checks.keep_built_in(tx)
    tx.insert_rows(
        answers,
        ("round", "time", "check_id", "passed", "answer"),
        [
            (step.number, tx.now, check.id, int(results[check.id]), storable(answer_of(response)) or "")
            for check, response in responses.items()
        ],
    )
    last, now = latest(tx), changes.so_far(tx)
    before = last.carried.of({*results, *(check.id for check in checks.every(tx))}) if last else NO_REPORT
    report = judge(before, last.number if last else 0, step.number, results, now.since(last.changes if last else now))
    return _add(tx, step, now, report)


def take_over(tx: Transaction, restore: Step, earlier: Round, still_holds: bool) -> None:
    """The checks need not run again after a restore, if the round before its point `still_holds` for that."""
    _add(tx, restore, changes.so_far(tx) if still_holds else earlier.changes, earlier.report.accepted(restore.number))


def note_pause(tx: Transaction, last: Round, seq: int) -> None:
    tx.run(_UPDATE, round=last.number, paused=seq)


def _add(tx: Transaction, step: Step, now: Changes, report: Report) -> Round:
    weights, seconds = sightings.last(tx).weights, max(tx.now - step.time, 0)
    learned = counts.by_status(tx)[RecordStatus.LEARNED]
    new = Round(step.number, step.seq, step.trainer, weights, tx.now, seconds, learned, None, now, report)
    tx.run(_ADD, **new._asdict() | {"report": json.dumps(report, separators=(",", ":"))})
    return new
