"""One transaction, and the single row of state that goes with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import Connection, Executable, TableClause, update
from sqlalchemy.dialects.sqlite import insert

from ..rules.policy import Policy
from . import bulk, schema
from .query import Parameters, Query, Row, rows, select_fields


@dataclass
class State:
    seq: int  # the latest place in the store-wide order
    steps: int
    rules: str | None  # the version that the records were derived under
    views: int | None  # the checksum of their SQL
    policy_seq: int | None
    policy_json: str | None
    max_age_s: float  # from the policy, for the views
    pool_time: float  # the moment that the pool's tree describes
    model_changed: int  # seq of the last thing that may have changed the model
    draws_since_recheck: int
    settling: int  # the anchor steps that are owed once the pool is empty
    texts_changed: int  # rises whenever a stored record's text does
    index_resets: int  # how often the search index was emptied
    deleted_words: int  # 1 while the search index may hold the words of erased text
    unscrubbed: int | None  # seq of the last erasure, until the files are scrubbed of its text
    scrubs: int
    keeping: str | None  # the periods by which the table of expiry was made
    missing_log: str | None  # the path that the scheduler follows, if no log has ever been there
    last_visit: int | None  # seq of the last lines that someone else caused, training steps aside
    paused: int | None  # seq of the pause in force
    followed: str | None  # the log that `run` last followed
    scheduler: int | None  # seq of the start of a scheduler that has not stopped
    poll_interval: float | None
    last_tick: float | None
    last_skip: int | None  # the run of skips that the last tick belonged to
    expected: float | None  # when that skip should end


_READ_STATE = rows(State, select_fields(State, schema.state))
_WRITE_STATE = update(schema.state)
_new_total = insert(schema.counters)
_COUNT = _new_total.on_conflict_do_update(set_={"total": schema.counters.c.total + _new_total.excluded.total})


@lru_cache(maxsize=16)
def parse_policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored or "{}")


class Transaction:
    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self._stored_state: dict[str, Any] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def run(self, statement: Executable, /, **parameters: Any) -> int:
        """Returns the number of rows changed."""
        return self.connection.execute(statement, parameters).rowcount

    def many(self, statement: Executable, each: Sequence[Parameters]) -> None:
        if each:
            self.connection.execute(statement, each)

    def insert_rows(self, table: TableClause, names: Sequence[str], new: Sequence[Sequence[Any]]) -> None:
        if new:
            self.insert_columns(table, dict(zip(names, zip(*new, strict=True), strict=True)))

    def insert_columns(self, table: TableClause, columns: Mapping[str, Sequence[Any]]) -> None:
        bulk.insert(self.connection, table, columns)

    def all(self, query: Query[Row], /, **parameters: Any) -> list[Row]:
        return list(map(query.make, self.connection.execute(query.statement, parameters).all()))

    def stream(self, query: Query[Row], /, **parameters: Any) -> Iterator[Row]:
        return map(query.make, self.connection.execute(query.statement, parameters))

    def first(self, query: Query[Row], /, **parameters: Any) -> Row | None:
        row = self.connection.execute(query.statement, parameters).first()
        return None if row is None else query.make(row)

    def one(self, query: Query[Row], /, **parameters: Any) -> Row:
        return query.make(self.connection.execute(query.statement, parameters).one())

    @cached_property
    def state(self) -> State:
        """Changes to it are written just before the commit."""
        state = self.one(_READ_STATE)
        self._stored_state = dict(vars(state))
        return state

    @property
    def policy(self) -> Policy:
        return parse_policy(self.state.policy_json)

    def next_seq(self) -> int:
        self.state.seq += 1
        return self.state.seq

    def count(self, family: str, name: str, amount: int = 1) -> None:
        """Adds to a running total just before the commit, so that reports need not scan."""
        self._counts[family, name] += amount

    def commit(self) -> None:
        self.many(_COUNT, [{"family": f, "name": name, "total": n} for (f, name), n in self._counts.items() if n])
        if self._stored_state:
            changes = {name: value for name, value in vars(self.state).items() if value != self._stored_state[name]}
            if changes:
                self.run(_WRITE_STATE, **changes)
        self.connection.commit()
