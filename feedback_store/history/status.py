"""The state of a store at a glance. Its cost does not grow with the history."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from json import loads
from pathlib import Path
from typing import Any, TypedDict

from sqlalchemy import func, select

from ..db import holds, journal, logs, paths, sightings, skips
from ..db.backup import upgrade_backups
from ..db.engine import Database
from ..db.locks import Locks, process_lock
from ..db.query import Query, pairs
from ..db.schema import counters, tallies
from ..db.transaction import Transaction
from ..pool import counts, steps
from ..rules.fields import Verdict
from ..rules.kinds import CORRECTIONS, kind_of
from ..rules.statuses import RecordStatus
from ..rules.steps import AFTER_OUR_STEP, Skip, StepKind, StepState
from ..times import DAY, show_time
from . import checking
from .checking import Checks

DAYS_SHOWN = 30
_GRACE_S = 60
# What ends each state, and the same for when we know the time.
_ENDS: dict[str, tuple[str, str | None]] = {
    "stopped": ("start one with `feedback-store run LOG --replay`", None),
    "died": ("start it again", None),
    "stalled": ("continue or restart it", None),
    Skip.DISABLED: ("start `run` with --replay", None),
    Skip.HELD: ("that has just ended, so the next tick may replay", None),
    Skip.CATCHING_UP: ("replay starts once the whole log is mirrored", None),
    Skip.UNREACHABLE: ("replay goes on once it answers", None),
    Skip.CONFLICT: ("replay starts after that", None),
    Skip.BACKING_OFF: ("", "the next try is at {}"),
    Skip.TOO_FEW: ("that changes when more feedback arrives", None),
    Skip.NOTHING_ELIGIBLE: ("that changes with new feedback or a `reset`", "the next record is due at {}"),
    Skip.BUSY: ("", "if it stays quiet, the next replay is at {}"),
    Skip.ERROR: ("replay goes on once the cause is gone", None),
}


_t = tallies.c
_TOTALS = Query(select(counters), lambda row: (str(row[0]), str(row[1]), int(row[2])))
_BY_CATEGORY = pairs(select(_t.category, func.sum(_t.records)).group_by(_t.category))
_last_days = select(_t.day).distinct().order_by(_t.day.desc()).limit(DAYS_SHOWN).subquery()
_BY_DAY = Query(
    select(_t.day, _t.category, func.sum(_t.records))
    .where(_t.day >= select(func.min(_last_days.c.day)).scalar_subquery())
    .group_by(_t.day, _t.category)
    .order_by(_t.day),
    lambda row: (int(row[0]), str(row[1]), int(row[2])),
)


class Counts(TypedDict):
    records: int
    up: int
    down: int
    kinds: dict[str, int]


class Day(Counts):
    day: str


@dataclass(frozen=True)
class Corrections:
    """Those that stand, and are neither excluded nor expired."""

    learned: int
    """The model gave them when they were last tested."""
    learning: int
    given_up: int

    def __str__(self) -> str:
        return f"the model gives {self.learned:,} now, is learning {self.learning:,}, and gave up on {self.given_up:,}"


@dataclass(frozen=True)
class Status:
    summary: str
    """One sentence: that replay is running, or why it is not and when that should change."""
    state: str
    """`replaying`, `stopped`, `died`, `stalled` or the name of a skip."""
    healthy: bool
    """False if a scheduler should be ticking and is not, or follows a path where no log has ever been."""
    paused: bool
    held: bool
    last_tick: float | None
    seconds_since_tick: float | None
    records: int
    by_status: dict[str, int]
    by_kind: dict[str, int]
    by_day: list[Day]
    """The last 30 UTC days that have feedback, oldest first."""
    thumbs_up_share: float | None
    corrections: Corrections | None
    """None unless the policy tests them."""
    checks: Checks | None
    """None until they have been run."""
    capped_before_restart: int
    """Capped records last replayed before a restart of a trainer that cannot tell whether it kept its weights."""
    last_restart: float | None
    replays: dict[str, int]
    tests: dict[str, int]
    anchors: dict[str, int]
    ticks: dict[str, int]
    policy: dict[str, Any]
    logs: int
    lines: int
    bad_lines: int
    log: str | None
    """The file that `run` last followed or, failing that, `ingest` last read."""
    waiting_bytes: int
    """Of that file, not yet mirrored."""
    gaps: int
    """How often a part of a log was gone before it could be mirrored."""
    lost_bytes: int
    """In those gaps whose size is known."""
    last_gap: str | None
    backups: list[str]
    """The copies that upgrades have left beside the store. No erasure reaches them."""
    store_bytes: int
    wal_bytes: int


def status(db: Database) -> Status:
    with db.read() as tx:
        state = tx.state
        hold = holds.first_alive(tx, db.locks)
        absence = _absence(tx, db.locks)
        name, summary = _why(tx, state.paused or hold, absence)
        totals: dict[str, dict[str, int]] = defaultdict(dict)
        totals[StepKind.REPLAY] = {state.value: 0 for state in StepKind.REPLAY.states}
        for family, counter, total in tx.all(_TOTALS):
            totals[family][counter] = total
        if (flying := steps.in_flight(tx)) and flying.state is StepState.RESERVED:
            totals[flying.kind][flying.state.value] = 1
        overall = _summarise(tx.all(_BY_CATEGORY))
        votes = overall["up"] + overall["down"]
        restart = journal.latest(tx, journal.Action.TRAINER_RESTARTED)
        log, gap = paths.current(tx), journal.latest(tx, journal.Action.GAP)
        return Status(
            summary=summary,
            state=name,
            healthy=absence == "stopped" or not (absence or state.missing_log),
            paused=state.paused is not None,
            held=hold is not None,
            last_tick=state.last_tick,
            seconds_since_tick=None if state.last_tick is None else max(tx.now - state.last_tick, 0),
            records=overall["records"],
            by_status=counts.by_status(tx),
            by_kind=overall["kinds"],
            by_day=_by_day(tx),
            thumbs_up_share=overall["up"] / votes if votes else None,
            corrections=_corrections(tx) if tx.policy.tests else None,
            checks=checking.summary(tx),
            capped_before_restart=counts.capped_before(tx, sightings.last(tx).doubted_at or 0),
            last_restart=restart.time if restart else None,
            replays=totals[StepKind.REPLAY],
            tests=totals[StepKind.TEST],
            anchors=totals[StepKind.ANCHOR],
            ticks=totals["ticks"],
            policy=loads(tx.policy.model_dump_json()),
            logs=logs.count(tx),
            lines=totals["lines"].get("all", 0),
            bad_lines=totals["lines"].get("bad", 0),
            log=log,
            waiting_bytes=paths.unmirrored_bytes(tx, log) if log else 0,
            gaps=totals["gaps"].get("all", 0),
            lost_bytes=totals["gaps"].get("bytes", 0),
            last_gap=gap.detail if gap else None,
            backups=list(map(str, upgrade_backups(db.path))),
            store_bytes=_size(db.path),
            wal_bytes=_size(Path(f"{db.path}-wal")),
        )


def _absence(tx: Transaction, locks: Locks) -> str | None:
    """Why no scheduler is ticking, or None if one is."""
    state = tx.state
    if state.scheduler is None:
        return "stopped"
    if not locks.is_held(process_lock(state.scheduler)):
        return "died"
    sending = (step := steps.in_flight(tx)) and step.state is StepState.RESERVED
    allowed = 3 * (state.poll_interval or 0) + (steps.OUTCOME_WAIT_S if sending else _GRACE_S)
    return "stalled" if tx.now - (state.last_tick or 0) > allowed else None


def _why(tx: Transaction, held: int | None, absence: str | None) -> tuple[str, str]:
    state = tx.state
    if held:
        return Skip.HELD, f"Nothing is replaying because replay is {journal.describe_hold(journal.event(tx, held))}."
    if absence:
        since = show_time(state.last_tick or 0)
        causes = {
            "stopped": "no scheduler is running",
            "died": f"the scheduler died after its tick at {since}",
            "stalled": f"the scheduler has not ticked since {since}",
        }
        name, cause = absence, causes[absence]
    elif skip := skips.current(tx):
        name, cause = skip
        if name == Skip.IN_FLIGHT:
            return "replaying", f"Replay is running; {cause}."
        if cause == AFTER_OUR_STEP:
            return "replaying", f"Replay is running; the next step is due at {show_time(state.expected or tx.now)}."
    else:
        return "replaying", "Replay is running."
    untimed, timed = _ENDS[name]
    ends = timed.format(show_time(state.expected)) if timed and state.expected else untimed
    return name, f"Nothing is replaying because {cause}; {ends}."


def _corrections(tx: Transaction) -> Corrections:
    found = counts.by_status(tx, CORRECTIONS)
    learning = found[RecordStatus.ELIGIBLE] + found[RecordStatus.WAITING]
    return Corrections(found[RecordStatus.LEARNED], learning, found[RecordStatus.CAPPED])


def _summarise(by_category: Iterable[tuple[str, int]]) -> Counts:
    categories, kinds = dict(by_category), Counter[str]()
    for category, records in categories.items():
        kinds[kind_of(category)] += records
    up, down = (categories.get(verdict, 0) for verdict in (Verdict.UP, Verdict.DOWN))
    return Counts(records=kinds.total(), up=up, down=down, kinds=dict(kinds))


def _by_day(tx: Transaction) -> list[Day]:
    days: dict[int, list[tuple[str, int]]] = defaultdict(list)
    for day, category, records in tx.all(_BY_DAY):
        days[day].append((category, records))
    return [{"day": f"{datetime.fromtimestamp(day * DAY, UTC):%F}", **_summarise(found)} for day, found in days.items()]


def unmirrored(db: Database) -> tuple[str, int] | None:
    """The log and the bytes of it that the store lacks, if there are any and no scheduler is about to mirror them."""
    with db.read() as tx:
        log = paths.current(tx)
        waiting = paths.unmirrored_bytes(tx, log) if log and _absence(tx, db.locks) else 0
        return (log, waiting) if log and waiting else None


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
