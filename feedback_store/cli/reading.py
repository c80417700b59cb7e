"""status, list, show, sql and audit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..db import views
from ..db.rows import FeedbackRow
from ..db.selection import Filter
from ..errors import FeedbackStoreError, UsageError
from ..formats import counted, csv_lines, either, json_line, listed
from ..rules.policy import PolicySettings
from ..rules.steps import StepKind
from ..store import FeedbackStore
from ..times import show_duration, show_time
from . import output
from .app import TIME_HELP, Json, command, say_if_behind

if TYPE_CHECKING:
    from ..audit.timeline import Entry
    from ..history.listing import Explanation
    from ..history.status import Status

_DAYS_IN_TABLE = 7


@command("status")
def status(store: FeedbackStore, as_json: Json = False) -> None:
    """Counts, the policy, the scheduler, and why nothing is replaying if nothing is."""
    (output.say_json if as_json else _say_status)(store.status())


def _say_status(now: "Status") -> None:
    output.say(now.summary)
    if now.capped_before_restart and now.last_restart:
        output.say(
            f"The trainer restarted at {show_time(now.last_restart)}, after the last replay of "
            f"{counted(now.capped_before_restart, 'capped record')}, so the model may have lost them. "
            "`reset --status capped` replays them again."
        )
    if now.last_gap:
        output.say(
            f"The mirror has {counted(now.gaps, 'gap')}; `audit --outcome gap` lists all. The last: {now.last_gap}."
        )
    output.say()
    days = (f"{day['day']}  {day['records']:,} ({listed(day['kinds'])})" for day in now.by_day[-_DAYS_IN_TABLE:])
    output.say_fields(
        {
            "corrections": now.corrections,
            "checks": now.checks,
            "records": f"{now.records:,}",
            "by status": listed(now.by_status),
            "by kind": listed(now.by_kind),
            "by day (UTC)": "\n".join(days),
            "thumbs-up": None if now.thumbs_up_share is None else f"{now.thumbs_up_share:.0%} of verdicts",
            "replays": listed(now.replays) or "none",
            "anchor steps": listed(now.anchors),
            "tests": listed(now.tests),
            "policy": "\n".join(
                f"{name} = {value}" for name in PolicySettings.model_fields if (value := now.policy[name]) is not None
            ),
            "last tick": now.last_tick and show_time(now.last_tick),
            "log": now.log and f"{now.log}, {counted(now.waiting_bytes, 'byte')} waiting",
            "mirror": f"{counted(now.lines, 'line')} from {counted(now.logs, 'log')}, {now.bad_lines:,} bad",
            "store": f"{now.store_bytes / 1e6:,.1f} MB, WAL {now.wal_bytes / 1e6:,.1f} MB",
            "backups": "\n".join(f"{path} (no erasure reaches it)" for path in now.backups),
        }
    )


@command("list")
def list_records(
    store: FeedbackStore,
    where: Filter,
    limit: Annotated[int, typer.Option(help="Records on a page.")] = 50,
    after: Annotated[str | None, typer.Option(help="The last id of the page before.")] = None,
    as_json: Json = False,
) -> None:
    """List feedback, newest first."""
    rows = store.list(where, limit=limit, after=after)
    say_if_behind(store)
    if as_json:
        output.say_json_rows(rows)
    elif rows:
        output.say_table(("id", "time", "kind", "status", "replays", "prompt", "feedback"), map(_summary, rows))
    else:
        output.tell("no feedback matches")
    if len(rows) == limit and not as_json:
        output.tell(f"for the next page, add --after {rows[-1]['id']}")


def _summary(row: FeedbackRow) -> tuple[Any, ...]:
    said = ": ".join(filter(None, (row["value"], row["better_response"] or row["critique"] or row["rating_reason"])))
    return (
        row["id"],
        show_time(row["time"]),
        row["kind"],
        row["status"],
        row["replays"],
        *map(output.snip, (row["prompt"], said)),
    )


@command("show")
def show(
    store: FeedbackStore,
    record: Annotated[str, typer.Argument(metavar="ID", help="LOG:OFFSET, or an offset alone.")],
    as_json: Json = False,
) -> None:
    """One record: its chat, its spec, its status and the reason, its chance of being next, and every replay."""
    say_if_behind(store)
    (output.say_json if as_json else _say_record)(store.show(record))


def _say_record(record: "Explanation") -> None:
    row, chat = record.feedback, record.chat
    output.say_fields(
        {
            "id": row["id"],
            "time": f"{show_time(row['time'])} ({show_duration(row['age_hours'] * 3600)} ago)",
            "kind": row["kind"],
            "status": row["status"],
            "reason": row["reason"],
            "chance": f"{record.chance:.3%} of being drawn next",
            "chat": chat
            and f"{row['response_id']}, line {chat['log']}:{chat['byte_offset']}, {show_time(chat['time'])}",
            "model": row["model"],
            "user": row["user"],
            "earlier": "\n".join(f"{turn['role']}: {turn['content']}" for turn in record.history),
            **{name: row.get(name) for name in ("prompt", "response", "value", "better_response", "critique")},
            "rated for": row["rating_reason"],
            "trains as": record.spec and json_line(record.spec),
            "replays": row["replays"],
        }
    )
    _say_steps("replay", record.replays, "loss", "error")
    _say_steps("test", record.tests, "score", "error", "answer")


def _say_steps(name: str, steps: Sequence[Mapping[str, Any]], figure: str, *texts: str) -> None:
    if steps:
        columns = ("trainer", "state", figure, "draw", "probability", "pool_size", *texts)
        output.say()
        output.say_table(
            (name, "time", *columns),
            ((step["seq"], show_time(step["time"]), *(_short(step[c]) for c in columns)) for step in steps),
        )


def _short(value: Any) -> Any:
    return f"{value:.4g}" if isinstance(value, float) else value


@command("sql")
def sql(
    store: FeedbackStore,
    query: Annotated[str, typer.Argument(help=f"One SELECT on the views {', '.join(views.NAMES)}.")],
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Run a read-only query. Ctrl-C stops it."""
    if as_json and as_csv:
        raise UsageError("give --json or --csv, not both")
    say_if_behind(store)
    with store.stream_sql(query) as result:
        if as_json:
            output.say_json_rows(dict(zip(result.columns, row, strict=True)) for row in result.rows)
        elif as_csv:
            out = output.RawOutput()
            for row in chain([result.columns], result.rows):
                out.write(csv_lines([row]))
        else:
            output.say_table(result.columns, result.rows)


