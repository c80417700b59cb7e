"""The ledger of replays and tests: each is written down before it is sent, and settled afterwards."""

import hashlib
import uuid
from dataclasses import dataclass
from typing import Any

from ..db import journal
from ..db.transaction import Transaction
from ..db.vocabulary import record_id
from ..routing import Spec, digest_of
from . import standing
from .tree import Pick

OUTCOME_WAIT_S = 600
FAILURES_TO_PAUSE = 5


@dataclass(frozen=True)
class Draw:
    number: int
    uuid: str
    kind: str
    pick: Pick
    draw: float
    spec: Spec


def seeded_draw(seed: int, number: int) -> float:
    return (int.from_bytes(hashlib.sha256(f"{seed}:{number}".encode()).digest()[:8]) >> 11) / 2**53


def reserve(tx: Transaction, kind: str, pick: Pick, draw: float, spec: Spec, test: int | None = None) -> Draw:
    tx.state.draws += 1
    reserved = Draw(tx.state.draws, str(uuid.uuid4()), kind, pick, draw, spec)
    item = tx.value(
        """INSERT INTO fs_draws (number, seq, uuid, kind, trainer, policy, time, draw, objective, digest, test, state,
            record, probability, pool_size, record_name, item)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'reserved', ?, ?, ?, ?,
            (SELECT item FROM fs_records WHERE id = ?12))
        RETURNING item""",
        (
            *(reserved.number, tx.next_seq(), reserved.uuid, kind, tx.policy.counted_as, tx.state.policy_seq),
            *(tx.now, draw, spec["objective"], digest_of(spec), test, *pick, record_id(pick.key)),
        ),
    )
    tx.count((kind, "reserved", 1))
    standing.restate_items(tx, {item: pick.key})
    return reserved


def settle(
    tx: Transaction,
    number: int,
    state: str,
    *,
    batch_id: str | None = None,
    loss: float | None = None,
    score: float | None = None,
    error: str | None = None,
    at: float | None = None,
) -> None:
    """Records what became of a draw. `at` is when that happened, if it was before now."""
    draw = tx.one("SELECT kind, record, item, time, state FROM fs_draws WHERE number = ?", (number,))
    ended: float | None = max(tx.now if at is None else at, draw.time)
    if state == "enqueued" and batch_id is not None:
        ended = None
    elif state == "unknown":
        ended = max(tx.now if at is None else at, draw.time + OUTCOME_WAIT_S)
    tx.run(
        """UPDATE fs_draws SET state = ?, answered = coalesce(answered, ?), ended = ?, batch_id = coalesce(?, batch_id),
            loss = ?, score = ?, error = ? WHERE number = ?""",
        (state, tx.next_seq(), ended, batch_id, loss, score, error, number),
    )
    tx.count((draw.kind, draw.state, -1), (draw.kind, state, 1))
    if state == "refused" or draw.kind == "test":
        standing.restate_items(tx, {draw.item: draw.record})
    if state in ("failed", "unknown"):
        _pause_if_broken(tx, draw.kind)


def in_flight(tx: Transaction) -> Any:
    return tx.one("SELECT number, record, trainer, time, state, batch_id FROM fs_draws WHERE ended IS NULL")


def give_up_if_lost(tx: Transaction, *, overdue: bool = False, restarted: bool = False) -> Any:
    """Returns the draw that is still in flight, if any. Only call it when no process is in the middle of a send."""
    draw = in_flight(tx)
    if draw is None:
        return None
    if draw.state == "reserved":
        why = "the scheduler stopped before it could record the trainer's answer"
    elif restarted:
        why = "the trainer restarted before it reported an outcome"
    elif overdue or tx.now - draw.time >= OUTCOME_WAIT_S:
        why = "no outcome within ten minutes"
    else:
        return draw
    settle(tx, draw.number, "unknown", error=why, at=draw.time)
    return None


def _pause_if_broken(tx: Transaction, kind: str) -> None:
    resumed = journal.latest(tx, "resume")
    recent = tx.all(
        """SELECT seq, state FROM fs_draws NOT INDEXED
        WHERE kind = ? AND trainer = ? AND state != 'refused' ORDER BY number DESC LIMIT ?""",
        (kind, tx.policy.counted_as, FAILURES_TO_PAUSE),
    )
    failures = sum(state in ("failed", "unknown") and (not resumed or seq > resumed.seq) for seq, state in recent)
    if failures == FAILURES_TO_PAUSE and tx.state.paused is None:
        reason = f"{FAILURES_TO_PAUSE} {kind}s in a row failed or had no outcome; `audit` shows their errors"
        tx.state.paused = journal.write(tx, "pause", reason=reason, actor=journal.OURSELVES)
