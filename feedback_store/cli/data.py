"""export, import and add."""

from pathlib import Path
from typing import Annotated

import typer

from ..db.selection import Filter
from ..formats import counted, either
from ..rules.kinds import KINDS
from ..store import FeedbackStore
from . import output
from .app import TIME_HELP, Json, command, say_if_behind

Text = str | None


@command("export")
def export(
    store: FeedbackStore,
    where: Filter,
    format: Annotated[str, typer.Option("--format", help="kto, sft or dpo for TRL; jsonl or csv for every column.")],
    file: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output")] = None,
) -> None:
    """Write the selected feedback as training data or as a table."""
    done = store.export(format, output.RawOutput() if file is None or file == Path("-") else file, where)
    say_if_behind(store)
    labels = f" ({done.labels['up']:,} up, {done.labels['down']:,} down)" if done.format == "kto" else ""
    reasons = ", ".join(f"{total:,} {reason}" for reason, total in done.left_out.most_common())
    left_out = f"; left out {done.left_out.total():,}: {reasons}" if reasons else ""
    output.tell(f"exported {counted(done.written, 'record')}{labels}{left_out}")


@command("import")
def import_file(
    store: FeedbackStore,
    file: Annotated[Path, typer.Argument(help="An Open WebUI feedback export (JSON).", readable=False)],
    as_json: Json = False,
) -> None:
    """Import the ratings of an Open WebUI export. Importing it again adds nothing."""
    done = store.import_open_webui(file)
    if as_json:
        output.say_json(done)
        return
    output.say(f"{file}: {counted(done.ratings, 'rating')}, {done.added:,} new")
    if done.without_conversation:
        output.tell(f"{done.without_conversation:,} came without their conversation, and cannot be replayed")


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
    )
    if as_json:
        output.say_json({"id": record})
    else:
        output.say(record)
