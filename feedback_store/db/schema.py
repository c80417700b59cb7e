"""What each table holds. Migrations build the schema, and `alembic check` compares it with this."""

from typing import Any

from sqlalchemy import REAL, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

metadata = MetaData()


def _key(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True)


def _required(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _table(name: str, *parts: Column[Any] | Index) -> Table:
    return Table(name, metadata, *parts, sqlite_strict=True)


# Facts. `seq` is a fact's place in the one store-wide order.

_table(
    "fs_logs",
    _key("id"),
    Column("path", Text),  # where it was first seen; null for the log that `add` and `import` write
    Column("parent", Integer),  # the log that holds its lines before `start`
    _required("start"),
    Column("head", Integer),  # its first line, which may be a parent's
    Column("tail", Integer),  # the last line mirrored, and so the read position
    Column("searchable", Integer),  # the last line that the search index covers
)
_table(
    "fs_lines",
    _key("id"),  # log << 40 | byte offset
    _required("seq"),
    Column("kind", Text),
    _required("time", REAL),
    Column("link", Integer),  # records.link_key
    _required("size"),  # size and checksum describe the line as it was read, even if `raw` is empty
    _required("checksum"),
    Column("error", Text),
    Column("erased", Integer),  # seq of the erasure
    _required("raw", LargeBinary),
    Index("fs_lines_link", "link", sqlite_where=text("link IS NOT NULL")),
    Index("fs_lines_bad", "id", sqlite_where=text("error IS NOT NULL")),
)
_table("fs_tombstones", _key("key"), _required("seq"), _required("time", REAL))
_table(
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
_table(
    "fs_marks",  # the items that an exclude, include or reset in the journal was about
    _key("item"),
    _key("seq"),
    _required("record"),
    Column("trainer", Text),  # whose count a reset cleared
)
_table(
    "fs_draws",
    _key("number"),  # 1, 2, 3 and so on, with no gaps
    _required("seq"),
    _required("uuid", Text),
    _required("kind", Text),  # replay or test
    _required("record"),
    _required("item"),
    _required("trainer", Text),
    _required("policy"),  # seq in the journal
    _required("time", REAL),
    _required("draw", REAL),
    _required("probability", REAL),
    _required("pool_size"),
    _required("objective", Text),
    _required("digest", Text),
    Column("test", Integer),  # the test that found this replay needed, and whose draw it shares
    _required("state", Text),
    Column("answered", Integer),  # seq at which it left `reserved`
    Column("ended", REAL),  # when it can no longer touch the model; null while in flight
    Column("batch_id", Text),
    Column("loss", REAL),
    Column("score", REAL),
    Column("error", Text),
    _required("record_name", Text),
    Index("fs_draws_item", "item"),
    Index("fs_draws_time", "time"),
    Index("fs_draws_state", "kind", "state", "time"),
    Index("fs_draws_ended", "ended"),
    Index("fs_draws_awaited", "number", sqlite_where=text("batch_id IS NOT NULL AND state IN ('enqueued', 'unknown')")),
)
_table(
    "fs_skips",
    _key("seq"),
    _required("first_time", REAL),
    _required("last_time", REAL),
    _required("ticks"),
    _required("outcome", Text),
    _required("detail", Text),
    Index("fs_skips_time", "first_time"),
    Index("fs_skips_outcome", "outcome", "first_time"),
)

# Derived from the facts, in the transaction that adds them.

_table(
    "fs_records",  # one row for each feedback line; also indexed by (id >> 40, time), which Alembic cannot compare
    _key("id"),
    _required("time", REAL),
    _required("category", Text),  # vocabulary.CATEGORIES
    Column("chat", Integer),  # its group
    Column("slot", Integer),  # in a group only the latest record of a slot stands; null if unreplayable
    Column("item", Integer),  # its group and spec: what replays are counted by
    _required("standing", Text),  # its status, less what depends on the time
    Column("due", REAL),
    Column("capped_at", REAL),
    Column("kind", Text),
    Column("response_id", Text),
    Column("weight", REAL),
    Column("problem", Text),  # why it is unreplayable
    _required("name", Text),  # LOG:OFFSET; SQLite can index a column for a user's join, but not an expression
    Index("fs_records_group", "chat", "slot", "time"),
    Index("fs_records_facets", "standing", "category", "time"),
    Index("fs_records_due", "due", "time", sqlite_where=text("due IS NOT NULL")),
    Index("fs_records_capped", "capped_at", sqlite_where=text("capped_at IS NOT NULL")),
)
_table(
    "fs_texts",  # only for records whose texts SQLite cannot read from the raw line
    _key("id"),
    *(Column(field, Text) for field in ("prompt", "response", "better_response", "critique")),
)
_table(
    "fs_items",  # under the policy in force; an item with no draw and no mark has no row
    _key("item"),
    _required("replays"),
    Column("replayed_at", REAL),
    Column("due", REAL),
    Column("exclusion", Integer),  # seq in the journal
)
_table("fs_tree", _key("level"), _key("node"), _required("newest", REAL), _required("weight", REAL), _required("size"))
_table("fs_tallies", _key("day"), _key("category", Text), _key("standing", Text), _required("records"))
_table("fs_counters", _key("family", Text), _key("name", Text), _required("total"))
_table("fs_holds", _key("seq"))
_table("fs_files", _key("path", Text), _required("position"), _required("time", REAL))
_table(
    "fs_state",  # one row: transaction.State
    _key("id"),
    *(_required(name) for name in ("seq", "draws", "trainer_down")),
    *(_required(name, REAL) for name in ("max_age_s", "pool_time")),
    *(Column(name, Integer) for name in ("policy_seq", "paused", "scheduler", "last_skip", "trainer_steps")),
    *(Column(name, REAL) for name in ("poll_interval", "last_tick", "expected")),
    *(Column(name, Text) for name in ("policy_json", "followed")),
)
