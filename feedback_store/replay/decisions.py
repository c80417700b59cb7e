"""What a tick decided, and how that is stored."""

from dataclasses import dataclass

from ..db.transaction import Transaction


@dataclass(frozen=True)
class Decision:
    outcome: str
    """`replayed`, `tested`, `error` or the name of a skip."""
    detail: str
    expected: float | None = None
    """For a skip, when it should end, if that is known."""
    replay_id: str | None = None
    state: str | None = None
    """Of the replay or test, as the tick left it."""


def record_skip(tx: Transaction, skip: Decision) -> None:
    """A run of equal skips is one row."""
    folded = tx.run(
        """UPDATE fs_skips SET last_time = :now, ticks = ticks + 1
        WHERE seq = :seq AND outcome = :outcome AND detail = :detail AND last_time <= :now""",
        {"now": tx.now, "seq": tx.state.last_skip, "outcome": skip.outcome, "detail": skip.detail},
    )
    if not folded:
        tx.state.last_skip = tx.next_seq()
        tx.run(
            "INSERT INTO fs_skips VALUES (?1, ?2, ?2, 1, ?3, ?4)",
            (tx.state.last_skip, tx.now, skip.outcome, skip.detail),
        )
    tx.state.expected = skip.expected
    tx.count(("ticks", skip.outcome, 1))
