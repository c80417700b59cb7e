"""Works the guard's reports out again from the model's answers."""

from sqlalchemy import select

from ..db.query import Query, parameter
from ..db.schema import answers, checks
from ..db.transaction import Transaction
from ..errors import MismatchError
from ..guard import rounds
from ..guard.rounds import Round
from ..lines import ERASED
from ..pool import steps
from ..rules.checks import Check
from ..rules.guard import NO_REPORT, judge
from ..rules.steps import StepKind

_ANSWERS = Query(
    select(checks.c.id, checks.c.prompt, checks.c.expect, answers.c.answer, answers.c.passed)
    .select_from(answers.join(checks, checks.c.id == answers.c.check_id))
    .where(answers.c.round == parameter("round"))
    .order_by(answers.c.id),
    lambda row: (Check(*row[:3]), str(row[3]), bool(row[4])),
)


def check(tx: Transaction) -> None:
    latest: dict[str, Round] = {}
    for this in tx.stream(rounds.EVERY):
        last, latest[this.trainer] = latest.get(this.trainer), this
        if steps.numbered(tx, this.number).kind is not StepKind.CHECK:  # a restore, which asks nothing
            continue
        last = last if last and last.weights == this.weights else None
        before = last.carried.of(this.report.grades) if last else NO_REPORT
        between = this.changes.since((last or this).changes)
        if judge(before, last.number if last else 0, this.number, _results(tx, this.number), between) != this.report:
            raise MismatchError(f"the guard's report on check run {this.number} does not follow from its answers")


def _results(tx: Transaction, number: int) -> dict[str, bool]:
    found = tx.all(_ANSWERS, round=number)
    for one, answer, passed in found:
        is_whole = ERASED not in (answer, one.expect) and len(answer) < steps.MAX_TEXT_CHARACTERS
        if is_whole and one.is_met_by(answer) != passed:
            raise MismatchError(f"the result of check {one.id} in run {number} does not follow from its answer")
    return {one.id: passed for one, _, passed in found}
