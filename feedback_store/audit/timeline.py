"""One timeline of draws, skips and the journal."""

import json
import math
from dataclasses import dataclass
from typing import Any

from ..db import journal
from ..db.engine import Database
from ..db.filters import one_of
from ..db.locks import REPLAYING
from ..db.transaction import Transaction
from ..db.vocabulary import REPLAY_STATES, SKIPS, TEST_STATES, record_id, sql_words
from ..errors import UsageError
from ..pool.draws import OUTCOME_WAIT_S
from ..times import Moment, parse_window

_DRAWN = {"replay": "replayed", "test": "tested"}
_STATES = tuple(dict.fromkeys((*REPLAY_STATES, *TEST_STATES)))
OUTCOMES = (*_DRAWN.values(), *_STATES, *SKIPS, *journal.ACTIONS)


@dataclass(frozen=True)
class Entry:
    seq: int
    """Its place in the store-wide order."""
    time: float
    end: float | None
    """When a run of skips or a replay ended. None for a replay in flight."""
    outcome: str
    """`replayed`, `tested`, the name of a skip, or what an operator, the scheduler or the trainer did."""
    detail: str
    ticks: int = 0
    state: str | None = None
    feedback_id: str | None = None
    replay_id: str | None = None
    loss: float | None = None
    actor: str | None = None


def timeline(
    db: Database, since: Moment | None, until: Moment | None, outcome: str | None, limit: int | None
) -> list[Entry]:
    """All that overlaps the window, oldest first. With a limit, the newest that many."""
    if limit is not None and not 0 < limit < 2**63:
        raise UsageError(f"limit is {limit}, and should be 1 or more")
    with db.read() as tx:
        start, end = parse_window(since, until, tx.now)
        window = {
            "since": start,
            "until": end,
            "outcome": None if outcome is None else one_of("outcome", outcome, OUTCOMES),
            "limit": limit or -1,
            "wait": OUTCOME_WAIT_S,
            "sending": db.locks.is_held(REPLAYING),  # only a live process can still be in the middle of a send
        }
        entries = _draws(tx, window) + _skips(tx, window) + _journal(tx, window)
    return sorted(entries, key=lambda entry: (entry.time, entry.seq))[-(limit or 0) :]


def touching(db: Database, since: Moment | None, until: Moment | None) -> list[Entry]:
    """The replays that may have changed the model in the window, even if they were sent before it."""
    return [entry for entry in timeline(db, since, until, "replayed", None) if entry.state != "refused"]


def _draws(tx: Transaction, window: dict[str, Any]) -> list[Entry]:
    outcome, wanted = window["outcome"], "true"
    if outcome is not None:  # in the form that lets SQLite use the index by kind, state and time
        kinds = [kind for kind, drawn in _DRAWN.items() if drawn == outcome]
        states = _STATES if kinds else [outcome]
        wanted = f"kind IN {sql_words(kinds or _DRAWN)} AND state IN {sql_words(states)}"
    rows = list(
        tx.all(
            f"""SELECT * FROM fs_draws WHERE time >= :since AND time < :until AND {wanted}
            ORDER BY time DESC LIMIT :limit""",
            window,
        )
    )
    if len(rows) != window["limit"] and window["since"] > -math.inf:  # those sent earlier and still in flight then
        rows += tx.all(
            f"""SELECT * FROM fs_draws NOT INDEXED WHERE time < :since AND {wanted} AND number IN (
                SELECT number FROM fs_draws WHERE ended >= :since
                UNION ALL SELECT number FROM fs_draws WHERE ended IS NULL
                    AND (+time + :wait >= :since OR :sending AND +state = 'reserved')
            )""",
            window,
        )
    return [
        Entry(
            seq=row.seq,
            time=row.time,
            end=row.ended,
            outcome=_DRAWN[row.kind],
            detail=_describe_draw(row),
            ticks=1,
            state=row.state,
            feedback_id=record_id(row.record),
            replay_id=row.uuid if row.kind == "replay" else None,
            loss=row.loss,
        )
        for row in rows
    ]


def _describe_draw(row: Any) -> str:
    figures = "".join(
        f", {name} {value:.4g}" for name in ("loss", "score") if (value := getattr(row, name)) is not None
    )
    chance = f"chance {row.probability:.2%} among {row.pool_size:,}"
    return f"{row.objective} {row.state}{figures} ({row.trainer}, {chance})" + (f": {row.error}" if row.error else "")


def _skips(tx: Transaction, window: dict[str, Any]) -> list[Entry]:
    rows = tx.all(
        f"""SELECT seq, first_time, last_time, outcome, detail, ticks FROM fs_skips
        WHERE first_time >= coalesce((SELECT max(first_time) FROM fs_skips WHERE first_time < :since), :since)
            AND first_time < :until AND last_time >= :since {"AND outcome = :outcome" if window["outcome"] else ""}
        ORDER BY first_time DESC LIMIT :limit""",
        window,
    )
    return [Entry(*row) for row in rows]


def _journal(tx: Transaction, window: dict[str, Any]) -> list[Entry]:
    rows = tx.all(
        """SELECT * FROM fs_journal WHERE time >= :since AND time < :until AND action = coalesce(:outcome, action)
        ORDER BY time DESC LIMIT :limit""",
        window,
    )
    return [Entry(row.seq, row.time, row.time, row.action, _describe_action(row), actor=row.actor) for row in rows]


def _describe_action(row: Any) -> str:
    detail = row.detail
    if row.action == "policy":
        detail = " ".join(f"{name}={value}" for name, value in json.loads(detail).items() if value is not None)
    elif row.action in ("hold", "release"):
        detail = f"hold {detail or row.seq}"
    return " ".join(filter(None, (detail, row.actor and f"by {row.actor}", row.reason and f"({row.reason})")))
