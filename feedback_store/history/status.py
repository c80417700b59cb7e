"""The state of a store at a glance. Its cost does not grow with the history."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from json import loads
from pathlib import Path
from typing import Any

from ..db import journal, paths
from ..db.engine import Database
from ..db.locks import Locks, process_lock
from ..db.transaction import Transaction
from ..db.vocabulary import REPLAY_STATES, VERDICTS, kind_of
from ..pool import counts, draws
from ..times import DAY, show_time

DAYS_SHOWN = 30
_GRACE_S = 60
# What ends each state, and the same for when we know the time.
_ENDS = {
    "stopped": ("start one with `feedback-store run LOG --replay`", None),
    "died": ("start it again", None),
    "stalled": ("continue or restart it", None),
    "disabled": ("start `run` with --replay", None),
    "held": ("that has just ended, so the next tick may replay", None),
    "catching_up": ("replay starts once the whole log is mirrored", None),
    "unreachable": ("replay goes on once it answers", None),
    "conflict": ("replay starts after that", None),
    "in_flight": ("", "replay goes on once it has one, by {} at the latest"),
    "backing_off": ("", "the next try is at {}"),
    "too_few": ("that changes when more feedback arrives", None),
    "nothing_eligible": ("that changes with new feedback or a `reset`", "the next record is due at {}"),
    "busy": ("", "if it stays quiet, the next replay is at {}"),
    "error": ("replay goes on once the cause is gone", None),
}


@dataclass(frozen=True)
class Status:
    summary: str
    """One sentence: that replay is running, or why it is not and when that should change."""
    state: str
    """`replaying`, `stopped`, `died`, `stalled` or the name of a skip."""
    healthy: bool
    """False if a scheduler should be ticking and is not."""
    paused: bool
    held: bool
    last_tick: float | None
    seconds_since_tick: float | None
    records: int
    by_status: dict[str, int]
    by_kind: dict[str, int]
    by_day: list[dict[str, Any]]
    """The last 30 UTC days that have feedback, oldest first: `day`, `records`, `up`, `down` and `kinds`."""
    thumbs_up_share: float | None
    capped_before_restart: int
    """Capped records last replayed before the trainer last restarted. The model may have lost them."""
    last_restart: float | None
    replays: dict[str, int]
    tests: dict[str, int]
    ticks: dict[str, int]
    policy: dict[str, Any]
    logs: int
    lines: int
    bad_lines: int
    log: str | None
    """The file that `run` last followed or, failing that, `ingest` last read."""
    waiting_bytes: int
    """Of that file, not yet mirrored."""
    store_bytes: int
    wal_bytes: int


def status(db: Database) -> Status:
    with db.read() as tx:
        state = tx.state
        hold = next((seq for seq in tx.column("SELECT seq FROM fs_holds") if db.locks.is_held(process_lock(seq))), None)
        absence = _absence(tx, db.locks)
        name, summary = _why(tx, state.paused or hold, absence)
        totals: dict[str, dict[str, int]] = {"replay": dict.fromkeys(REPLAY_STATES, 0), "test": {}, "ticks": {}}
        for family, counter, total in tx.all("SELECT * FROM fs_counters"):
            totals.setdefault(family, {})[counter] = total
        overall = _summarise(tx.all("SELECT category, sum(records) FROM fs_tallies GROUP BY category"))
        votes = overall["up"] + overall["down"]
        restart = journal.latest(tx, "trainer_restarted")
        log = state.followed or paths.latest(tx)
        return Status(
            summary=summary,
            state=name,
            healthy=absence in (None, "stopped"),
            paused=state.paused is not None,
            held=hold is not None,
            last_tick=state.last_tick,
            seconds_since_tick=None if state.last_tick is None else max(tx.now - state.last_tick, 0),
            records=overall["records"],
            by_status=counts.by_status(tx),
            by_kind=overall["kinds"],
            by_day=_by_day(tx),
            thumbs_up_share=overall["up"] / votes if votes else None,
            capped_before_restart=tx.value(
                "SELECT count(*) FROM fs_records WHERE capped_at < ?", (restart.time if restart else 0,)
            ),
            last_restart=restart.time if restart else None,
            replays=totals["replay"],
            tests=totals["test"],
            ticks=totals["ticks"],
            policy=loads(tx.policy.model_dump_json()),
            logs=tx.value("SELECT count(*) FROM fs_logs"),
            lines=totals.get("lines", {}).get("all", 0),
            bad_lines=totals.get("lines", {}).get("bad", 0),
            log=log,
            waiting_bytes=_waiting_bytes(tx, log) if log else 0,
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
    sending = (draw := draws.in_flight(tx)) and draw.state == "reserved"
    allowed = 3 * (state.poll_interval or 0) + (draws.OUTCOME_WAIT_S if sending else _GRACE_S)
    return "stalled" if tx.now - (state.last_tick or 0) > allowed else None


def _why(tx: Transaction, held: int | None, absence: str | None) -> tuple[str, str]:
    state = tx.state
    if held:
        return "held", f"Nothing is replaying because replay is {journal.describe_hold(journal.entry(tx, held))}."
    if absence:
        since = show_time(state.last_tick or 0)
        causes = {
            "stopped": "no scheduler is running",
            "died": f"the scheduler died after its tick at {since}",
            "stalled": f"the scheduler has not ticked since {since}",
        }
        name, cause = absence, causes[absence]
    elif skip := tx.one("SELECT outcome, detail FROM fs_skips WHERE seq = ?", (state.last_skip,)):
        name, cause = skip
    else:
        return "replaying", "Replay is running."
    untimed, timed = _ENDS[name]
    ends = timed.format(show_time(state.expected)) if timed and state.expected else untimed
    return name, f"Nothing is replaying because {cause}; {ends}."


def _summarise(by_category: Any) -> dict[str, Any]:
    categories, kinds = dict(by_category), Counter[str]()
    for category, records in categories.items():
        kinds[kind_of(category)] += records
    return {"records": kinds.total(), **{vote: categories.get(vote, 0) for vote in VERDICTS}, "kinds": dict(kinds)}


def _by_day(tx: Transaction) -> list[dict[str, Any]]:
    days: dict[int, list[Any]] = {}
    for day, *counted in tx.all(
        """SELECT day, category, sum(records) FROM fs_tallies
        WHERE day >= (SELECT min(day) FROM (SELECT DISTINCT day FROM fs_tallies ORDER BY day DESC LIMIT ?))
        GROUP BY day, category ORDER BY day""",
        (DAYS_SHOWN,),
    ):
        days.setdefault(day, []).append(counted)
    return [{"day": f"{datetime.fromtimestamp(day * DAY, UTC):%F}"} | _summarise(rows) for day, rows in days.items()]


def _waiting_bytes(tx: Transaction, log: str) -> int:
    size, position = _size(Path(log)), paths.position(tx, log) or 0
    return size - position if size >= position else size


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
