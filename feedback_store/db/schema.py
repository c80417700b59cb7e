"""What each table holds. Migrations build the schema, and `alembic check` compares it with this."""

import json
from enum import Enum
from typing import Any

from sqlalchemy import (
    REAL,
    Column,
    Dialect,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    column,
    table,
    text,
)

from ..lines import TEXT_FIELDS
from ..rules.changes import Changes
from ..rules.kinds import Stance
from ..rules.reasons import Reason
from ..rules.statuses import Standing
from ..rules.steps import Cause, Skip, StepKind, StepState

metadata = MetaData()


class _Word(TypeDecorator[Any]):
    """Stored as its value, and read back as a member of the enumeration."""

    impl: Any = Text
    cache_ok = True

    def __init__(self, words: type[Enum]) -> None:
        super().__init__()
        self.words = words
        self._members = {member.value: member for member in words}

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return self._members.get(value, value)  # a damaged one is for `verify` to name


class _Code(_Word):
    impl = Integer
    cache_ok = True


class _Changes(TypeDecorator[Changes]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Changes | None, dialect: Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> Changes:
        return Changes(*json.loads(value))


def _key(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _table(name: str, *parts: Column[Any] | Index) -> Table:
    return Table(name, metadata, *parts, sqlite_strict=True, implicit_returning=False)


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where))


# Facts. `seq` is a fact's place in the one store-wide order.

logs = _table(
    "fs_logs",
    _key("id"),
    Column("path", Text),  # where it was first seen; null for the store's own log
    Column("parent", Integer),  # the log that holds its lines before `start`
    _required("start"),
    Column("head", Integer),  # its first line, which may be a parent's
    Column("tail", Integer),  # the last line mirrored, and so the read position
    Column("searchable", Integer),  # the last line that the search index covers
    Column("swept", Integer),  # the last line that expiry has looked at
)
lines = _table(
    "fs_lines",
    _key("id"),  # its key
    _required("seq"),
    Column("kind", Text),
    _required("time", REAL),  # never later than the moment it was mirrored
    Column("link", Integer),  # hashes.link_hash
    _required("size"),  # size and checksum describe the line as it was read, even if `raw` is empty
    _required("checksum"),
    Column("error", Text),
    Column("erased", Integer),  # seq of the erasure
    _required("raw", LargeBinary),
    Column("ahead", REAL),  # the time that it states, if that was ahead of the clock
    Column("rewritten", Integer),  # the checksum of `raw`, if an erasure has taken a part out of it
    _partial("fs_lines_link", "link", where="link IS NOT NULL"),
    _partial("fs_lines_bad", "id", where="error IS NOT NULL"),
)
tombstones = _table("fs_tombstones", _key("key"), _required("seq"), _required("time", REAL))
journal = _table(
    "fs_journal",  # policies, operators' actions, new logs, starts and stops
    _key("seq"),
    _required("time", REAL),
    _required("action", Text),
    Column("actor", Text),
    Column("reason", Text),
    Column("detail", Text),
    Index("fs_journal_time", "time"),
    Index("fs_journal_action", "action"),
)
marks = _table(
    "fs_marks",  # the items that an exclude, include or reset in the journal was about
    _key("item"),
    _key("seq"),
    _required("record"),
    Column("trainer", Text),  # whose count a reset cleared
)
steps = _table(
    "fs_draws",  # not renamed, because users' own indexes and triggers on it must outlive an upgrade
    _key("number"),  # 1, 2, 3 and so on, with no gaps
    _required("seq"),
    _required("uuid", Text),
    _required("kind", _Word(StepKind)),
    _required("trainer", Text),
    _required("policy"),  # seq in the journal
    _required("time", REAL),
    _required("objective", Text),
    _required("digest", Text),
    Column("record", Integer),
    Column("record_name", Text),
    Column("item", Integer),
    Column("chats", Text),  # an anchor step's, by name, with spaces between
    Column("draw", REAL),  # null for a recheck, which leaves nothing to chance
    Column("probability", REAL),
    Column("pool_size", Integer),  # for an anchor step, the number of logged chats
    Column("follows", Integer),  # a replay's test, an anchor step's replay, or the save that a restore goes back to
    Column("actor", Text),  # who asked for it, unless the scheduler chose it
    _required("state", _Word(StepState)),
    Column("answered", Integer),  # seq at which it left `reserved`
    Column("settled", Integer),  # seq at which it got the state that it has
    Column("ended", REAL),  # when it can no longer touch the model; null while in flight
    Column("batch_id", Text),
    Column("loss", REAL),
    Column("score", REAL),
    Column("cause", _Word(Cause)),
    Column("error", Text),
    Column("answer", Text),  # what the model said
    Index("fs_draws_item", "item"),
    Index("fs_draws_time", "time"),
    Index("fs_draws_state", "kind", "state", "time"),
    Index("fs_draws_ended", "ended"),
    _partial("fs_draws_awaited", "batch_id", where="batch_id IS NOT NULL AND state IN ('enqueued', 'unknown')"),
)
skips = _table(
    "fs_skips",
    _key("seq"),
    _required("first_time", REAL),
    _required("last_time", REAL),
    _required("ticks"),
    _required("outcome", _Word(Skip)),
    _required("detail", Text),
    Index("fs_skips_time", "first_time"),
    Index("fs_skips_outcome", "outcome", "first_time"),
)
revisions = _table(
    "fs_revisions",  # what a record claimed before a late chat or an erasure changed that, for `verify`
    _key("record"),
    _key("until"),  # seq of the change
    Column("question", Integer),
    Column("stance", _Code(Stance)),
    Column("answer", Integer),
    Column("item", Integer),
    _required("turns"),
)
checks = _table(
    "fs_checks",  # the owner's, and the built-in ones that have been run
    _key("id", Text),
    _required("prompt", Text),
    _required("expect", Text),
    Column("added", Integer),  # seq in the journal, for one of the owner's
    Column("removed", Integer),
)
answers = _table(
    "fs_answers",  # what the model said to each check
    _key("id"),
    _required("round"),
    _required("time", REAL),
    _required("check_id", Text),
    _required("passed"),
    _required("answer", Text),
    Index("fs_answers_round", "round"),
    _partial("fs_answers_kept", "time", where="answer != 'erased'"),
)
rounds = _table(
    "fs_rounds",
    _key("number"),  # of its step: a check run, or a restore that brings back an earlier round's results
    _required("seq"),
    _required("trainer", Text),
    Column("weights", Text),  # the trainer's name for its model
    _required("time", REAL),  # when it ended
    _required("seconds", REAL),
    _required("learned"),  # the corrections that the model gave then
    Column("paused", Integer),  # seq of the pause that it led to
    _required("changes", _Changes),
    _required("report", Text),  # rules.guard.Report, as JSON
    Index("fs_rounds_trainer", "trainer"),
)
spells = _table(
    "fs_spells",
    _key("id"),
    _required("trainer", Text),
    _required("steps_before"),
    _required("began", REAL),
    Column("ended", REAL),
    _required("changes", _Changes),  # when it began
)

