"""Recomputes everything that the store says, and raises MismatchError at the first difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError
from sqlalchemy import text

from ..db.engine import Database
from ..db.query import values
from ..errors import MismatchError
from . import derived, mirror, reports
from .rerun import Rerun

_INTEGRITY = values(str, text("PRAGMA integrity_check(1)"))


@dataclass(frozen=True)
class Verified:
    lines: int
    records: int
    draws: int
    """Steps of every kind."""
    unmirrored_bytes: dict[str, int]
    """For each log given: how much of its end the store does not have yet."""
    rules_changed: float | None
    """When the store last took on a new version of the rules."""
    earlier_draws: int
    """The steps from before that. Only their order, seeds, policies, pauses and holds could be checked."""


def verify(db: Database, logs: Sequence[Path]) -> Verified:
    with db.scan() as tx:
        if (damage := tx.one(_INTEGRITY)) != "ok":
            raise MismatchError(f"SQLite finds the file damaged ({' '.join(damage.split())}): restore a backup")
        unmirrored = {str(log): mirror.check_against(tx, log) for log in logs}
        rerun = Rerun(tx)
        changed = rerun.rules_changed
        try:
            lines, chat_keys = mirror.check_stored(tx, changed.seq if changed else 0)
            rerun.run()
            derived.check(tx, rerun)
            reports.check(tx)
            mirror.check_chats(tx, chat_keys)
        except ValidationError:
            raise MismatchError("a stored policy cannot be read") from None
        records, since = len(rerun.model.records), changed.time if changed else None
        return Verified(lines, records, tx.state.steps, unmirrored, since, rerun.earlier_steps)
