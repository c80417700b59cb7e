"""verify, and the db commands."""

from pathlib import Path
from typing import Annotated

import typer

from ..formats import counted
from ..store import FeedbackStore
from ..times import show_time
from . import output
from .app import Json, app, command

db = typer.Typer(help="The store itself.", no_args_is_help=True)
app.add_typer(db, name="db")


@command("verify")
def verify(
    store: FeedbackStore,
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="LOG", help="Logs to compare with the mirror.", readable=False)
    ] = None,
    as_json: Json = False,
) -> None:
    """Work every past draw out again, and check the whole store. Exits 1 at the first difference."""
    done = store.verify(*logs or ())
    if as_json:
        output.say_json(done)
        return
    output.say(f"ok: {counted(done.lines, 'line')}, {counted(done.records, 'record')}, {counted(done.draws, 'step')}")
    if done.earlier_draws and done.rules_changed:
        output.say(
            f"The rules changed at {show_time(done.rules_changed)}. "
            f"Of the {counted(done.earlier_draws, 'step')} before that, the order, seeds, policies, pauses and holds "
            "were checked, but the picks were not worked out again."
        )
    for log, rest in done.unmirrored_bytes.items():
        output.say(
            f"{log} agrees with the mirror" + (f", which lacks its last {counted(rest, 'byte')}" if rest else "")
        )


@command("upgrade", group=db)
def upgrade(store: FeedbackStore, as_json: Json = False) -> None:
    """Create the store, or back it up and bring it to the newest format."""
    store.upgrade()
    current(store, as_json)


@command("rebuild", group=db)
def rebuild(store: FeedbackStore) -> None:
    """Derive every record, count and weight again from the mirrored lines and the other facts."""
    store.rebuild()
    output.say(f"rebuilt {counted(store.status().records, 'record')}")


@command("current", group=db)
def current(store: FeedbackStore, as_json: Json = False) -> None:
    """Print the store's format, without upgrading it."""
    revision, newest = store.revision()
    if as_json:
        output.say_json({"revision": revision, "newest": newest})
    else:
        output.say(f"{revision} (up to date)" if revision == newest else f"{revision} (`db upgrade` makes it {newest})")


@command("backup", group=db)
def backup(store: FeedbackStore, path: Annotated[Path, typer.Argument(help="A file that does not exist yet.")]) -> None:
    """Copy the store, also while it is in use."""
    store.backup(path)
    output.say(f"backed up to {path}")
