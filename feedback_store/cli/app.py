"""Registers commands: adds the options that they share, and turns errors into one line and an exit status."""

import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..db.selection import Filter
from ..errors import FeedbackStoreError, UsageError, describe
from ..formats import counted, either
from ..rules.fields import Verdict
from ..rules.kinds import KIND_FILTERS
from ..rules.statuses import RecordStatus
from ..rules.strategies import DEFAULT_STRATEGY, STRATEGIES
from ..store import FeedbackStore
from . import output
from .help import PlainCommand

app = typer.Typer(
    help="Mirror a trajectory log into SQLite, and replay its feedback while the trainer is idle.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they would print local variables, and so users' text
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str | None, typer.Option(help="Why. Kept in the audit.")]
Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="Records, such as 1:48213.")]
Everything = Annotated[bool, typer.Option("--all", help="Every record.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
TIME_HELP = "A date, a time, today, or an age such as 90m."

Options = dict[str, tuple[type, str, str]]  # by name: type, flag, help

STORE: Options = {
    "db": (Path, "--db", "The store. Default: feedback.db"),
    "config": (Path, "--config", "A settings file. Default: feedback-store.toml"),
}
TRAINER: Options = {
    "trainer": (str, "--trainer", "file (the default), trainfer, local or package.module:Class."),
    "trainer_url": (str, "--trainer-url", "Trainfer's address, such as http://127.0.0.1:8000."),
    "trainer_path": (Path, "--trainer-path", "The file trainer's output, or the local trainer's adapter folder."),
    "trainer_name": (str, "--trainer-name", "The name that replays are counted under. Default: the trainer's kind"),
    "trainer_timeout_s": (float, "--trainer-timeout", "Seconds to wait for Trainfer to take a replay. Default: 60"),
    "model": (str, "--model", "For the local trainer: a hub name or a folder."),
}
POLICY: Options = TRAINER | {
    "replay_strategy": (str, "--strategy", f"{either(STRATEGIES)}. Default: {DEFAULT_STRATEGY}"),
    "replay_max_per_record": (int, "--max-replays", "Replays for each record. Default: 60 if tested, else 3"),
    "replay_min_records": (int, "--min-records", "Records needed before any is replayed. Default: 3"),
    "replay_half_life_h": (float, "--half-life", "Hours in which a weight halves; inf is uniform. Default: 24"),
    "replay_max_age_h": (float, "--max-age", "Hours after which a record expires. Default: inf"),
    "replay_gap_h": (float, "--gap", "For spaced: hours to wait after the first replay. Default: 24"),
    "replay_retest_h": (float, "--retest", "For forgotten: least hours between a record's steps. Default: 0"),
    "replay_anchors": (int, "--anchors", "Chats in the anchor step after each replay; 0 is off. Default: 2"),
    "replay_max_drop": (
        float,
        "--max-drop",
        "Pause once our steps lose this share of the checks; 1 is off. Default: 0.2",
    ),
    "seed": (int, "--seed", "Makes the draws repeatable."),
}
SCHEDULE: Options = {
    "idle_replay": (bool, "--replay/--no-replay", "Replay while the trainer is idle. Without it, only mirror."),
    "idle_replay_threshold_s": (float, "--idle-threshold", "Seconds of quiet that count as idle. Default: 30"),
    "replay_poll_interval_s": (float, "--poll-interval", "Seconds between ticks. Default: 2"),
    "keep_chats_days": (float, "--keep-chats", "Days after which a chat's text is erased. Default: inf"),
    "keep_feedback_days": (float, "--keep-feedback", "Days after which a record's text is erased. Default: inf"),
}
FILTER: Options = {
    "kind": (str, "--kind", f"{either(KIND_FILTERS)}."),
    "status": (str, "--status", f"{either(reversed(RecordStatus))}."),
    "value": (str, "--value", f"{either(Verdict)}."),
    "since": (str, "--since", f"From this time on. {TIME_HELP}"),
    "until": (str, "--until", "Before this time."),
    "log": (int, "--log", "From the log with this number."),
    "search": (str, "--search", "With all of these words in the prompt, response, correction or critique."),
    "model": (str, "--model", "On answers of this model."),
    "user": (str, "--user", "Given by this user."),
}


def _say_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(version("feedback-store"))
        raise typer.Exit


@app.callback()
def _before_the_command(
    version: Annotated[bool, typer.Option("--version", callback=_say_version, help="Print the version.")] = False,
) -> None:
    pass


def command(
    name: str, settings: Options | None = None, group: typer.Typer = app, **typer_options: Any
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """A command's `store` parameter becomes the options for settings, and its `where` those for a filter."""
    setting_options = STORE | (settings or {})

    def register(function: Callable[..., None]) -> Callable[..., None]:
        own = dict(inspect.signature(function).parameters)
        del own["store"]
        filter_options = {
            name: option for name, option in FILTER.items() if "where" in own and name not in setting_options
        }
        own.pop("where", None)

        def invoke(**given: Any) -> None:
            try:
                chosen = {name: given.pop(name) for name in setting_options}
                if filter_options:
                    given["where"] = Filter(**{name: given.pop(name) for name in filter_options})
                with output.progress_bar() as progress, FeedbackStore(progress=progress, **chosen) as store:
                    function(store=store, **given)
                sys.stdout.flush()
            except BrokenPipeError:  # as under `| head`
                _discard_output()
            except (FeedbackStoreError, OSError) as error:
                output.tell(f"error: {_with_flags(describe(error), setting_options)}")
                if isinstance(error, OSError):
                    _discard_output()
                raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None

        parameters = [*own.values(), *_parameters(filter_options, "Filter"), *_parameters(setting_options, "Settings")]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        group.command(name, cls=PlainCommand, help=function.__doc__, short_help=function.__doc__, **typer_options)(
            invoke
        )
        return function

    return register


def say_if_behind(store: FeedbackStore) -> None:
    """For commands that only read, and so do not mirror first."""
    if behind := store.unmirrored():
        output.tell(f"this leaves out the last {counted(behind[1], 'byte')} of {behind[0]}: `ingest` it to see them")


def _parameters(options: Options, panel: str) -> list[inspect.Parameter]:
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=typer.Option(None, flag, help=explanation, show_default=False, rich_help_panel=panel),
            annotation=kind,
        )
        for name, (kind, flag, explanation) in options.items()
    ]


def _with_flags(message: str, options: Options) -> str:
    for name, (_, flag, _) in options.items():
        message = message.replace(f"setting {name} should", f"setting {name} ({flag}) should")
    return message


def _discard_output() -> None:
    """Or Python would fail once more when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
