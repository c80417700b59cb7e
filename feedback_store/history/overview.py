"""What the scheduler has been doing, and how the loss has gone. Each query reads a bounded number of rows."""

from dataclasses import dataclass
from itertools import groupby

from ..db.engine import Database
from ..db.transaction import Transaction
from ..times import DAY

ACTIVITIES = ("replaying", "busy", "held", "idle", "failing")
LATEST_DRAWS = 2000
MAX_ROWS = 10_000
SLOTS = 288
_SHORTEST_WINDOW_S = 600
_LOSS_POINTS = 25
_LARGEST_LOSS = 1e12  # a diverged run must not overflow the mean
# By skip or by state of a draw. Any other skip is `idle`, and any other draw `replaying`.
_ACTIVITY = {"in_flight": "replaying", "busy": "busy", "held": "held"} | dict.fromkeys(
    ("unreachable", "conflict", "backing_off", "error", "failed", "refused", "unknown"), "failing"
)


@dataclass(frozen=True)
class Span:
    activity: str
    start: float
    end: float


@dataclass(frozen=True)
class Overview:
    since: float
    """A day ago, or later if the history is shorter or too dense to read."""
    until: float
    spans: list[Span]
    """Rounded outwards to a 288th of the window, so those of different activities can overlap."""
    last_replay: float | None
    """When the trainer last took one, if that is among the latest 2,000 draws."""
    losses: dict[str, list[tuple[int, float]]]
    """By objective, for the latest 2,000 draws: the last `seq` of a stretch of replays, and its mean loss."""


def overview(db: Database) -> Overview:
    with db.read() as tx:
        since = _window_start(tx)
        return Overview(since, tx.now, _spans(tx, since), _last_replay(tx), _losses(tx))


def _window_start(tx: Transaction) -> float:
    firsts, limits = [], [tx.now - DAY]
    for table, time in (("fs_skips", "first_time"), ("fs_draws", "time")):
        firsts += tx.column(f"SELECT {time} FROM {table} WHERE {time} < ? ORDER BY {time} LIMIT 1", (tx.now,))
        limits += tx.column(
            f"SELECT {time} FROM {table} WHERE {time} >= ? AND {time} < ? ORDER BY {time} DESC LIMIT 1 OFFSET ?",
            (tx.now - DAY, tx.now, MAX_ROWS),
        )
    return max(min([tx.now - _SHORTEST_WINDOW_S, *firsts]), *limits)


def _spans(tx: Transaction, since: float) -> list[Span]:
    width = (tx.now - since) / SLOTS
    rows = tx.all(
        """SELECT DISTINCT outcome, 'idle', CAST((first_time - :since) / :width AS INTEGER),
            CAST((last_time - :since) / :width AS INTEGER)
        FROM fs_skips WHERE first_time <= :now AND last_time >= :since
            AND first_time >= coalesce((SELECT max(first_time) FROM fs_skips WHERE first_time < :since), :since)
        UNION ALL
        SELECT DISTINCT state, 'replaying', CAST((time - :since) / :width AS INTEGER),
            CAST((iif(state = 'unknown', time, coalesce(ended, time)) - :since) / :width AS INTEGER)
        FROM fs_draws WHERE time BETWEEN :since AND :now""",
        {"since": since, "now": tx.now, "width": width},
    )
    slots: dict[str, set[int]] = {activity: set() for activity in ACTIVITIES}
    for outcome, otherwise, *ends in rows:
        first, last = (min(max(slot, 0), SLOTS - 1) for slot in ends)
        slots[_ACTIVITY.get(outcome, otherwise)].update(range(first, last + 1))
    # Our own replay makes the trainer busy, and the wait after it is part of replaying.
    slots["busy"] -= slots["replaying"]
    return [
        Span(activity, since + run[0] * width, since + (run[-1] + 1) * width)
        for activity, filled in slots.items()
        for run in _runs(filled)
    ]


def _runs(slots: set[int]) -> list[list[int]]:
    neighbours = groupby(enumerate(sorted(slots)), lambda placed: placed[1] - placed[0])
    return [[slot for _, slot in run] for _, run in neighbours]


def _last_replay(tx: Transaction) -> float | None:
    time: float | None = tx.value(
        "SELECT time FROM fs_draws WHERE number > ? AND state IN ('enqueued', 'trained') ORDER BY number DESC LIMIT 1",
        (tx.state.draws - LATEST_DRAWS,),
    )
    return time


def _losses(tx: Transaction) -> dict[str, list[tuple[int, float]]]:
    draws = min(tx.state.draws, LATEST_DRAWS)
    losses: dict[str, list[tuple[int, float]]] = {}
    for objective, seq, loss in tx.all(
        """SELECT objective, max(number), avg(max(min(loss, :largest), -:largest)) FROM fs_draws
        WHERE number > :before AND loss IS NOT NULL GROUP BY objective, (number - 1) / :stretch ORDER BY 1, 2""",
        {"before": tx.state.draws - draws, "stretch": draws // _LOSS_POINTS or 1, "largest": _LARGEST_LOSS},
    ):
        losses.setdefault(objective, []).append((seq, loss))
    return losses
