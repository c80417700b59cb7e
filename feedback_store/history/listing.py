"""Pages of feedback, and one record in full."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ..db.engine import Database
from ..db.filters import Selection, find_key
from ..db.transaction import Transaction, json_list
from ..errors import UsageError
from ..ingest.feedback import chat_line
from ..ingest.own_log import earlier_turns
from ..pool import tree
from ..records import text_of
from ..routing import Spec, UnroutableError, route

Row = dict[str, Any]
MAX_PAGE = 1_000_000
_FEEDBACK = """id, log, byte_offset, time, age_hours, kind, response_id, prompt, response, value, better_response,
    critique, objective, status, reason, replays, weight"""
_REPLAYS = """id, seq, feedback_id, time, trainer, objective, state, batch_id, loss, error, draw, probability,
    pool_size, ended, digest, policy"""
_TESTS = "id, seq, feedback_id, time, trainer, state, score, error, draw, probability, pool_size, ended"


@dataclass(frozen=True)
class Explanation:
    feedback: Row
    """Its row of the `feedback` view, with its status and the reason."""
    chat: Row | None
    """The `inference` line that it is about, if the store has it."""
    history: list[dict[str, str]]
    """The turns before the prompt. Only imported feedback has them."""
    spec: Spec | None
    chance: float
    """Of being drawn next."""
    replays: list[Row]
    """With any trainer, and including those of records that it repeats."""
    tests: list[Row]


def page(db: Database, selection: Selection, limit: int, after: str | None) -> list[Row]:
    if not 1 <= limit <= MAX_PAGE:
        raise UsageError(f"limit is {limit}, and should be from 1 to {MAX_PAGE:,}; `export` has no limit")
    with db.read() as tx:
        return feedback_rows(tx, selection.newest(tx, limit, None if after is None else find_key(tx, after)))


def feedback_rows(tx: Transaction, keys: Iterable[int]) -> list[Row]:
    return tx.dicts(
        f"SELECT {_FEEDBACK} FROM (SELECT value AS wanted FROM json_each(?)) CROSS JOIN feedback ON key = wanted",
        (json_list(keys),),
    )


def replay_rows(db: Database, ids: list[str]) -> list[Row]:
    """For replays just made, which are among the last draws."""
    if not ids:
        return []
    with db.read() as tx:
        return tx.dicts(
            f"""SELECT {_REPLAYS} FROM replays WHERE id IN (SELECT value FROM json_each(:ids)) AND seq >= (
                SELECT number FROM fs_draws WHERE uuid = json_extract(:ids, '$[0]') ORDER BY number DESC LIMIT 1
            ) ORDER BY seq""",
            {"ids": json_list(ids)},
        )


def explain(db: Database, record: str | int) -> Explanation:
    with db.read() as tx:
        key = find_key(tx, record)
        [row] = feedback_rows(tx, [key])
        spec = None
        with suppress(UnroutableError):
            spec = route(row["kind"], row) if row["objective"] else None
        own = (
            "seq IN (SELECT number FROM fs_draws WHERE item = (SELECT item FROM fs_records WHERE id = ?)) ORDER BY seq"
        )
        return Explanation(
            feedback=row,
            chat=_chat(tx, key, row["response_id"]),
            history=earlier_turns(tx, [key]).get(key, []),
            spec=spec,
            chance=tree.chance(tx, row["time"]) if row["status"] == "eligible" else 0.0,
            replays=tx.dicts(f"SELECT {_REPLAYS} FROM replays WHERE {own}", (key,)),
            tests=tx.dicts(f"SELECT {_TESTS} FROM tests WHERE {own}", (key,)),
        )


def _chat(tx: Transaction, key: int, response_id: str | None) -> Row | None:
    found = chat_line(tx, key, response_id)
    if found is None:
        return None
    [place] = tx.dicts("SELECT log, byte_offset, time FROM events WHERE key = ?", (found[0],))
    return place | {name: text_of(found[1].get(name)) for name in ("prompt", "response")}
