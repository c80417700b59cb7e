"""One filter for listing, exporting and operating on feedback, and the SQL that it becomes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import NotFoundError, UsageError
from ..records import FEEDBACK_KINDS, TEXT_FIELDS
from ..times import Moment, parse_window
from . import words
from .transaction import Transaction, json_list
from .vocabulary import (
    CATEGORIES,
    MAX_LOG,
    MAX_OFFSET,
    STANDINGS,
    STATUSES,
    VERDICTS,
    kind_of,
    line_key,
    record_id,
    sql_words,
)

# Conditions on `fs_records AS r`. They take the parameters of `pool_moment`.
STATUS_TESTS = {status: f"r.standing = '{status}'" for status in STANDINGS[:-1]} | {
    "expired": "r.standing = 'open' AND r.time < :cutoff",
    "waiting": "r.standing = 'open' AND r.time >= :cutoff AND r.due > :now",
    "eligible": "r.standing = 'open' AND r.time >= :cutoff AND (r.due IS NULL OR r.due <= :now)",
}
# Always true. Naming every value lets SQLite use the (standing, category, time) index for a range of times.
EVERY_CATEGORY = f"r.category IN {sql_words(CATEGORIES)}"
_EVERY_STANDING = f"r.standing IN {sql_words(STANDINGS)}"
_IN_LOG = "FROM fs_records WHERE id >> 40 = ?"
_ID = re.compile(r"(?:([0-9]{1,7}):)?([0-9]{1,13})")
MAX_SEARCH_CHARACTERS = 1000


def pool_moment(tx: Transaction, now: float) -> dict[str, Any]:
    return {"now": now, "cutoff": now - tx.state.max_age_s}


@dataclass(frozen=True)
class Filter:
    """Selects the feedback records that meet every condition given."""

    ids: Sequence[str] | None = None
    kind: str | None = None
    status: str | None = None
    value: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    log: int | None = None
    search: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.ids, str | int):
            object.__setattr__(self, "ids", [self.ids])
        for name, choices in (("kind", (*FEEDBACK_KINDS, "other")), ("status", STATUSES), ("value", VERDICTS)):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, one_of(name, given, choices))
        if self.log is not None and not 0 < self.log <= MAX_LOG:
            raise UsageError(f"log is {self.log}, and should be a log's number, as in the id 1:48213")
        if self.search is not None and not 0 < len(self.search.strip()) <= MAX_SEARCH_CHARACTERS:
            raise UsageError(f"search should be from 1 to {MAX_SEARCH_CHARACTERS} characters long")


def one_of(name: str, given: str, choices: Sequence[str]) -> str:
    if (word := given.strip().lower()) not in choices:
        raise UsageError(f"{name} is {given!r}, and should be one of {', '.join(choices)}")
    return word


def find_key(tx: Transaction, given: str | int) -> int:
    """The key of the record with the id LOG:OFFSET, or with a bare offset that only one has."""
    parts = _ID.fullmatch(str(given).strip())
    if not parts or int(parts[1] or 0) > MAX_LOG or int(parts[2]) > MAX_OFFSET:
        raise UsageError(f"{given!r} is not a record's id, which looks like 1:48213")
    logs = [int(parts[1])] if parts[1] else tx.column("SELECT id FROM fs_logs")
    keys: list[int] = tx.column(
        "SELECT id FROM fs_records WHERE id IN (SELECT value FROM json_each(?))",
        (json_list(line_key(log, int(parts[2])) for log in logs),),
    )
    if not keys:
        raise NotFoundError(f"no feedback record has the id {given}: `list` shows the ids")
    if len(keys) > 1:
        raise UsageError(f"several logs have a record at {given}: say which of {', '.join(map(record_id, keys[:5]))}")
    return keys[0]


class Selection:
    """A filter, fixed at one moment so that it can be read across several transactions."""

    def __init__(self, tx: Transaction, where: Filter) -> None:
        self._where = where
        since, until = parse_window(where.since, where.until, tx.now)
        moment = pool_moment(tx, tx.now)
        # SQLite seeks by one bound on each side only, so give it the tightest.
        if where.status == "expired":
            until = min(until, moment["cutoff"])
        elif where.status in ("eligible", "waiting"):
            since = max(since, moment["cutoff"])
        if where.log is not None:
            first, last = (tx.value(f"SELECT {end}(time) {_IN_LOG}", (where.log,)) or 0 for end in ("min", "max"))
            since, until = max(since, first), min(until, last + 1)
        self._parameters = moment | {"since": since, "until": until, "log": where.log}
        categories = [c for c in CATEGORIES if where.kind in (None, kind_of(c)) and where.value in (None, c)]
        self._tests = [
            STATUS_TESTS[where.status] if where.status else _EVERY_STANDING,
            f"r.category IN {sql_words(categories)}",
        ]
        if where.log is not None:
            self._tests.append("r.id >> 40 = :log")
        if where.ids is not None:
            self._tests.append("r.id IN (SELECT value FROM json_each(:keys))")
            self._parameters["keys"] = json_list(find_key(tx, given) for given in where.ids)
        self._parameters["match"], marks = words.query(where.search or "")
        for number, mark in enumerate(marks):
            found = " OR ".join(f"instr({field}, :mark{number})" for field in TEXT_FIELDS)
            self._tests.append(f"(SELECT {found} FROM feedback WHERE key = r.id)")
            self._parameters[f"mark{number}"] = mark

    def newest(self, tx: Transaction, limit: int, after: int | None = None) -> list[int]:
        """One page of keys, newest first, continuing after the record `after`."""
        parameters = self._parameters | {"limit": limit, "after": after}
        tests = ["r.time >= :since AND r.time < :until"]
        if after is not None:
            time = tx.value("SELECT time FROM fs_records WHERE id = ?", (after,))
            if time < parameters["until"]:
                tests = ["r.time >= :since AND r.time <= :until AND (r.time < :until OR r.id < :after)"]
                parameters["until"] = time
        query = self._query(self._index_for_pages(), tests)
        return tx.column(f"{query} ORDER BY r.time DESC, r.id DESC LIMIT :limit", parameters)

    def following(self, tx: Transaction, after: int, limit: int) -> list[int]:
        """The next keys in id order."""
        key = "fs_search.rowid" if self._parameters["match"] else "r.id"
        query = self._query("NOT INDEXED", ["r.time >= :since AND r.time < :until", f"{key} > :after"])
        return tx.column(f"{query} ORDER BY {key} LIMIT :limit", self._parameters | {"after": after, "limit": limit})

    def everything(self, tx: Transaction) -> list[int]:
        return self.following(tx, -1, -1)

    def _index_for_pages(self) -> str:
        where = self._where
        if where.ids is not None:
            return "NOT INDEXED"
        if where.status == "waiting":
            return "INDEXED BY fs_records_due"
        if where.log is not None and not (where.status or where.kind or where.value):
            return "INDEXED BY fs_records_log"
        return "INDEXED BY fs_records_facets"

    def _query(self, index: str, tests: list[str]) -> str:
        source = f"fs_records AS r {index}"
        if self._parameters["match"]:
            source = "fs_search CROSS JOIN fs_records AS r NOT INDEXED ON r.id = fs_search.rowid"
            tests = [*tests, "fs_search MATCH :match"]
        return f"SELECT r.id FROM {source} WHERE {' AND '.join(tests + self._tests)}"
