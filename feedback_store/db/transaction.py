"""One transaction, and the single row of state that goes with it."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

from sqlalchemy import Connection

from ..config import Policy

Parameters = Sequence[Any] | Mapping[str, Any]


@dataclass
class State:
    seq: int  # the latest place in the store-wide order
    draws: int
    policy_seq: int | None
    policy_json: str | None
    max_age_s: float  # from the policy, for the views
    pool_time: float  # the moment that the pool's tree describes
    paused: int | None  # seq of the pause in force
    followed: str | None  # the log that `run` last followed
    scheduler: int | None  # seq of the start of a scheduler that has not stopped
    poll_interval: float | None
    last_tick: float | None
    last_skip: int | None  # the run of skips that the last tick belonged to
    expected: float | None  # when that skip should end
    trainer_steps: int | None
    trainer_down: int


_READ_STATE = f"SELECT {', '.join(field.name for field in fields(State))} FROM fs_state"
_WRITE_STATE = f"UPDATE fs_state SET {', '.join(f'{field.name} = ?' for field in fields(State))}"


def json_list(values: Iterable[Any]) -> str:
    """Any number of values as one parameter, for `json_each`."""
    return json.dumps(list(values))


@lru_cache(maxsize=16)
def parse_policy(stored: str | None) -> Policy:
    return Policy.model_validate_json(stored or "{}")


class Transaction:
    """Statements go to the driver as they are written, which spares each tick the building of expressions."""

    def __init__(self, connection: Connection, now: float) -> None:
        self.connection = connection
        self.now = now
        self._stored_state: tuple[Any, ...] | None = None

    def run(self, sql: str, parameters: Parameters = ()) -> int:
        """Returns the number of rows changed."""
        return self.connection.exec_driver_sql(sql, parameters).rowcount

    def many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.connection.exec_driver_sql(sql, list(rows))

    def all(self, sql: str, parameters: Parameters = ()) -> Sequence[Any]:
        return self.connection.exec_driver_sql(sql, parameters).all()

    def stream(self, sql: str, parameters: Parameters = ()) -> Iterator[Any]:
        return iter(self.connection.exec_driver_sql(sql, parameters))

    def one(self, sql: str, parameters: Parameters = ()) -> Any:
        """The first row, or None."""
        return self.connection.exec_driver_sql(sql, parameters).first()

    def value(self, sql: str, parameters: Parameters = ()) -> Any:
        return self.connection.exec_driver_sql(sql, parameters).scalar()

    def column(self, sql: str, parameters: Parameters = ()) -> list[Any]:
        return [row[0] for row in self.all(sql, parameters)]

    def dicts(self, sql: str, parameters: Parameters = ()) -> list[dict[str, Any]]:
        result = self.connection.exec_driver_sql(sql, parameters)
        names = list(result.keys())
        return [dict(zip(names, row, strict=True)) for row in result.all()]

    @cached_property
    def state(self) -> State:
        """Changes to it are written just before the commit."""
        self._stored_state = tuple(self.one(_READ_STATE))
        return State(*self._stored_state)

    @property
    def policy(self) -> Policy:
        return parse_policy(self.state.policy_json)

    def next_seq(self) -> int:
        self.state.seq += 1
        return self.state.seq

    def count(self, *changes: tuple[str, str, int]) -> None:
        """Adds (family, name, amount) to running totals, so that reports need not scan."""
        self.many(
            "INSERT INTO fs_counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET total = total + excluded.total", changes
        )

    def commit(self) -> None:
        if self._stored_state and (state := tuple(vars(self.state).values())) != self._stored_state:
            self.run(_WRITE_STATE, state)
        self.connection.commit()
