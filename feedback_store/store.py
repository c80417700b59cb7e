"""FeedbackStore, the Python entry point. It only delegates.

Modules build their statements when they are imported, so each method imports its own and no command pays for the rest.
"""

from __future__ import annotations

import builtins
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TextIO

from .config import load_settings
from .db import backup, search_index
from .db.journal import Action
from .db.selection import Filter, Selection
from .errors import UsageError
from .files import with_home
from .upgrading import opening
from .upgrading.formats import Formats

if TYPE_CHECKING:
    from random import Random

    from .audit.timeline import Entry
    from .audit.verify import Verified
    from .curation.erase import Confirm, Erased
    from .curation.marking import Changed
    from .db.rows import FeedbackRow, ReplayRow
    from .history.checking import CheckRun, ListedCheck
    from .history.diagnosis import Diagnosis
    from .history.export import Export
    from .history.listing import Amount, Explanation
    from .history.overview import Overview
    from .history.restore_points import RestorePoint
    from .history.sql import Result
    from .history.status import Status
    from .history.trend import Trend
    from .importing.importer import Imported
    from .ingest.mirror import Mirrored
    from .progress import Progress
    from .replay.access import Access
    from .replay.forecast import Forecast
    from .replay.loops import OnDecision
    from .replay.pausing import Notify
    from .replay.rollback import ConfirmRollback
    from .replay.startup import Starter
    from .replay.tick import Replayer
    from .times import Clock, Moment
    from .trainers.protocol import Trainer

PathLike = str | os.PathLike[str]
Records = Filter | str | Sequence[str]
"""A filter, an id, or several ids. `Filter()` is every record."""


