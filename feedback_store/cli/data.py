"""export, import and add."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..db.selection import Filter
from ..errors import UsageError
from ..formats import counted, either
from ..lines import TEXT_FIELDS
from ..rules.kinds import KINDS
from ..store import FeedbackStore
from . import output
from .app import TIME_HELP, Json, command, say_if_behind

Text = str | None


@command("export")
def export(
    store: FeedbackStore,
    where: Filter,
    format: Annotated[
        str,
        typer.Option("--format", help="kto, sft or dpo for TRL; openai or openai-dpo; jsonl or csv for every column."),
    ],
    file: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output")] = None,
) -> None:
    """Write the selected feedback as training data or as a table."""
    done = store.export(format, output.RawOutput() if file is None or file == Path("-") else file, where)
    say_if_behind(store)
    labels = f" ({done.labels['up']:,} up, {done.labels['down']:,} down)" if done.format == "kto" else ""
    reasons = ", ".join(f"{total:,} {reason}" for reason, total in done.left_out.most_common())
    left_out = f"; left out {done.left_out.total():,}: {reasons}" if reasons else ""
    output.tell(f"exported {counted(done.written, 'record')}{labels}{left_out}")
    if done.too_long and done.format == "csv":
        output.tell(f"{done.too_long:,} have a text over 32,767 characters, which a spreadsheet cuts: `jsonl` keeps it")
    elif done.too_long:
        output.tell(f"about {done.too_long:,} are longer than TRL's default max_length of 1,024 tokens: raise that")


@command("import")
def import_file(
    store: FeedbackStore,
    file: Annotated[Path, typer.Argument(help="CSV, JSON Lines or a JSON array.", readable=False)],
    columns: Annotated[
        list[str] | None, typer.Option("--map", metavar="FIELD=COLUMN", help="Names a table's column. May be repeated.")
    ] = None,
    up: Annotated[
        list[str] | None, typer.Option(metavar="VALUES", help="Those that mean thumbs-up, as in 4,5.")
    ] = None,
    down: Annotated[list[str] | None, typer.Option(metavar="VALUES", help="Those that mean thumbs-down.")] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read 01/02/2026.", show_default=False)
    ] = None,
    encoding: Annotated[Text, typer.Option(help="If it is not Unicode: such as cp1252.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show how the file would be read.")] = False,
    as_json: Json = False,
) -> None:
    """Import feedback from Open WebUI, Gradio, a training file, an export or any table. Again, it adds nothing."""
    done = store.import_file(
        file,
        columns=dict(map(_field_and_column, columns or ())),
        up=_values(up),
        down=_values(down),
        day_first=day_first,
        encoding=encoding,
        dry_run=dry_run,
    )
    if as_json:
        output.say_json(done)
        return
    output.say(
        f"{file}: {counted(done.ratings, 'rating')}, " + ("nothing stored" if dry_run else f"{done.added:,} new")
    )
    turns = f", of which Trainfer cannot take the {done.with_earlier_turns:,} with earlier turns" * bool(
        done.with_earlier_turns
    )
    output.say_fields(
        {
            "read as": done.format,
            "columns": ", ".join(f"{name}={column}" for name, column in done.columns.items()),
            "to train on": f"{done.usable:,}{turns}",
            "not to train on": "\n".join(f"{total:,}: {reason}" for reason, total in done.unusable.items()),
            "rows skipped": "\n".join(f"{total:,}: {reason}" for reason, total in done.skipped.items()),
            "first records": "\n".join(map(_example, done.examples)),
        }
    )


def _field_and_column(given: str) -> tuple[str, str]:
    name, equals, column = given.partition("=")
    if not equals:
        raise UsageError(f"--map is {given!r}, and should look like prompt=Question")
    return name, column


def _values(given: list[str] | None) -> list[str]:
    return [value for listed in given or () for value in listed.split(",") if value.strip()]


def _example(line: dict[str, Any]) -> str:
    said = (f"{name} {output.snip(str(line[name]))!r}" for name in (*TEXT_FIELDS, "value") if name in line)
    return f"{line.get('feedback_kind')}: {', '.join(said)}"


@command("add")
def add(
    store: FeedbackStore,
    kind: Annotated[str, typer.Option(help=f"{either(KINDS)}.")],
    prompt: Annotated[str, typer.Option(help="What the model was asked.")],
    response: Annotated[Text, typer.Option(help="What it answered.")] = None,
    value: Annotated[Text, typer.Option(help="For binary: up or down.")] = None,
    better_response: Annotated[Text, typer.Option(help="What it should have answered.")] = None,
    critique: Annotated[Text, typer.Option(help="What was wrong.")] = None,
    weight: Annotated[float | None, typer.Option(help="For rewrite and preferred. Default: 3")] = None,
    response_id: Annotated[Text, typer.Option(help="Your own id for the response.")] = None,
    time: Annotated[Text, typer.Option(help=f"When it was given. {TIME_HELP} Default: now")] = None,
    model: Annotated[Text, typer.Option(help="The model that answered.")] = None,
    user: Annotated[Text, typer.Option(help="Who gave the feedback.")] = None,
    as_json: Json = False,
) -> None:
    """Add one piece of feedback, and print its id."""
    record = store.add_feedback(
        kind,
        prompt=prompt,
        response=response,
        value=value,
        better_response=better_response,
        critique=critique,
        weight=weight,
        response_id=response_id,
        time=time,
        model=model,
        user=user,
    )
    if as_json:
        output.say_json({"id": record})
    else:
        output.say(record)
