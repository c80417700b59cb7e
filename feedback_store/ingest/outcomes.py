"""Settles replays from the `train_step` and `train_error` lines that carry their batch ids."""

from ..db.transaction import Transaction
from ..pool import draws
from ..records import link_key, number_of, parse_line, text_of

MAX_ERROR_CHARACTERS = 2000
_AWAITED = "fs_draws INDEXED BY fs_draws_awaited WHERE batch_id IS NOT NULL AND state IN ('enqueued', 'unknown')"


def outcome_is_awaited(tx: Transaction) -> bool:
    return draws.in_flight(tx) is not None or tx.value(f"SELECT 1 FROM {_AWAITED}") is not None


def settle_from_log(tx: Transaction) -> None:
    """Called when lines arrive and when a batch id does, because either can come first."""
    for draw in tx.all(f"SELECT number, seq, batch_id FROM {_AWAITED} ORDER BY number"):
        step = tx.one(
            "SELECT kind, time, raw FROM fs_lines WHERE link = ? AND seq > ? AND erased IS NULL ORDER BY seq, id",
            (link_key("step", draw.batch_id), draw.seq),
        )
        if step is None:
            continue
        line = parse_line(step.raw)
        if step.kind == "train_step":
            draws.settle(tx, draw.number, "trained", loss=number_of(line.get("loss")), at=step.time)
        else:
            error = ": ".join(filter(None, (text_of(line.get("error_type")), text_of(line.get("error")))))
            draws.settle(tx, draw.number, "failed", error=error[:MAX_ERROR_CHARACTERS] or "train_error", at=step.time)
