"""Removes text from the store for good. Tombstones keep the audit whole."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from ..db import engine, journal, search_index
from ..db.backup import upgrade_backups
from ..db.engine import Database
from ..db.keys import id_of
from ..db.selection import Filter, Selection
from ..db.words import Matcher
from ..errors import StoreError
from ..ingest import stored_lines, tombstones
from ..lines import ERASED
from ..pieces import pieces
from ..progress import Progress
from . import blanking, notes, planning
from .scrubbing import scrub

OUT_OF_REACH = (
    "the source log",
    "backups of the store",
    "exports",
    "the file trainer's output",
    "the model and its restore points",
)
_LINES_PER_COMMIT = 2000


@dataclass(frozen=True)
class Erased:
    ids: list[str]
    """The records selected, and all others with the same prompt and response as a selected record or chat."""
    other_lines: int
    """Chats, tests, errors and torn lines."""
    edited_lines: int
    """Records that stay, but lose an earlier turn or a field that holds the text."""
    notes: int
    """Errors of steps and ticks, answers in tests and checks, operators' reasons, and the owner's checks."""
    backups: list[str]
    """The copies that upgrades have left beside the store. They still hold the text."""
    out_of_reach: tuple[str, ...] = OUT_OF_REACH

    @property
    def anything(self) -> bool:
        return bool(self.ids or self.other_lines or self.edited_lines or self.notes)


Confirm = Callable[[Erased], object]
"""Hears what is about to be erased, and may raise to prevent that."""


def erase(
    db: Database, where: Filter, reason: str | None, dry_run: bool, confirm: Confirm | None, progress: Progress | None
) -> Erased:
    generation = search_index.catch_up(db, progress) if where.search else None
    with db.read() as tx:
        of_records, named_lines = planning.split_ids(tx, where)
        plan = planning.plan(tx, where, Selection(tx, of_records, generation), named_lines)
    backups = list(map(str, upgrade_backups(db.path)))
    result = Erased(list(map(id_of, plan.records)), len(plan.lines), len(plan.parts), len(plan.notes), backups)
    if dry_run:
        return result
    with closing(Matcher(where.search)) as matcher:
        reason = ERASED if where.search and matcher.matches([reason or ""]) else reason  # or it would keep the words
    if plan:
        if confirm:
            confirm(result)
        _carry_out(db, plan, reason, progress)
    _scrub_now(db)
    return result


def _carry_out(db: Database, plan: planning.Plan, reason: str | None, progress: Progress | None) -> None:
    """In small commits, so that others go on. Records come last: if this is cut short, they lead to the rest."""
    with db.write() as tx:
        what = (
            journal.name_records(plan.records)
            if plan.records
            else journal.name_records(sorted(plan.lines | plan.parts), "line")
        )
        seq = journal.write(tx, journal.Action.ERASE, what, reason, journal.operator())
        notes.blank(tx, plan.notes, seq)
    for traces in pieces(plan.traces, 10 * _LINES_PER_COMMIT):
        with db.write() as tx:
            tombstones.bury(tx, traces, seq)
    for keys in pieces(sorted(plan.parts), _LINES_PER_COMMIT):
        with db.write() as tx:
            edits = {line.key: tombstones.edited(tx, line.fields()) for line in stored_lines.at(tx, keys)}
            blanking.rewrite(tx, {key: raw for key, raw in edits.items() if raw}, tx.next_seq())
    done, everything = 0, [*sorted(plan.lines), *plan.records]
    for keys in pieces(everything, _LINES_PER_COMMIT):
        with db.write() as tx:
            blanking.blank(tx, keys, tx.next_seq())
        done += len(keys)
        if progress and len(everything) > _LINES_PER_COMMIT:
            progress(done, len(everything))


def _scrub_now(db: Database) -> None:
    with db.read() as tx:
        if tx.state.unscrubbed is None:
            return
    last_progress = time.monotonic()
    for progressed in scrub(db):
        last_progress = time.monotonic() if progressed else last_progress
        if time.monotonic() - last_progress > engine.BUSY_TIMEOUT_S:
            raise StoreError(
                f"the text is erased from the tables, but an open reader keeps it in the files of {db.path}: "
                "close that program and run `erase` again"
            )
