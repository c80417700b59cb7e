"""How the model does on its checks."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..db import changes, views
from ..db.query import among, dicts, parameter, select_fields
from ..db.rows import CheckRow, TestRow
from ..db.transaction import Transaction
from ..guard import checks, rounds
from ..rules.checks import is_owners
from ..times import show_time

_ANSWERS = dicts(CheckRow, select_fields(CheckRow, views.checks).where(views.checks.c.seq == parameter("round")))
_TESTS = dicts(TestRow, select_fields(TestRow, views.tests).where(among(views.tests.c.seq, "numbers")))


@dataclass(frozen=True)
class Checks:
    """`passed` is `passed_at_first` with the two changes added."""

    total: int
    passed: int
    passed_at_first: int
    by_our_steps: int
    by_others: int
    owners_failing: int
    time: float
    current: bool
    """False if the model has changed since they were run."""

    def __str__(self) -> str:
        when = "" if self.current else f" at {show_time(self.time)}"
        owners = f"; {self.owners_failing:,} of yours failed" if self.owners_failing else ""
        return (
            f"the model passed {self.passed:,} of {self.total:,}{when}, against {self.passed_at_first:,} at first "
            f"({self.by_our_steps:+,} from our steps, {self.by_others:+,} from others'){owners}"
        )


@dataclass(frozen=True)
class ListedCheck:
    id: str
    prompt: str
    expect: str
    passed: bool | None
    """In the latest round. None if it has not been run."""


@dataclass(frozen=True)
class CheckRun:
    summary: Checks | None
    """None if the trainer can only test."""
    answers: list[CheckRow]
    tests: list[TestRow]

    @property
    def owners_failing(self) -> list[CheckRow]:
        return [row for row in self.answers if not (row["passed"] or row["built_in"])]


def summary(tx: Transaction) -> Checks | None:
    last = rounds.latest(tx)
    if last is None:
        return None
    report = last.report.of([check.id for check in checks.every(tx)])
    at_first = sum(grade.passed_at_first for grade in report.grades.values())
    by_us = sum(grade.by_us for grade in report.grades.values())
    failing = sum(is_owners(name) and not grade.passes for name, grade in report.grades.items())
    by_others, current = report.passed - at_first - by_us, last.changes == changes.so_far(tx)
    return Checks(len(report.grades), report.passed, at_first, by_us, by_others, failing, last.time, current)


def listed(tx: Transaction, built_in: bool) -> list[ListedCheck]:
    last = rounds.latest(tx)
    passed = {name: grade.passes for name, grade in last.report.grades.items()} if last else {}
    return [ListedCheck(*check, passed.get(check.id)) for check in (checks.every if built_in else checks.owners)(tx)]


def of_run(tx: Transaction, number: int | None, tests: Iterable[int]) -> CheckRun:
    return CheckRun(summary(tx), tx.all(_ANSWERS, round=number), tx.all(_TESTS, numbers=tests))
