"""run, ingest and replay."""

import os
import shlex
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import TrainerError, UsageError
from ..formats import counted, listed
from ..replay.decisions import Decision
from ..rules.steps import BROKEN, Skip, StepKind
from ..store import FeedbackStore
from ..times import show_time
from . import output
from .app import POLICY, SCHEDULE, Json, command

if TYPE_CHECKING:
    from ..ingest.mirror import Mirrored
    from ..replay.forecast import Forecast

_STEPS = [kind.outcome for kind in StepKind]
_BETWEEN_STEPS = (Skip.BUSY, Skip.IN_FLIGHT)
_STOPPING = (signal.SIGINT, signal.SIGTERM)


class _Narrator:
    """One line for each step and each change of state. The wait that follows every step is no change."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._last = Decision("", "")

    def __call__(self, decision: Decision) -> None:
        if decision.ended_late and not self._as_json:
            self._say("ended", decision.ended_late)
        last, has_news = self._last, self._as_json and decision.ended_late
        if decision.outcome in _BETWEEN_STEPS and last.outcome in (*_STEPS, *_BETWEEN_STEPS) and not has_news:
            return
        self._last = decision
        if has_news or decision.outcome in _STEPS or (decision.outcome, decision.detail) != (last.outcome, last.detail):
            if self._as_json:
                output.say_json({"time": time.time()} | asdict(decision))
                sys.stdout.flush()
            else:
                self._say(decision.outcome, decision.detail)

    def _say(self, outcome: str, detail: str) -> None:
        print(output.one_line(f"{show_time(time.time())}  {outcome}  {detail}"), flush=True)


@command("run", SCHEDULE | POLICY)
def run(
    store: FeedbackStore,
    log: Annotated[Path, typer.Argument(help="The trajectory log to follow.", readable=False)],
    until_done: Annotated[bool, typer.Option("--until-done", help="Exit once nothing is left to do now.")] = False,
    as_json: Json = False,
) -> None:
    """Follow a log and, with --replay, replay its feedback while the trainer is idle."""
    stop = threading.Event()

    def ask_to_stop(*_: object) -> None:
        stop.set()
        for number in _STOPPING:  # a second signal ends the process, even if a trainer hangs
            signal.signal(number, signal.SIG_DFL)

    for number in _STOPPING:
        signal.signal(number, ask_to_stop)
    store.run(log, until_done=until_done, on_decision=_Narrator(as_json), stop=stop)
    if until_done and not as_json:
        _sum_up(store)


def _sum_up(store: FeedbackStore) -> None:
    now, db = store.status(), shlex.quote(os.path.relpath(store.settings.db))
    replays = sum(now.replays.values())
    lines = [
        "",
        f"The store has {counted(now.records, 'feedback record')}"
        + (f": {listed(now.by_status)}." if now.records else "."),
        f"It has made {counted(replays, 'replay')}" + (f": {listed(now.replays)}." if replays else "."),
    ]
    if replays and now.policy["trainer"] == "file":
        lines.append("They went to a file, so no model was trained. For that, give --trainer-url or --trainer local.")
    lines += [
        f"Of the {name}, {how}." for name, how in (("corrections", now.corrections), ("checks", now.checks)) if how
    ]
    lines += ["", "Try these next:"]
    for example in ("status", "list", *(f"show {row['id']}" for row in store.list(limit=1))):
        lines.append(f"  {shlex.quote(_program())} {example} --db {db}")
    for line in lines:
        output.tell(line)


def _program() -> str:
    """As the user typed it, since it may not be on their PATH."""
    return (
        sys.argv[0]
        if sys.argv[0].endswith("feedback-store") and not shutil.which("feedback-store")
        else "feedback-store"
    )


@command("ingest")
def ingest(
    store: FeedbackStore,
    logs: Annotated[
        list[Path],
        typer.Argument(metavar="LOG", help="Trajectory logs, plain or gzipped, oldest first.", readable=False),
    ],
    as_json: Json = False,
) -> None:
    """Mirror what is new in these logs, and exit."""
    if as_json:
        output.say_json_rows([store.ingest(log) for log in logs])
        return
    for log in logs:
        _report(log, store.ingest(log))


def _report(log: Path, mirrored: "Mirrored") -> None:
    number = f" (log {mirrored.log})" if mirrored.log else ""
    output.say(
        f"{log}{number}: {counted(mirrored.lines, 'new line')}, {counted(mirrored.feedback, 'feedback record')}, "
        f"{counted(mirrored.bad_lines, 'bad line')}"
    )
    for offset, reason in mirrored.first_bad_lines:
        output.tell(f"{log}: the line at byte {offset} is {reason}")
    if mirrored.bad_lines > len(mirrored.first_bad_lines):
        output.tell("to see them all: feedback-store sql 'SELECT * FROM events WHERE error IS NOT NULL'")
    if mirrored.erased_lines:
        output.tell(f"{log}: {counted(mirrored.erased_lines, 'line')} repeated erased text, and came in without it")
    if mirrored.waiting_bytes:
        output.tell(f"{log}: its last {counted(mirrored.waiting_bytes, 'byte')} wait for the end of their line")


@command("replay", POLICY)
def replay(
    store: FeedbackStore,
    count: Annotated[int | None, typer.Option(help="How many replays. Default: 1", show_default=False)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Until nothing is left to replay.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what this policy would do.")] = False,
    as_json: Json = False,
) -> None:
    """Replay now, under the stored policy and whatever you change of it. Holds, caps and the minimum apply."""
    if everything and count is not None:
        raise UsageError("give --count or --all, not both")
    if dry_run:
        (output.say_json if as_json else _say_forecast)(store.forecast())
        return
    narrate = _Narrator(as_json=False)

    def report(decision: Decision) -> None:
        if decision.outcome in (Skip.TOO_FEW, Skip.NOTHING_ELIGIBLE):
            output.tell(f"nothing more to replay: {decision.detail}")
        elif not as_json and decision.outcome in _STEPS:
            narrate(decision)

    rows = store.replay(None if everything else 1 if count is None else count, on_decision=report)
    if as_json:
        output.say_json_rows(rows)
    states = Counter(row["state"] for row in rows)
    output.tell(", ".join([counted(len(rows), "replay"), *(f"{total:,} {state}" for state, total in states.items())]))
    for row in rows:
        if row["state"] in BROKEN:
            raise TrainerError(f"the replay of {row['feedback_id']} ended as {row['state']}: {row['error']}")


def _say_forecast(forecast: "Forecast") -> None:
    output.say(f"Under this policy the records would be: {listed(forecast.by_status) or 'none'}.")
    if not forecast.likeliest:
        output.say("Nothing would be drawn" + (", as there are fewer than the minimum." if forecast.too_few else "."))
        return
    output.say()
    rows = (
        (pick.feedback["id"], f"{pick.chance:.2%}", pick.feedback["kind"], output.snip(pick.feedback["prompt"]))
        for pick in forecast.likeliest
    )
    output.say_table(("id", "chance", "kind", "prompt"), rows)
