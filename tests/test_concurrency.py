"""Several processes on one store. Each command gives its whole result, or fails aloud."""

import os
import signal
import time
from pathlib import Path
from random import Random

import pytest
from support import EAGER, Trainer, chat, cli, column, holds_a_secret, vote, votes, wait_for, write

from feedback_store import FeedbackStore, StoreError

forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXES", "1"))))
def test_random_mix_of_commands_beside_run(start, log, seed):
    random = Random(seed)
    secrets = [line for n in range(6) for line in (vote(f"secret{n}"), chat(f"unrated secret{n}"))]
    lines = [*votes(5000, "common "), *secrets]
    random.shuffle(lines)
    cli("ingest", write(log, lines))
    run = start(
        "run",
        log,
        *EAGER,
        "--trainer",
        "support:Trainer",
        stdout=None,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
    )
    commands = [(["erase", "--search", f"secret{n}", "--yes"], "erased 1 record and 1 other line\n") for n in range(6)]
    commands += [
        (["add", "--kind", "rewrite", "--prompt", f"added {n}", "--better-response", "b"], None) for n in range(2)
    ]
    commands += [
        (["export", "--format", "kto", "--search", "common"], 5000),
        (["list", "--search", "common", "--limit", 6000], 5001),
    ]
    random.shuffle(commands)
    started = [(time.sleep(random.uniform(0, 0.2)) or start(*arguments), expected) for arguments, expected in commands]
    for process, expected in started:
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        assert expected in (None, output, output.count("\n"))
    run.terminate()
    assert (run.wait(), holds_a_secret()) == (0, False)
    assert column("SELECT count(*) FROM feedback WHERE prompt LIKE 'added%'") == [2]
    assert "error" not in column("SELECT outcome FROM decisions")
    cli("verify", log)


def in_child(work):
    """Returns a function that lets the child start, and then gives its exit status."""
    wait, go = os.pipe()
    if (child := os.fork()) == 0:
        status = 1
        try:
            os.read(wait, 1)
            work()
            status = 0
        except StoreError:
            status = 2
        finally:
            os._exit(status)
    return lambda: os.write(go, b".") and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def add(store, name):
    return store.add_feedback("binary", prompt=name, response="r", value="up")


@forks
def test_child_of_a_fork_loses_nothing_when_the_parent_closes_the_store():
    store = FeedbackStore()
    add(store, "before")
    finish = in_child(lambda: [add(store, f"child {n}") for n in range(20)])
    store.close()
    assert finish() == 0
    with FeedbackStore() as again:
        add(again, "after")
        assert again.verify().records == 22


@forks
def test_host_may_fork_while_its_scheduler_runs():
    with FeedbackStore(idle_replay_threshold_s=0, replay_poll_interval_s=0.001) as store:
        with store.scheduler(trainer=Trainer()):
            children = [in_child(lambda n=n: add(store, f"child {n}")) for n in range(10)]
            assert [finish() for finish in children] == [0] * 10
            wait_for(lambda: store.status().replays["trained"] == 30)
        store.verify()


@forks
def test_child_that_inherits_an_open_query_fails_aloud(live_store):
    add(live_store, "before")
    with live_store.stream_sql("SELECT * FROM feedback"):
        assert in_child(lambda: add(live_store, "child"))() == 2


@pytest.mark.parametrize(
    "command", [["export", "--format", "jsonl", "-o", "out"], ["db", "backup", "out"]], ids=["export", "backup"]
)
def test_sigterm_leaves_no_part_of_a_copy(live_store, start, log, command):
    live_store.ingest(write(log, [vote(str(n), response="x" * 20_000) for n in range(3000)]))
    process = start(*command)
    wait_for(lambda: list(Path().glob(".*.part")))
    process.terminate()
    assert (process.wait(), list(Path().glob(".out*")), Path("out").exists()) == (128 + signal.SIGTERM, [], False)
