"""check, ask and rollback."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from ..db.selection import Filter
from ..errors import FeedbackStoreError, UsageError
from ..formats import counted
from ..rules.steps import StepState
from ..store import FeedbackStore
from ..times import show_time
from . import output
from .app import TRAINER, Everything, Ids, Json, Yes, app, command

if TYPE_CHECKING:
    from ..history.checking import CheckRun
    from ..history.restore_points import RestorePoint

check = typer.Typer(help="Questions that tell whether the model got better or worse.", no_args_is_help=True)
app.add_typer(check, name="check")
_RESULT = {True: "passed", False: "failed", None: "not run"}


@command("add", group=check)
def add(
    store: FeedbackStore,
    prompt: Annotated[str, typer.Argument(help="What to ask the model.")],
    expect: Annotated[str, typer.Option(help="A text that a right answer contains, in any letter case.")],
    as_json: Json = False,
) -> None:
    """Add a check of your own, and print its id. Replay pauses if its steps make the check fail."""
    name = store.add_check(prompt, expect=expect)
    if as_json:
        output.say_json({"id": name})
    else:
        output.say(name)


@command("list", group=check)
def list_checks(
    store: FeedbackStore,
    built_in: Annotated[bool, typer.Option("--built-in", help="List the built-in checks too.")] = False,
    as_json: Json = False,
) -> None:
    """List your checks, each with its latest result."""
    found = store.checks(built_in=built_in)
    if as_json:
        output.say_json_rows(found)
    elif found:
        rows = ((one.id, _RESULT[one.passed], one.prompt, one.expect) for one in found)
        output.say_table(("id", "result", "prompt", "expect"), rows)
    else:
        output.tell("you have no checks of your own: `check add` makes one, and --built-in lists the others")


@command("remove", group=check)
def remove(store: FeedbackStore, name: Annotated[str, typer.Argument(metavar="ID", help="From `check list`.")]) -> None:
    """Stop running one of your checks. Its answers stay in the view."""
    store.remove_check(name)
    output.say(f"removed check {name}")


@command("run", TRAINER, group=check)
def run(
    store: FeedbackStore, where: Filter, ids: Ids = None, everything: Everything = False, as_json: Json = False
) -> None:
    """Run the checks now, and test the chosen corrections. It trains nothing. Exits 1 if one of your checks fails."""
    chosen = replace(where, ids=ids or None)
    done = store.run_checks(chosen if everything or chosen != Filter() else None, notify=output.tell)
    try:
        (output.say_json if as_json else _say_run)(done)
    finally:  # the verdict must not be lost when the reader of a pipe leaves early
        if failing := done.owners_failing:
            raise FeedbackStoreError(f"{len(failing)} of your checks failed: {', '.join(row['id'] for row in failing)}")


def _say_run(done: "CheckRun") -> None:
    if failed := [row for row in done.answers if not row["passed"]]:
        rows = ((row["id"], row["prompt"], row["expect"], row["answer"]) for row in failed)
        output.say_table(("failed", "prompt", "expect", "answer"), rows)
        output.say()
    if missed := [row for row in done.tests if row["state"] != StepState.REMEMBERED]:
        lines = ((row["feedback_id"], row["state"], row["answer"] or row["error"]) for row in missed)
        output.say_table(("correction", "test", "answer or error"), lines)
        output.say()
    given = f"the model gave {len(done.tests) - len(missed):,} of the {len(done.tests):,} tested"
    output.say_fields({"checks": done.summary, "corrections": given if done.tests else None})


@command("ask", TRAINER)
def ask(
    store: FeedbackStore,
    prompt: Annotated[str, typer.Argument(help="What to ask the model.")],
    base: Annotated[bool, typer.Option("--base", help="With the local trainer: ask the untrained model.")] = False,
    as_json: Json = False,
) -> None:
    """Print the model's greedy answer. It trains nothing."""
    answer = store.ask(prompt, base=base, notify=output.tell)
    if as_json:
        output.say_json({"answer": answer})
    else:
        output.say(answer)


@command("rollback", TRAINER)
def rollback(
    store: FeedbackStore,
    point: Annotated[int | None, typer.Argument(help="An id from --list. Default: the latest")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the restore points.")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Pause replay, and take the model back to a restore point. It first says what would be lost."""
    if only_list and point is not None:
        raise UsageError("give a restore point or --list, not both")
    if only_list:
        (output.say_json_rows if as_json else _say_points)(store.restore_points())
        return
    done = store.rollback(point, confirm=None if yes else _confirm, notify=output.tell)
    if as_json:
        output.say_json(done)
    else:
        output.say(f"restored point {done.id}, which undid {_losses(done)}")
    output.tell("replay is paused: `exclude` any record that should not be taught again, and then `resume`")


def _say_points(found: list["RestorePoint"]) -> None:
    if not found:
        output.tell("there is no restore point yet: one is saved before each spell of replays")
        return
    rows = (
        (
            one.id,
            show_time(one.time),
            one.checks and f"{one.checks_passed} of {one.checks}",
            one.replays,
            one.others_steps,
        )
        for one in found
    )
    output.say_table(("id", "time", "checks passed", "our replays since", "others' steps since"), rows)


def _losses(point: "RestorePoint") -> str:
    unknown = ", and whatever the trainer was taught while we could not see it" if point.restarts else ""
    return f"{counted(point.replays, 'replay')} of ours and {counted(point.others_steps, 'step')} by others{unknown}"


def _confirm(point: "RestorePoint") -> None:
    question = f"Restore point {point.id}, from {show_time(point.time)}? That loses {_losses(point)}."
    output.confirm(question, "nothing was restored")
