"""exclude, include, reset, erase, pause, resume and hold."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..db.selection import Filter
from ..errors import UsageError
from ..formats import counted
from ..store import FeedbackStore
from . import output
from .app import Everything, Ids, Json, Reason, Yes, command
from .held_command import end_like, run_child

if TYPE_CHECKING:
    from ..curation.erase import Erased

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


def _chosen(where: Filter, ids: list[str] | None, everything: bool) -> Filter:
    chosen = replace(where, ids=ids or None)
    if chosen == Filter() and not everything:
        raise UsageError("say which records: give ids, a filter such as --status capped, or --all")
    return chosen


def _marking(action: str, done: str, explanation: str) -> None:
    def mark(
        store: FeedbackStore,
        where: Filter,
        ids: Ids = None,
        everything: Everything = False,
        reason: Reason = None,
        dry_run: DryRun = False,
        as_json: Json = False,
    ) -> None:
        changed = getattr(store, action)(_chosen(where, ids, everything), reason=reason, dry_run=dry_run)
        if as_json:
            output.say_json(changed)
            return
        rest = changed.matched - len(changed.ids)
        unchanged = f"; {rest:,} more matched, with nothing to {action}" if rest else ""
        output.say(f"{f'would {action}' if dry_run else done} {counted(len(changed.ids), 'record')}{unchanged}")
        if dry_run and changed.ids:
            output.say(" ".join(changed.ids))

    mark.__doc__ = explanation
    command(action)(mark)


_marking("exclude", "excluded", "Take records out of replay and out of training exports.")
_marking("include", "included", "Undo exclude.")
_marking("reset", "reset", "Give records their replays back, for the current trainer.")


@command("erase")
def erase(
    store: FeedbackStore,
    where: Filter,
    ids: Ids = None,
    everything: Everything = False,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove the text of records and chats for good, and of all else with the same prompt and response."""
    chosen = _chosen(where, ids, everything)
    erased = store.erase(chosen, reason=reason, dry_run=dry_run, confirm=None if yes else _confirm)
    if as_json:
        output.say_json(erased)
    elif dry_run:
        output.say(f"would erase {_summary(erased)}" + (f": {' '.join(erased.ids)}" if erased.ids else ""))
    else:
        output.say(f"erased {_summary(erased)}")
    if erased.anything:
        output.tell("erase cannot reach: " + "; ".join(erased.out_of_reach))
        for backup in erased.backups:
            output.tell(f"{backup}, made before an upgrade, may still hold this text: delete it")


def _summary(erased: "Erased") -> str:
    parts = f", parts of {counted(erased.edited_lines, 'more record')}" if erased.edited_lines else ""
    notes = f", {counted(erased.notes, 'note')} in the audit or the checks" if erased.notes else ""
    return f"{counted(len(erased.ids), 'record')} and {counted(erased.other_lines, 'other line')}{parts}{notes}"


def _confirm(erased: "Erased") -> None:
    output.confirm(f"Erase {_summary(erased)} for good?", "nothing was erased")


@command("pause")
def pause(store: FeedbackStore, reason: Reason = None) -> None:
    """Keep replay off until resume, across restarts. Returns once the replay in flight has ended."""
    store.pause(reason, notify=output.tell)
    output.say("paused")


@command("resume")
def resume(store: FeedbackStore) -> None:
    """End a pause."""
    output.say("resumed" if store.resume() else "replay was not paused")


@command("hold", context_settings={"allow_interspersed_args": False})
def hold(
    store: FeedbackStore,
    child: Annotated[list[str], typer.Argument(metavar="COMMAND", help="The command and its arguments, after --.")],
    reason: Reason = None,
) -> None:
    """Run a command with replay kept off the model. It starts once the replay in flight has ended."""
    with store.hold(reason, notify=output.tell):
        status = run_child(child)
    store.close()
    end_like(status)