@command("audit")
def audit(
    store: FeedbackStore,
    since: Annotated[str | None, typer.Option(help=f"From this time on. {TIME_HELP}")] = None,
    until: Annotated[str | None, typer.Option(help="Before this time.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Only this: replayed, failed, busy, pause and so on.")] = None,
    step: Annotated[str | None, typer.Option(help=f"Only steps of this kind: {either(StepKind)}.")] = None,
    limit: Annotated[int | None, typer.Option(help="Only the newest this many.")] = None,
    expect_none: Annotated[
        bool, typer.Option("--expect-none", help="Exit 1 if a step of ours may have touched the model in the window.")
    ] = False,
    as_json: Json = False,
) -> None:
    """One timeline of replays, skips, policies, operators' actions, logs, starts and stops."""
    touching = store.replays_touching(since, until) if expect_none else []
    entries = store.audit(since, until, outcome=outcome, step=step, limit=limit)
    try:
        if as_json:
            output.say_json_rows(entries)
        else:
            output.say_table(("time", "outcome", "id", "detail"), map(_audit_row, entries))
    finally:  # the verdict must not be lost when the reader of a pipe leaves early
        if touching:
            first = touching[0]
            raise FeedbackStoreError(
                f"{_training_steps(touching)} may have touched the model in this window; "
                f"the first was sent at {show_time(first.time)}"
            )
    if expect_none:
        output.tell("no replay touched the model in this window")


def _training_steps(entries: list["Entry"]) -> str:
    kinds = Counter(kind.noun for entry in entries for kind in StepKind if kind.outcome == entry.outcome)
    return " and ".join(counted(total, noun) for noun, total in kinds.items())


def _audit_row(entry: "Entry") -> tuple[Any, ...]:
    span = f" ({entry.ticks:,} ticks, until {show_time(entry.end)})" if entry.ticks > 1 and entry.end else ""
    return show_time(entry.time), entry.outcome, entry.feedback_id, entry.detail + span
