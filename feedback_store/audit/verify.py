"""Recomputes everything that the store says, and raises MismatchError at the first difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ..db.engine import Database
from ..errors import MismatchError
from . import derived, lines
from .rerun import Rerun


@dataclass(frozen=True)
class Verified:
    lines: int
    records: int
    draws: int
    unmirrored_bytes: dict[str, int]
    """For each log given: how much of its end the store does not have yet."""


def verify(db: Database, logs: Sequence[Path]) -> Verified:
    with db.read() as tx:
        if (damage := tx.value("PRAGMA integrity_check(1)")) != "ok":
            raise MismatchError(f"SQLite finds the file damaged ({' '.join(damage.split())}): restore a backup")
        unmirrored = {str(log): lines.check_against(tx, log) for log in logs}
        rerun = Rerun(tx)
        try:
            line_count = lines.check_stored(tx)
            rerun.run()
            derived.check(tx, rerun)
        except ValidationError:
            raise MismatchError("a stored policy cannot be read") from None
        return Verified(line_count, len(rerun.model.records), tx.state.draws, unmirrored)
