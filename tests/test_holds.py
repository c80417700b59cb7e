"""pause and hold."""

import signal
import sys
import threading
import time
from pathlib import Path
from random import Random

import pytest
from support import EAGER, Trainer, append, cli, column, drain, query, votes, wait_for, write

from feedback_store import HeldError, Outcome


def test_pause_survives_a_restart(open_store, log):
    open_store().ingest(write(log, votes(3)))
    open_store().pause("cold run")
    with pytest.raises(HeldError, match=r"paused by .*cold run.*resume"):
        open_store().replay()
    assert [open_store().resume(), open_store().resume()] == [True, False]
    assert len(open_store().replay()) == 1


def test_holds_overlap_and_outlast_resume(store, log):
    with store.replayer(write(log, votes(3)), trainer=Trainer()) as replayer:
        first, second = store.hold("one"), store.hold("two")
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        store.resume()
        assert "(two)" in drain(replayer).detail
        second.__exit__(None, None, None)
        assert drain(replayer).outcome == "nothing_eligible"
    store.verify()


def in_thread(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    thread.join(0.3)
    return thread


def test_pause_waits_for_the_outcome_even_with_no_scheduler(store, log):
    with store.replayer(write(log, votes(3)), trainer=Trainer(Outcome("enqueued", "b1"))) as replayer:
        drain(replayer)
    pausing = in_thread(store.pause)
    assert pausing.is_alive()
    append(log, [{"kind": "train_step", "batch_id": "b1", "loss": 1}])
    pausing.join(10)
    assert (pausing.is_alive(), column("SELECT state FROM replays")) == (False, ["trained"])


def test_pause_outlasts_a_scheduler_that_has_stopped_settling(store, log, clock):
    with store.replayer(write(log, votes(3)), trainer=Trainer(Outcome("enqueued", "b1"))) as replayer:
        drain(replayer)
        pausing = in_thread(store.pause)
        assert pausing.is_alive()
        clock.advance(601)
        pausing.join(10)
        assert (pausing.is_alive(), store.replays_touching(since=clock.time())) == (False, [])


def test_unknown_replay_lasts_ten_minutes(store, log, clock):
    store.ingest(write(log, votes(3)))
    store.replay(trainer=Trainer(TimeoutError()))
    clock.advance(599)
    pausing = in_thread(store.pause)
    assert pausing.is_alive()
    clock.advance(2)
    pausing.join(10)
    assert not pausing.is_alive()


def test_no_replay_overlaps_a_hold_in_200_races(start, log, live_store):
    Path("marking.py").write_text(
        """import pathlib, time
from feedback_store import Activity, Outcome
class Marking:
    def activity(self): return Activity()
    def train(self, replay):
        pathlib.Path("training").touch()
        time.sleep(0.002)
        pathlib.Path("training").unlink()
        return Outcome("trained")
"""
    )
    live_store.ingest(write(log, votes(50)))
    run = start("run", log, *EAGER[:-1], 0.001, "--trainer", "marking:Marking", "--max-replays", 10**6, stdout=None)
    random, windows = Random(0), []
    for _ in range(200):
        made = live_store.status().replays["trained"]
        wait_for(lambda: live_store.status().replays["trained"] > made)  # noqa: B023
        time.sleep(random.uniform(0, 0.004))
        with live_store.hold():
            began = time.time()
            while time.time() < began + 0.01:
                assert not Path("training").exists()
            windows.append((began, time.time()))
    run.terminate()
    assert run.wait() == 0
    assert [entry for window in windows for entry in live_store.replays_touching(*window)] == []
    live_store.verify()


def test_hold_passes_on_input_output_and_exit_status(live_store):
    live_store.upgrade()
    done = cli("hold", "--reason", "eval", "--", "sh", "-c", "cat; exit 7", input="hello", status=7)
    assert done.stdout == "hello"
    assert "cannot run no-such-command" in cli("hold", "--", "no-such-command", status=127).stderr
    assert [entry.outcome for entry in live_store.audit()] == ["hold", "release"] * 2


@pytest.mark.parametrize(("script", "status"), [("trap 'exit 5' TERM;", 5), ("", -signal.SIGTERM)])
def test_hold_passes_on_signals(live_store, start, script, status):
    live_store.upgrade()
    process = start("hold", "--", "sh", "-c", f"{script} echo ready; while :; do sleep 0.02; done")
    process.stdout.readline()
    process.terminate()
    assert (process.wait(), live_store.status().held) == (status, False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends the command too")
def test_killed_hold_ends_and_takes_its_command_along(live_store, start, log):
    live_store.ingest(write(log, votes(3)))
    process = start("hold", "--", "sh", "-c", "echo ready; exec sleep 600")
    process.stdout.readline()
    assert live_store.status().held
    process.kill()
    process.communicate(timeout=20)  # the pipe closes only when the command has gone too
    assert len(live_store.replay()) == 1
    assert query("SELECT reason FROM fs_journal WHERE action = 'release'") == [("its process ended",)]