class FeedbackStore:
    """One store. It is opened on first use, and may be shared between threads.

    `settings` come before the environment and the settings file. `progress` hears of all long work.
    """

    def __init__(
        self,
        db: PathLike | None = None,
        *,
        config: PathLike | None = None,
        progress: Progress | None = None,
        clock: Clock = time,
        random: Random | None = None,
        **settings: Any,
    ) -> None:
        self.settings = load_settings(config, db=db, **settings)
        self._formats = Formats()
        self._db = opening.database(self.settings.db, self._formats, clock, progress)
        self._progress = progress
        self._random = random

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def reopen_if_replaced(self) -> None:
        """For a program that serves the store for a long time, during which the file may be deleted or made anew."""
        self._db.reopen_if_replaced()

    def now(self) -> float:
        """By the store's clock."""
        return self._db.clock.time()

    def ingest(self, log: PathLike) -> Mirrored:
        """Mirrors what is new in a log. One of our own exports is imported instead."""
        from .ingest import mirror
        from .ingest.recognise import IsExportError

        try:
            return mirror.ingest(self._db, _absolute(log), self._progress)
        except IsExportError:
            added = self.import_file(log).added
            return mirror.Mirrored(str(_absolute(log)), lines=added, feedback=added)

    def add_feedback(
        self,
        kind: str,
        *,
        prompt: str,
        response: str | None = None,
        value: str | bool | int | None = None,
        better_response: str | None = None,
        critique: str | None = None,
        weight: float | None = None,
        response_id: str | None = None,
        time: Moment | None = None,
        model: str | None = None,
        user: str | None = None,
        id: str | None = None,
    ) -> str:
        """Adds one record and returns its id, unless `id`, a name of your own for it, has been used before.

        Raises UsageError if it could not be replayed.
        """
        from .ingest import own_log

        texts = {"prompt": prompt, "response": response, "better_response": better_response, "critique": critique}
        about = {"value": value, "weight": weight, "response_id": response_id, "model": model, "user": user}
        return own_log.add(self._db, kind, time, texts | about, id)

    def correct(self, record: str | int, better_response: str) -> str:
        """Adds a correction of the answer that a record is about, with the same earlier turns. Returns its id."""
        from .curation.correcting import correct

        return correct(self._db, record, better_response)

    def import_file(
        self,
        file: PathLike,
        *,
        columns: Mapping[str, str] | None = None,
        up: Sequence[str] = (),
        down: Sequence[str] = (),
        day_first: bool | None = None,
        encoding: str | None = None,
        dry_run: bool = False,
    ) -> Imported:
        """Adds the feedback in a file, whose format is known by its content. `columns` names a table's, by field."""
        from .importing.importer import import_file
        from .importing.reading import Options

        options = Options(columns or {}, up, down, day_first)
        return import_file(self._db, _absolute(file), options, encoding, dry_run, self._progress)

    def import_open_webui(self, file: PathLike) -> Imported:
        return self.import_file(file)

    def run(
        self,
        log: PathLike,
        *,
        trainer: Trainer | None = None,
        until_done: bool = False,
        on_decision: OnDecision | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        """The service. Returns when `stop` is set or, with `until_done`, when nothing is left to replay or recheck."""
        from .replay import loops

        stop = stop or threading.Event()
        with (
            self._starter.following(_absolute(log), trainer, must_exist=until_done) as replayer,
            loops.in_background(replayer, on_decision, stop, until_done),
        ):
            stop.wait()

    @contextmanager
    def scheduler(
        self, log: PathLike | None = None, *, trainer: Trainer | None = None, on_decision: OnDecision | None = None
    ) -> Iterator[None]:
        """Runs the service in the background for the length of the block. Passing a trainer turns replay on."""
        from .replay import loops

        with (
            self.replayer(log, trainer=trainer) as replayer,
            loops.in_background(replayer, on_decision, threading.Event()),
        ):
            yield

    def replayer(
        self, log: PathLike | None = None, *, trainer: Trainer | None = None
    ) -> AbstractContextManager[Replayer]:
        """Like `scheduler`, but you call `tick()`: for a loop of your own, or a simulated clock."""
        return self._starter.following(_absolute(log) if log else None, trainer, must_exist=False)

    def replay(
        self, count: int | None = 1, *, trainer: Trainer | None = None, on_decision: OnDecision | None = None
    ) -> builtins.list[ReplayRow]:
        """Replays now, `count` times or with None all that is left. Returns those rows of the `replays` view."""
        from .history import listing
        from .replay import loops

        if count is not None and count < 1:
            raise UsageError(f"count is {count}, and should be 1 or more")
        with self._starter.on_demand(trainer) as replayer:
            return listing.replay_rows(self._db, loops.replay_now(replayer, count, on_decision))

    def forecast(self, *, trainer: Trainer | None = None) -> Forecast:
        """What `replay` would do with these settings. It stores nothing."""
        from .replay.forecast import forecast

        return forecast(self._db, self._starter.planned_policy(trainer))

    def add_check(self, prompt: str, *, expect: str) -> str:
        """Adds a check of your own, and returns its id."""
        from .guard import checks

        self._db.open(create=True)
        with self._db.write() as tx:
            return checks.add(tx, prompt, expect).id

    def remove_check(self, check: str | int) -> None:
        from .guard import checks

        with self._db.write() as tx:
            checks.remove(tx, str(check).strip())

    def checks(self, *, built_in: bool = False) -> builtins.list[ListedCheck]:
        from .history import checking

        with self._db.read() as tx:
            return checking.listed(tx, built_in)

    def run_checks(
        self, where: Records | None = None, *, trainer: Trainer | None = None, notify: Notify | None = None
    ) -> CheckRun:
        """Runs the checks now, and tests the corrections among these records. It trains nothing."""
        from .replay import examining

        keys = []
        if where is not None:
            selection = self._select(where)
            with self._db.read() as tx:
                keys = selection.everything(tx)
        with self._access(trainer, notify) as access:
            return examining.examine(self._db, access, keys, self._progress)

    def ask(
        self, prompt: str, *, base: bool = False, trainer: Trainer | None = None, notify: Notify | None = None
    ) -> str:
        """The model's greedy answer, or with `base` the untrained model's."""
        from .replay.requests import Ask

        request = Ask(prompt, base)
        with self._access(trainer, notify) as access:
            return str(access(request))

    def restore_points(self) -> builtins.list[RestorePoint]:
        from .history import restore_points

        with self._db.read() as tx:
            return restore_points.every(tx)

    def rollback(
        self,
        point: int | None = None,
        *,
        trainer: Trainer | None = None,
        confirm: ConfirmRollback | None = None,
        notify: Notify | None = None,
    ) -> RestorePoint:
        """Pauses, and restores a point: by default the latest. `confirm` may raise to prevent both."""
        from .replay.rollback import roll_back

        with self._access(trainer, notify) as access:
            return roll_back(self._db, access, point, confirm, notify)

    def pause(self, reason: str | None = None, *, notify: Notify | None = None, wait: bool = True) -> None:
        """Keeps replay off until `resume`, across restarts. With `wait`, returns once the step in flight has ended."""
        from .replay import pausing

        pausing.pause(self._db, reason, notify, wait)

    def resume(self) -> bool:
        """Returns whether replay was paused."""
        from .replay import pausing

        return pausing.resume(self._db)

    def hold(self, reason: str | None = None, *, notify: Notify | None = None) -> AbstractContextManager[None]:
        """No replay touches the model during the block, which starts once the one in flight has ended."""
        from .replay import pausing

        return pausing.hold(self._db, reason, notify)

    def status(self) -> Status:
        from .history.status import status

        return status(self._db)

    def unmirrored(self) -> tuple[str, int] | None:
        """The log, and how many bytes of it reads do not see. None if there are none, or a scheduler is mirroring."""
        from .history.status import unmirrored

        return unmirrored(self._db)

    def overview(self) -> Overview:
        """What the scheduler did over the last day, and the loss of the latest replays."""
        from .history.overview import overview

        return overview(self._db)

    def list(
        self, where: Records | None = None, *, limit: int = 50, after: str | None = None
    ) -> builtins.list[FeedbackRow]:
        """Rows of the `feedback` view, newest first. For the next page, pass the last id as `after`."""
        from .history import listing

        return listing.page(self._db, self._select(Filter() if where is None else where), limit, after)

    def count(self, where: Records | None = None) -> Amount:
        """Exact for kinds, verdicts and statuses. With any other filter it stops at 10,000."""
        from .history import listing

        chosen = _as_filter(Filter() if where is None else where)
        return listing.count(self._db, chosen, self._select(chosen))

    def trend(self) -> Trend | None:
        """The checks passed and the corrections learned over time. None until the checks have been run."""
        from .history.trend import trend

        with self._db.read() as tx:
            return trend(tx)

    def diagnose(self) -> Diagnosis:
        """The checks that have changed, and the corrections that do not stick."""
        from .history.diagnosis import diagnose

        with self._db.read() as tx:
            return diagnose(tx)

    def show(self, record: str | int) -> Explanation:
        from .history import listing

        return listing.explain(self._db, record)

    def sql(self, query: str) -> builtins.list[dict[str, Any]]:
        """Runs a read-only query."""
        with self.stream_sql(query) as result:
            return [dict(zip(result.columns, row, strict=True)) for row in result.rows]

    def stream_sql(self, query: str) -> AbstractContextManager[Result]:
        from .history.sql import read_only

        return read_only(self._db, query)

    def export(self, format: str, to: PathLike | TextIO, where: Records | None = None) -> Export:
        """Writes to a stream, or to a file that appears only when it is whole. Returns the counts."""
        return self.stream_export(format, where).write(Path(to) if isinstance(to, str | os.PathLike) else to)

    def stream_export(self, format: str, where: Records | None = None) -> Export:
        from .history.export import Export

        return Export(self._db, self._select(Filter() if where is None else where), format)

    def export_sizes(self, where: Records | None = None) -> dict[str, Amount]:
        """The rows that each format would have."""
        from .history.shapes import SHAPES

        total = self.count(where)
        return {
            name: self.stream_export(name, where).size() if shape.for_training else total
            for name, shape in SHAPES.items()
        }

    def exclude(self, where: Records, *, reason: str | None = None, dry_run: bool = False) -> Changed:
        return self._mark(Action.EXCLUDE, where, reason, dry_run)

    def include(self, where: Records, *, reason: str | None = None, dry_run: bool = False) -> Changed:
        return self._mark(Action.INCLUDE, where, reason, dry_run)

    def reset(self, where: Records, *, reason: str | None = None, dry_run: bool = False) -> Changed:
        """Gives records their replays back, for the current trainer."""
        return self._mark(Action.RESET, where, reason, dry_run)

    def erase(
        self, where: Records, *, reason: str | None = None, dry_run: bool = False, confirm: Confirm | None = None
    ) -> Erased:
        """Removes the text of these records and chats, and of all else with the same prompt and response, for good."""
        from .curation.erase import erase
        from .ingest import follower

        follower.catch_up(self._db)
        return erase(self._db, _as_filter(where), reason, dry_run, confirm, self._progress)

    def audit(
        self,
        since: Moment | None = None,
        until: Moment | None = None,
        *,
        outcome: str | None = None,
        step: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[Entry]:
        """What overlaps the window, oldest first. With a limit, the newest that many."""
        from .audit import timeline

        return timeline.timeline(self._db, since, until, outcome, limit, step)

    def replays_touching(self, since: Moment | None = None, until: Moment | None = None) -> builtins.list[Entry]:
        """The steps of ours that may have changed the model in the window. Empty if it was clean."""
        from .audit import timeline

        return timeline.touching(self._db, since, until)

    def verify(self, *logs: PathLike) -> Verified:
        """Raises MismatchError, which names the first difference."""
        from .audit.verify import verify

        return verify(self._db, [Path(log) for log in logs])

    def upgrade(self) -> str:
        """Creates the store or brings it up to date, and returns its format."""
        self._db.open(create=True)
        return self._formats.newest

    def rebuild(self) -> None:
        """Derives every record, count and weight again from the mirrored lines and the other facts."""
        from .upgrading.rebuild import rebuild

        with self._db.write() as tx:
            rebuild(tx, self._progress)

    def revision(self) -> tuple[str | None, str]:
        """The store's format and the newest one that this version knows. Upgrades nothing."""
        return self._formats.revision(self._db), self._formats.newest

    def backup(self, path: PathLike) -> None:
        self.revision()  # refuses what is no store, and leaves an older one as it is
        backup.back_up_to_new_file(self._db, Path(path))

    @cached_property
    def _starter(self) -> Starter:
        from .replay.startup import Starter

        return Starter(self._db, self.settings, self._random)

    def _access(self, trainer: Trainer | None, notify: Notify | None) -> AbstractContextManager[Access]:
        from .replay.access import to_trainer

        return to_trainer(self._db, self._starter, trainer, notify)

    def _mark(self, action: Action, where: Records, reason: str | None, dry_run: bool) -> Changed:
        from .curation import marking
        from .ingest import follower

        follower.catch_up(self._db)  # or feedback that is still in the log would escape it
        return marking.mark(self._db, action, self._select(where), reason, dry_run)

    def _select(self, where: Records) -> Selection:
        chosen = _as_filter(where)
        generation = search_index.catch_up(self._db, self._progress) if chosen.search else None
        with self._db.read() as tx:
            return Selection(tx, chosen, generation)


def _as_filter(where: Records) -> Filter:
    return where if isinstance(where, Filter) else Filter(ids=where)


def _absolute(path: PathLike) -> Path:
    return with_home(path).absolute()
