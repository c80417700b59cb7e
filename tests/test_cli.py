"""The command, as a real process."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support import COMMAND, EAGER, SAMPLE, chat, cli, cli_json, column, vote, votes, wait_for, write

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold red]x[/nope]\r"


def on_terminal(*arguments):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "200"}
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(reader, 65536):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0, shown
    return shown.decode().replace("\r\n", "\n")


def test_main_job_replays_each_record_three_times_and_then_nothing():
    done = cli("run", SAMPLE, *EAGER, "--until-done")
    first, (summary, _, advice) = done.stdout.splitlines(), done.stderr.partition("Try these next:\n")
    assert "53 capped" in summary and "159 replays" in summary and "no model was trained" in summary
    assert [bool(cli(*shlex.split(line)[1:]).stdout) for line in advice.splitlines()] == [True] * 3
    assert Counter(line.split()[2] for line in first) == {"busy": 1, "replayed": 159, "nothing_eligible": 1}
    assert "replayed" not in cli("run", SAMPLE, *EAGER, "--until-done").stdout
    assert len(cli_json("audit", "--outcome", "policy")) == 1
    written = [json.loads(line) for line in Path("feedback.replays.jsonl").read_text().splitlines()]
    assert list(written[0]) == ["replay_id", "feedback_id", "objective", "samples"]
    assert list(Counter(line["feedback_id"] for line in written).values()) == [3] * 53


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_run_prints_no_line_per_tick_and_stops_cleanly(start, log, number, monkeypatch):
    monkeypatch.setenv("TZ", "UTC+3")  # no zone that APScheduler could look up
    process = start("run", write(log, votes(3)), "--poll-interval", 0.01)
    assert "disabled" in process.stdout.readline()
    wait_for(lambda: column("SELECT ticks FROM decisions")[0] > 20)
    process.send_signal(number)
    assert (process.communicate(), process.returncode) == (("", ""), 0)
    assert cli_json("audit")[-1]["outcome"] == "stopped"


def test_suspended_process_goes_on_with_no_burst(start, log):
    process = start(
        "run", write(log, votes(3)), "--poll-interval", 0.02, "--replay", "--idle-threshold", 0, "--max-replays", 999
    )
    next(line for line in process.stdout if "replayed" in line)
    process.send_signal(signal.SIGSTOP)
    time.sleep(1.5)
    continued = time.time()
    process.send_signal(signal.SIGCONT)
    wait_for(lambda: column(f"SELECT count(*) > 20 FROM replays WHERE time > {continued}")[0])
    times = column(f"SELECT time FROM replays WHERE time > {continued}")
    assert len(times) <= (times[-1] - continued) / 0.02 + 3


def test_missing_log_is_one_line():
    for arguments in (["ingest", "absent"], ["run", "absent", "--until-done"]):
        assert re.fullmatch(r"error: cannot read the log .*absent.*check the path\n", cli(*arguments, status=1).stderr)
    assert list(Path().iterdir()) == []


def test_operator_commands(log):
    cli("ingest", write(log, votes(4)))
    assert "--all" in cli("exclude", status=2).stderr
    assert cli("exclude", "--all", "--dry-run").stdout.startswith("would exclude 4 records")
    cli("exclude", "0", "1:7", status=1)
    assert cli("exclude", "0", "--reason", "spam").stdout == "excluded 1 record\n"
    assert re.search(r"excluded by \S+: spam", cli("show", "1:0").stdout)
    assert len(cli_json("replay", "--all")) == 9
    assert len(cli_json("reset", "--status", "capped")["ids"]) == 3
    assert cli_json("include", "--kind", "binary") == {"matched": 4, "ids": ["1:0"]}
    assert [row["pool_size"] for row in cli_json("replay", "--count", 2)] == [4, 4]
    cli("pause", "--reason", "cold run")
    assert "cold run" in cli("replay", status=1).stderr
    assert cli("resume").stdout == "resumed\n"
    assert cli("add", "--kind", "binary", "--prompt", "p", "--response", "r", "--value", "up").stdout == "2:0\n"


def test_stored_text_never_controls_the_terminal(log):
    cli("ingest", write(log, [vote(HOSTILE, feedback_kind=HOSTILE), vote(HOSTILE)]))
    cli("pause", "--reason", HOSTILE)
    sql = ("sql", "SELECT prompt FROM feedback")
    commands = [("list",), ("list", "--json"), ("show", 0), ("status",), ("audit",), sql, (*sql, "--csv")]
    for arguments in [*commands, ("export", "--format", "csv"), ("export", "--format", "kto")]:
        shown = on_terminal(*arguments)
        assert "\\u001b]0;title" in shown
        assert not re.search("[\x1b\x07\x9b\u202e\r]", shown), arguments
    assert "[bold red]x[/nope]" in on_terminal("show", 0)
    assert cli_json("list")[0]["prompt"] == HOSTILE


def test_progress_bar_only_on_a_terminal(log):
    write(log, [chat(str(number), "x" * 10_000) for number in range(2000)])
    assert "Catching up" in on_terminal("ingest", log)
    assert cli("ingest", log, "--db", "piped.db").stderr == ""


@pytest.mark.parametrize(
    "arguments", [("list", "--limit", 9999), ("export", "--format", "csv"), ("sql", "SELECT * FROM events")]
)
def test_piping_into_head_ends_quietly(live_store, start, log, arguments):
    live_store.ingest(write(log, votes(5000)))
    process = start(*arguments)
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_status_loads_nothing_heavy(live_store):
    live_store.upgrade()
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "status"], capture_output=True, text=True
    )
    assert "feedback_store.history.status" in imports.stderr
    assert not re.findall(
        r"\| +(alembic|apscheduler|httpx|torch|fastapi|sqlalchemy\.orm)$", imports.stderr, re.MULTILINE
    )


def test_help_reads_like_any_other_commands():
    shown = cli("run", "--help").stdout + cli("erase", "--help").stdout + cli("check", "--help").stdout
    for expected in ("run [OPTIONS] LOG\n", "erase [OPTIONS] [ID...]\n", "\n  --db PATH ", "\n  --max-replays N "):
        assert expected in shown
    assert [mark for mark in ("<bool>", "<str>", "{") if mark in shown] == []
