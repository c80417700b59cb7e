"""Works out from each round of checks how much our own steps have helped or harmed the model."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from .changes import Changes
from .checks import is_owners


class Grade(NamedTuple):
    """How one check stands."""

    passes: bool
    passed_at_first: bool
    first_in: int
    last_in: int
    """The rounds that have its first answer and its latest."""
    by_us: int = 0
    """The times that our steps made it pass, less those that they made it fail."""
    passed_in: int | None = None
    """While our steps are why it fails: the last round in which it passed."""


class Report(NamedTuple):
    """How all checks stand after a round."""

    grades: dict[str, Grade]
    loss: int
    """The checks that our steps have cost, less those regained, since the round `base`."""
    base: int
    base_passed: int

    @property
    def passed(self) -> int:
        return sum(grade.passes for grade in self.grades.values())

    @property
    def broken_for_owner(self) -> dict[str, int]:
        """The owner's checks that our steps made fail, each with the last round in which it passed."""
        return {name: grade.passed_in for name, grade in self.grades.items() if grade.passed_in and is_owners(name)}

    def has_lost_more_than(self, share: float) -> bool:
        return self.loss > share * self.base_passed

    def is_sound(self, max_drop: float) -> bool:
        """Whether this model is one to go back to. Half the limit leaves room for the noise of so few checks."""
        return not (self.broken_for_owner or self.has_lost_more_than(max_drop / 2))

    def accepted(self, number: int) -> "Report":
        """After a pause or a restore, the guard counts from the model as it then is."""
        grades = {name: grade._replace(passed_in=None) for name, grade in self.grades.items()}
        return Report(grades, 0, number, self.passed)

    def of(self, checks: Collection[str]) -> "Report":
        """Without the checks that have been removed."""
        gone = {name: grade for name, grade in self.grades.items() if name not in checks}
        kept = {name: grade for name, grade in self.grades.items() if name in checks}
        were_passing = sum(grade.passes or grade.passed_in is not None for grade in gone.values())
        lost = sum(grade.passed_in is not None for grade in gone.values())
        return Report(kept, max(self.loss - lost, 0), self.base, max(self.base_passed - were_passing, 0))


NO_REPORT = Report({}, 0, 0, 0)


def judge(before: Report, last_round: int, number: int, results: Mapping[str, bool], between: Changes) -> Report:
    """The report of the round `number`. A check that is not among its `results` stands as it did."""
    flipped = {
        name: now for name, now in results.items() if name in before.grades and before.grades[name].passes != now
    }
    ours = _put_down_to_us(flipped, between)
    grades = dict(before.grades)
    for name, passes in results.items():
        grade = grades.get(name) or Grade(passes, passes, number, number)
        if name in ours:
            grade = grade._replace(by_us=grade.by_us + _sign(passes), passed_in=last_round)
        grades[name] = grade._replace(passes=passes, last_in=number, passed_in=None if passes else grade.passed_in)
    report = before._replace(grades=grades)
    base_passed = before.base_passed + sum(passes for name, passes in results.items() if name not in before.grades)
    # What others have since repaired is no longer lost, or the noise of many spells would add up to a pause.
    loss = min(before.loss - sum(_sign(flipped[name]) for name in ours), base_passed - report.passed)
    return Report(grades, loss, before.base, base_passed) if loss > 0 else Report(grades, 0, number, report.passed)


def _put_down_to_us(flipped: dict[str, bool], between: Changes) -> list[str]:
    """If others changed the model too, each of their steps is taken to explain one check, and we the rest."""
    if not between.ours or between.replacements:
        return []
    if between.only_ours:
        return list(flipped)
    net = sum(map(_sign, flipped.values()))
    alike = sorted((name for name, passes in flipped.items() if passes == (net > 0)), key=is_owners, reverse=True)
    return alike[: max(abs(net) - between.others - between.restarts, 0)]


def _sign(passes: bool) -> int:
    return 1 if passes else -1