# Derived from the facts, in the transaction that adds them.

records = _table(
    "fs_records",  # one row for each feedback line; also indexed by log and time, which Alembic cannot compare
    _key("id"),
    _required("name", Text),  # LOG:OFFSET; SQLite can index a column for a user's join, but not an expression
    _required("time", REAL),
    _required("said"),  # the time that it states, in microseconds, by which the latest word wins
    _required("category", Text),  # kinds.CATEGORIES
    Column("kind", Text),
    Column("response_id", Text),
    Column("weight", REAL),
    Column("model", Text),
    Column("user", Text),
    Column("rating_reason", Text),
    Column("origin", Integer),  # a hash that all revisions of one imported rating share
    _required("turns"),  # before the prompt
    Column("chat", Integer),  # the line that lends it a prompt or a response
    Column("awaits", Integer),  # the link of a chat that may yet arrive and lend them
    Column("exchange", Integer),
    Column("question", Integer),  # these four are superseding.Claim, which outlives an erasure
    Column("stance", _Code(Stance)),
    Column("answer", Integer),
    Column("item", Integer),
    Column("problem", _Word(Reason)),  # why no trainer can take it
    Column("detail", Text),  # of the problem
    Column("superseded_at", Integer),  # `said` and key of the first later record that supersedes it
    Column("superseded_by", Integer),
    _required("standing", _Word(Standing)),  # these five are statuses.Position
    Column("reason", _Word(Reason)),
    Column("due", REAL),
    Column("capped_at", REAL),
    Column("passed", Integer),  # also null once the record has expired
    Index("fs_records_question", "question", "superseded_at", "superseded_by", "stance", "answer"),
    Index("fs_records_facets", "standing", "category", "time"),
    _partial("fs_records_due", "due", "time", where="due IS NOT NULL"),
    _partial("fs_records_capped", "capped_at", where="capped_at IS NOT NULL"),
    _partial("fs_records_passed", "passed", where="passed IS NOT NULL"),
    _partial("fs_records_awaits", "awaits", where="awaits IS NOT NULL"),
    _partial("fs_records_model", "model", "time", where="model IS NOT NULL"),
    _partial("fs_records_user", "user", "time", where="user IS NOT NULL"),
    _partial("fs_records_origin", "origin", where="origin IS NOT NULL"),
    _partial("fs_records_chat", "chat", where="chat IS NOT NULL"),
)
texts = _table(
    "fs_texts",  # only for records whose texts SQLite cannot read from the raw lines
    _key("id"),
    *(Column(field, Text) for field in TEXT_FIELDS),
)
# Users' chats, numbered from 1 as they arrive.
chats = _table("fs_chats", _key("number"), _required("line"), Column("exchange", Integer))
# When the next line expires in each stretch of keys.
expiry = _table("fs_expiry", _key("span"), _required("due", REAL), Index("fs_expiry_due", "due"))
items = _table(
    "fs_items",  # under the policy in force; an item with no step and no mark has no row
    _key("item"),
    Column("exclusion", Integer),  # seq in the journal
    _required("replays"),  # from here on, usage.Usage
    Column("replayed_at", REAL),
    Column("tested_at", REAL),
    Column("passed", Integer),
    *(_required(name) for name in ("failed", "broken_tests", "too_long")),
)
tree = _table(
    "fs_tree", _key("level"), _key("node"), _required("newest", REAL), _required("weight", REAL), _required("size")
)
tallies = _table(
    "fs_tallies", _key("day"), _key("category", Text), _key("standing", _Word(Standing)), _required("records")
)
counters = _table("fs_counters", _key("family", Text), _key("name", Text), _required("total"))
search = table("fs_search", column("rowid"), column("fs_search"), column("rank"), *map(column, TEXT_FIELDS))  # FTS5

