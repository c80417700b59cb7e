"""Runs the checks, and tests chosen corrections, at an operator's word."""

from ..db.engine import Database
from ..history import checking
from ..history.checking import CheckRun
from ..pieces import pieces
from ..progress import Progress
from .access import Access
from .requests import RunChecks, RunTests

_TESTS_PER_REQUEST = 100  # a running scheduler mirrors in between


def examine(db: Database, access: Access, keys: list[int], progress: Progress | None) -> CheckRun:
    with db.read() as tx:
        only_tests = bool(keys) and tx.policy.trainer_can_test and not tx.policy.trainer_can_answer
    number = None if only_tests else access(RunChecks())
    tests: list[int] = []
    done = 0
    for some in pieces(keys, _TESTS_PER_REQUEST):
        tests += access(RunTests(some))
        done += len(some)
        if progress:
            progress(done, len(keys))
    with db.read() as tx:
        return checking.of_run(tx, number, tests)
