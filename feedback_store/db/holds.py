"""The holds in force. Each is alive for as long as its process keeps a lock."""

from sqlalchemy import delete, insert, select

from . import journal
from .locks import Locks, process_lock
from .query import parameter, values
from .schema import holds
from .transaction import Transaction

_EVERY = values(int, select(holds.c.seq))
_ADD = insert(holds)
_REMOVE = delete(holds).where(holds.c.seq == parameter("seq"))


def every(tx: Transaction) -> list[int]:
    return tx.all(_EVERY)


def first_alive(tx: Transaction, locks: Locks) -> int | None:
    return next((seq for seq in every(tx) if locks.is_held(process_lock(seq))), None)


def begin(tx: Transaction, reason: str | None) -> int:
    seq = journal.write(tx, journal.Action.HOLD, reason=reason, actor=journal.operator())
    tx.run(_ADD, seq=seq)
    return seq


def release(tx: Transaction, locks: Locks, seq: int, reason: str | None) -> None:
    if tx.run(_REMOVE, seq=seq):
        journal.write(tx, journal.Action.RELEASE, str(seq), reason)
    locks.remove(process_lock(seq))


def in_force(tx: Transaction, locks: Locks) -> int | None:
    """Releases dead holds. Returns the pause or hold that remains, as its place in the journal."""
    alive = None
    for seq in every(tx):
        if locks.is_held(process_lock(seq)):
            alive = alive or seq
        else:
            release(tx, locks, seq, "its process ended")
    return tx.state.paused or alive