# What is going on now.

holds = _table("fs_holds", _key("seq"))
files = _table(
    "fs_files",
    _key("path", Text),
    _required("position"),
    _required("time", REAL),  # when it was last read or, while it has no log, first found empty
    Column("log", Integer),  # the last log of which all that came before has been looked for
    Column("size", Integer, nullable=False, server_default=text("0")),  # that log's, when it was last seen here
)
sightings = _table(
    "fs_sightings",  # one row for each trainer name: sightings.Sighting
    _key("trainer", Text),
    Column("steps", Integer),
    Column("weights", Text),
    Column("time", REAL),
    _required("down"),
    _required("steps_fell"),
    Column("doubted_at", REAL),
    Column("owed", Integer, nullable=False, server_default=text("0")),
)
changes = _table("fs_changes", _key("trainer", Text), *map(_required, Changes._fields))
points = _table(
    "fs_points",  # the restore points that are kept
    _key("number"),  # of the step that saved it
    _required("seq"),
    _required("trainer", Text),
    Column("weights", Text),
    _required("time", REAL),
    _required("name", Text),  # under which the trainer has it
    Column("round", Integer),  # the last one before it
    _required("sound"),  # whether the guard would go back to it
    _required("changes", _Changes),
)
state = _table(
    "fs_state",  # one row: transaction.State
    _key("id"),
    *(_required(name) for name in ("seq", "steps", "model_changed", "draws_since_recheck", "texts_changed")),
    *(_required(name) for name in ("index_resets", "deleted_words", "scrubs", "settling")),
    Column("unscrubbed", Integer),
    *(_required(name, REAL) for name in ("max_age_s", "pool_time")),
    *(Column(name, Integer) for name in ("policy_seq", "paused", "scheduler", "last_skip", "last_visit", "views")),
    *(Column(name, REAL) for name in ("poll_interval", "last_tick", "expected")),
    *(Column(name, Text) for name in ("policy_json", "followed", "rules", "keeping", "missing_log")),
)
