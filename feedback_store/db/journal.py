"""The facts that are neither log lines nor draws."""

import os
import pwd
from typing import Any

from ..formats import counted
from .transaction import Transaction
from .vocabulary import record_id

_IDS_TO_NAME = 5
OURSELVES = "feedback-store"
ACTIONS = (
    "policy",
    "new_log",
    "started",
    "stopped",
    "trainer_down",
    "trainer_restarted",
    "pause",
    "resume",
    "hold",
    "release",
    "exclude",
    "include",
    "reset",
    "erase",
)


def operator() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run under an id that has no name
        return f"user {os.getuid()}"


def write(
    tx: Transaction, action: str, detail: str | None = None, reason: str | None = None, actor: str | None = None
) -> int:
    seq = tx.next_seq()
    tx.run("INSERT INTO fs_journal VALUES (?, ?, ?, ?, ?, ?)", (seq, tx.now, action, actor, reason or None, detail))
    return seq


def entry(tx: Transaction, seq: int) -> Any:
    return tx.one("SELECT * FROM fs_journal WHERE seq = ?", (seq,))


def latest(tx: Transaction, action: str) -> Any:
    return tx.one("SELECT * FROM fs_journal WHERE action = ? ORDER BY seq DESC LIMIT 1", (action,))


def name_records(keys: list[int]) -> str:
    """Never the filter that chose them: a search may be the very text that is erased later."""
    more = ", ..." if len(keys) > _IDS_TO_NAME else ""
    return f"{counted(len(keys), 'record')}: {', '.join(map(record_id, keys[:_IDS_TO_NAME]))}{more}"


def describe_hold(row: Any) -> str:
    """For a pause or a hold."""
    who = f"by {row.actor}" + (f" ({row.reason})" if row.reason else "")
    return f"paused {who} until `resume`" if row.action == "pause" else f"held {who} until that hold ends"
