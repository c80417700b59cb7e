"""Pages of feedback, and one record in full."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from sqlalchemy import TableClause, select

from ..db import views
from ..db.engine import Database
from ..db.keys import log_of, offset_of
from ..db.query import Query, Row, among, dicts, each, parameter, select_fields
from ..db.rows import FeedbackRow, ReplayRow, TestRow
from ..db.schema import records, steps
from ..db.selection import Filter, Selection, find_key
from ..db.transaction import Transaction
from ..errors import UsageError
from ..ingest import specs, stored_lines
from ..lines import text_of
from ..pool import counts, tree
from ..rules.fields import Turn
from ..rules.kinds import Spec
from ..rules.statuses import RecordStatus

MAX_PAGE = 1_000_000
MAX_COUNTED = 10_000


def _of_record(row_type: type[Row], view: TableClause) -> Query[Row]:
    item = select(records.c.item).where(records.c.id == parameter("key")).scalar_subquery()
    own = view.c.seq.in_(select(steps.c.number).where(steps.c.item == item))
    return dicts(row_type, select_fields(row_type, view).where(own).order_by(view.c.seq))


_keys = each("keys")
_FEEDBACK = dicts(
    FeedbackRow,
    select_fields(FeedbackRow, views.feedback).select_from(
        _keys.join(views.feedback, views.feedback.c.key == _keys.c.value)
    ),
)
_first = select(steps.c.number).where(steps.c.uuid == parameter("first")).order_by(steps.c.number.desc()).limit(1)
_JUST_MADE = dicts(
    ReplayRow,
    select_fields(ReplayRow, views.replays)
    .where(among(views.replays.c.id, "ids"), views.replays.c.seq >= _first.scalar_subquery())
    .order_by(views.replays.c.seq),
)
_REPLAYS, _TESTS = _of_record(ReplayRow, views.replays), _of_record(TestRow, views.tests)


class ChatRow(TypedDict):
    log: int
    byte_offset: int
    time: float
    prompt: str | None
    response: str | None


@dataclass(frozen=True)
class Explanation:
    feedback: FeedbackRow
    """Its row of the `feedback` view, with its status and the reason."""
    chat: ChatRow | None
    """The `inference` line that it is about, if the store has it."""
    history: list[Turn]
    """The system prompt and the turns before the prompt, where those are known."""
    spec: Spec | None
    """What it trains as under the policy in force."""
    chance: float
    """Of being drawn next."""
    replays: list[ReplayRow]
    """With any trainer, and including those of records that it repeats."""
    tests: list[TestRow]


class Amount(NamedTuple):
    number: int
    exact: bool
    """If not, there are at least that many."""


def count(db: Database, where: Filter, selection: Selection) -> Amount:
    with db.read() as tx:
        if where == Filter(kind=where.kind, value=where.value, status=where.status):  # which the tallies know
            totals = counts.by_status(tx, selection.categories)
            return Amount(totals[where.status] if where.status else sum(totals.values()), exact=True)
        found = selection.count(tx, MAX_COUNTED + 1)
    return Amount(min(found, MAX_COUNTED), found <= MAX_COUNTED)


def page(db: Database, selection: Selection, limit: int, after: str | None) -> list[FeedbackRow]:
    if not 1 <= limit <= MAX_PAGE:
        raise UsageError(f"limit is {limit}, and should be from 1 to {MAX_PAGE:,}; `export` has no limit")
    with db.read() as tx:
        return feedback_rows(tx, selection.newest(tx, limit, None if after is None else find_key(tx, after)))


def feedback_rows(tx: Transaction, keys: Iterable[int]) -> list[FeedbackRow]:
    return tx.all(_FEEDBACK, keys=keys)


def replay_rows(db: Database, ids: list[str]) -> list[ReplayRow]:
    """For replays just made, which are among the last steps."""
    if not ids:
        return []
    with db.read() as tx:
        return tx.all(_JUST_MADE, ids=ids, first=ids[0])


def explain(db: Database, record: str | int) -> Explanation:
    with db.read() as tx:
        key = find_key(tx, record)
        [row] = feedback_rows(tx, [key])
        return Explanation(
            feedback=row,
            chat=_chat(tx, key, row),
            history=stored_lines.earlier_turns(tx, [key]).get(key, []),
            spec=specs.read(tx, key).spec if row["objective"] else None,
            chance=tree.chance(tx, row["time"]) if row["status"] == RecordStatus.ELIGIBLE else 0.0,
            replays=tx.all(_REPLAYS, key=key),
            tests=tx.all(_TESTS, key=key),
        )


def _chat(tx: Transaction, key: int, row: FeedbackRow) -> ChatRow | None:
    line, _ = stored_lines.chat_for(tx, key, row["time"], row["response_id"])
    if line is None or line.erased:
        return None
    fields = line.fields()
    return ChatRow(
        log=log_of(line.key),
        byte_offset=offset_of(line.key),
        time=line.parsed.time,
        prompt=text_of(fields.get("prompt")),
        response=text_of(fields.get("response")),
    )
