"""One filter for listing, exporting and operating on feedback, and the query that it becomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import func, literal_column, or_, select

from ..errors import NotFoundError, StoreError, UsageError
from ..lines import TEXT_FIELDS
from ..rules.fields import Verdict
from ..rules.kinds import CATEGORIES, KIND_FILTERS, kind_of
from ..rules.statuses import CAN_EXPIRE, RecordStatus
from ..times import Moment, parse_window
from . import logs, views, words
from .keys import MAX_LOG, id_of, line_key, parse_id, sql_log_of
from .query import AnySelect, Query, among, hinted, is_one_of, parameter, values
from .schema import records, search
from .statuses import EVERY_STANDING, HAS_STATUS, WAITING, moment
from .transaction import Transaction

MAX_SEARCH_CHARACTERS = 1000
_key, _time = records.c.id, records.c.time
_IN_LOG = literal_column(sql_log_of("fs_records.id")) == parameter("log")
_EXISTING = values(int, select(_key).where(among(_key, "keys")))
_TIME_OF = values(float, select(_time).where(_key == parameter("key")))
_MANY_WAIT = values(int, WAITING.offset(1000).limit(1))
_ENDS_OF_LOG = [values(float, select(end(_time)).where(_IN_LOG)) for end in (func.min, func.max)]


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
    model: str | None = None
    user: str | None = None

    @property
    def is_of_records_only(self) -> bool:
        """Whether it asks for something that a chat or another line cannot have."""
        return any((self.kind, self.status, self.value, self.model, self.user))

    def __post_init__(self) -> None:
        if isinstance(self.ids, str | int):
            object.__setattr__(self, "ids", [self.ids])
        for name, choices in (("kind", KIND_FILTERS), ("status", RecordStatus), ("value", Verdict)):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, one_of(name, given, choices))
        for name in ("model", "user"):
            if (given := getattr(self, name)) is not None and not str(given).strip():
                raise UsageError(f"{name} is empty, and should be a name or an id", name)
        if self.log is not None and not 0 < self.log <= MAX_LOG:
            raise UsageError(f"log is {self.log}, and should be a log's number, as in the id 1:48213", "log")
        if self.search is not None and not 0 < len(self.search.strip()) <= MAX_SEARCH_CHARACTERS:
            raise UsageError(f"search should be from 1 to {MAX_SEARCH_CHARACTERS} characters long", "search")


def one_of(name: str, given: str, choices: Iterable[str]) -> str:
    if (word := given.strip().lower()) not in (known := list(choices)):
        raise UsageError(f"{name} is {given!r}, and should be one of {', '.join(known)}", name)
    return word


def find_key(tx: Transaction, given: str | int) -> int:
    """The key of the record with the id LOG:OFFSET, or with a bare offset that only one has."""
    log, offset = parse_id(given)
    numbers = range(1, logs.count(tx) + 1) if log is None else [log]
    keys = tx.all(_EXISTING, keys=[line_key(number, offset) for number in numbers])
    if not keys:
        raise NotFoundError(f"no feedback record has the id {given}: `list` shows the ids")
    if len(keys) > 1:
        raise UsageError(f"several logs have a record at {given}: say which of {', '.join(map(id_of, keys[:5]))}")
    return keys[0]


def is_record(tx: Transaction, given: str | int) -> bool:
    try:
        find_key(tx, given)
    except NotFoundError:
        return False
    return True


class _Shape(NamedTuple):
    """A filter less its values: all that its statement depends on."""

    status: str | None
    categories: tuple[str, ...]
    by_log: bool
    by_ids: bool
    by_words: bool
    punctuation: int
    by_names: tuple[str, ...]
    """Those of `user` and `model` that are given."""
    few_wait: bool
    """Whether it asks for waiting records, and they are few enough to be sorted."""


class Selection:
    """A filter, fixed at one moment so that it can be read across several transactions."""

    def __init__(self, tx: Transaction, where: Filter, generation: int | None = None) -> None:
        """A search needs the `generation` of an index that is up to date."""
        self._generation = generation
        since, until = parse_window(where.since, where.until, tx.now)
        now = moment(tx, tx.now)
        # SQLite seeks by one bound on each side only, so give it the tightest.
        if where.status == RecordStatus.EXPIRED:
            until = min(until, now["cutoff"])
        elif where.status in (RecordStatus.LEARNED, RecordStatus.WAITING, RecordStatus.ELIGIBLE):
            since = max(since, now["cutoff"])
        if where.log is not None:
            first, last = (tx.one(end, log=where.log) or 0 for end in _ENDS_OF_LOG)
            since, until = max(since, first), min(until, last + 1)
        match, punctuation = words.query(where.search or "")
        names = {name: str(given).strip() for name in ("user", "model") if (given := getattr(where, name)) is not None}
        self._parameters: dict[str, Any] = {
            **now,
            "since": since,
            "until": until,
            "log": where.log,
            **names,
            "match": match,
            **{f"punctuation{number}": text for number, text in enumerate(punctuation)},
            "keys": [find_key(tx, given) for given in where.ids or ()],
        }
        categories = tuple(c for c in CATEGORIES if where.kind in (None, kind_of(c)) and where.value in (None, c))
        self._shape = _Shape(
            where.status,
            categories,
            where.log is not None,
            where.ids is not None,
            bool(match),
            len(punctuation),
            tuple(names),
            where.status == RecordStatus.WAITING and tx.first(_MANY_WAIT, **now) is None,
        )

    def newest(self, tx: Transaction, limit: int, after: int | None = None) -> list[int]:
        """One page of keys, newest first, continuing after the record `after`."""
        self._require_index(tx)
        until, last = self._parameters["until"], -1
        if after is not None and (time := tx.one(_TIME_OF, key=after)) < until:
            until, last = time, after
        return tx.all(_newest(self._shape), **self._parameters | {"until": until, "after": last, "limit": limit})

    def following(self, tx: Transaction, after: int, limit: int) -> list[int]:
        """The next keys in id order."""
        self._require_index(tx)
        return tx.all(_following(self._shape), **self._parameters, after=after, limit=limit)

    def everything(self, tx: Transaction) -> list[int]:
        return self.following(tx, -1, -1)

    def count(self, tx: Transaction, most: int) -> int:
        """It counts no further than `most`."""
        self._require_index(tx)
        return tx.one(_count(self._shape), **self._parameters, limit=most)

    @property
    def categories(self) -> tuple[str, ...]:
        return self._shape.categories

    def of(self, tx: Transaction, keys: list[int]) -> list[int]:
        """Those of these records that it has."""
        if self._shape.by_ids:
            keys = list(set(keys).intersection(self._parameters["keys"]))
        shape, given = self._shape._replace(by_ids=True), self._parameters | {"keys": keys}
        return tx.all(_following(shape), **given, after=-1, limit=-1)

    def _require_index(self, tx: Transaction) -> None:
        if self._shape.by_words and tx.state.index_resets != self._generation:
            raise StoreError("the store was rebuilt in the middle of this search: run the command again")


def _best_index(shape: _Shape) -> str | None:
    if shape.by_ids:
        index = None
    elif shape.by_names:
        index = f"fs_records_{shape.by_names[0]}"
    elif shape.few_wait:
        index = "fs_records_due"
    elif shape.by_log and not shape.status and shape.categories == CATEGORIES:
        index = "fs_records_log"
    else:
        index = "fs_records_facets"
    return index


@lru_cache(maxsize=256)
def _count(shape: _Shape) -> Query[int]:
    some = _matching(shape, _best_index(shape)).where(_time < parameter("until")).limit(parameter("limit"))
    return values(int, select(func.count()).select_from(some.subquery()))


@lru_cache(maxsize=256)
def _newest(shape: _Shape) -> Query[int]:
    until = parameter("until")
    page = _matching(shape, _best_index(shape)).where(_time <= until, or_(_time < until, _key < parameter("after")))
    return values(int, page.order_by(_time.desc(), _key.desc()).limit(parameter("limit")))


@lru_cache(maxsize=256)
def _following(shape: _Shape) -> Query[int]:
    key = search.c.rowid if shape.by_words else _key
    rest = _matching(shape, None).where(_time < parameter("until"), key > parameter("after"))
    return values(int, rest.order_by(key).limit(parameter("limit")))


def _matching(shape: _Shape, index: str | None) -> AnySelect:
    has_status = HAS_STATUS[RecordStatus(shape.status)] if shape.status else EVERY_STANDING
    if shape.status == RecordStatus.EXPIRED:  # `until` has the cutoff in it, and has to be the only upper bound
        has_status = is_one_of(records.c.standing, *CAN_EXPIRE)
    found = select(_key).where(
        _time >= parameter("since"),
        has_status,
        is_one_of(records.c.category, *shape.categories),
    )
    found = found.where(*(records.c[name] == parameter(name) for name in shape.by_names))
    if shape.by_log:
        found = found.where(_IN_LOG)
    if shape.by_ids:
        found = found.where(among(_key, "keys"))
    for number in range(shape.punctuation):
        holds = or_(*(func.instr(views.feedback.c[name], parameter(f"punctuation{number}")) for name in TEXT_FIELDS))
        found = found.where(select(views.feedback.c.key).where(views.feedback.c.key == _key, holds).exists())
    if shape.by_words:
        found = found.select_from(search.join(records, _key == search.c.rowid))
        found = found.where(search.c.fs_search.match(parameter("match")))
    return hinted(found, records, None if shape.by_words else index)
