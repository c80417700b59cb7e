"""`rollback`, `check run`, `ask` and `replay --dry-run`: alone, beside `run`, and with both daemons."""

import os
import signal
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EAGER,
    ROOT,
    Clock,
    Ruinable,
    append,
    cli,
    cli_json,
    column,
    drain,
    query,
    rewrite,
    statuses,
    vote,
    wait_for,
    write,
)

from feedback_store import FeedbackStore, Filter, HeldError, NotFoundError, TrainerError, UsageError
from feedback_store.rules.checks import built_in
from feedback_store.web.metrics import exposition

BAD = "Banana."
both_versions = pytest.mark.parametrize("current", [False, True], ids=["earlier", "current"])


@pytest.fixture
def store(open_store):
    return open_store(replay_min_records=1)


@pytest.fixture
def knowing(daemon):
    daemon.known = {check.prompt: check.expect for check in built_in()}
    return daemon


def add(store, prompt, better="b"):
    return store.add_feedback("rewrite", prompt=prompt, better_response=better)


def test_exclude_rollback_resume_takes_one_lesson_out_and_teaches_the_rest_again(store):
    model = Ruinable()
    add(store, "old")
    store.add_feedback("binary", prompt="old vote", response="r", value="up")
    store.replay(None, trainer=model)
    bad = add(store, "2 + 2?", BAD)
    add(store, "new")
    store.add_feedback("binary", prompt="new vote", response="r", value="up")
    store.replay(None, trainer=model)
    store.exclude(bad)
    assert store.rollback(trainer=model).replays == 5
    assert statuses(store) == ["learned", "capped", "excluded", "eligible", "eligible"]
    assert (column("SELECT replays FROM feedback ORDER BY key"), store.status().paused) == ([1, 3, 0, 0, 0], True)
    assert store.replays_touching()[-1].outcome == "restored"
    store.resume()
    assert len(store.replay(None, trainer=model)) == 4
    assert ("2 + 2?" in model.known, model.known["new"]) == (False, "b")
    store.verify()


def test_rollback_asks_first_and_gives_way_to_training_that_came_meanwhile(store):
    model = Ruinable()
    add(store, "p")
    store.replay(None, trainer=model)
    model.train_by_others(3)

    def refuse(point):
        raise UsageError(f"{point.replays} and {point.others_steps}")

    with pytest.raises(UsageError, match="1 and 3"):
        store.rollback(trainer=model, confirm=refuse)
    assert not store.status().paused
    with pytest.raises(TrainerError, match="someone has trained the model meanwhile"):
        store.rollback(trainer=model, confirm=lambda _: model.train_by_others())
    with store.hold(), pytest.raises(HeldError):
        store.rollback(trainer=model)
    with pytest.raises(NotFoundError, match="no restore point 99"):
        store.rollback(99, trainer=model)
    assert model.known["p"] == "b"


ACTIONS = st.one_of(st.sampled_from(["teach", "teach", "vote", "others", "reset", "check"]), st.integers(0, 4))


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(ACTIONS, min_size=6, max_size=16))
def test_counts_fit_the_weights_after_any_restores(actions):
    options = {"clock": Clock(), "idle_replay_threshold_s": 0, "replay_min_records": 1}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), FeedbackStore(**options) as store:
        model = Ruinable(needs=2)
        with store.replayer(trainer=model) as replayer:
            drain(replayer)
            oldest = store.restore_points()[0].id
            for number, action in enumerate(actions):
                if action == "teach":
                    add(store, f"q{number}")
                elif action == "vote":
                    store.add_feedback("binary", prompt=f"q{number}", response="r", value="up")
                elif action == "others":
                    model.train_by_others()
                elif action == "reset":
                    store.reset(Filter(kind="binary"))
                elif action == "check":
                    store.run_checks(Filter())
                else:
                    points = store.restore_points()
                    store.rollback(points[action % len(points)].id)
                    for row in store.list(Filter(kind="rewrite")):
                        assert row["replays"] == model.lessons[row["prompt"], "b"]
                        assert (row["status"] == "learned") == (row["prompt"] in model.known)
                    store.resume()
                drain(replayer)
        assert (store.restore_points()[0].id, len(model.points) <= 5) == (oldest, True)
        store.verify()
        before = statuses(store)
        store.rebuild()
        assert statuses(store) == before


KILLED = """
import os, pickle, signal, sys
sys.path.insert(0, sys.argv[1])
from support import Ruinable
from feedback_store import FeedbackStore

class Dying(Ruinable):
    def save(self, name):
        super().save(name)
        if len(self.sent) == 6:
            open("overwritten", "w").write(name)
            os.kill(os.getpid(), signal.SIGKILL)

store, model = FeedbackStore(replay_min_records=1, trainer_name="dying"), Dying()
for number in range(9):
    store.add_feedback("rewrite", prompt=f"q{number}", better_response="b")
    store.replay(None, trainer=model)
"""


def test_kill_during_a_save_leaves_no_point_with_other_weights(start, open_store):
    assert start("-c", KILLED, ROOT / "tests", command=[sys.executable]).wait(60) == -signal.SIGKILL
    store = open_store(trainer_name="dying")
    assert Path("overwritten").read_text() not in column("SELECT name FROM fs_points")
    assert [point.replays for point in store.restore_points()] == [6, 3, 2, 1]
    store.replay(None, trainer=Ruinable())
    store.verify()


@both_versions
def test_guard_restores_a_daemon_under_names_of_our_own(knowing, log, current):
    knowing.current, knowing.poison, knowing.snapshots = current, BAD, {"mine": {"kept": "yes"}}
    run = ("run", log, *EAGER, "--until-done", "--trainer-url", knowing.url, "--min-records", 1)
    write(log, [rewrite("good"), vote()])
    cli(*run)
    append(log, [rewrite("2 + 2?", BAD)])
    assert "our steps lost 50 of the 50 checks" in cli(*run, status=1).stderr
    assert (knowing.known["good"], BAD in knowing.known.values()) == ("b", False)
    assert knowing.snapshots.pop("mine") == {"kept": "yes"}
    assert [name.startswith("feedback-store-") for name in knowing.snapshots] == [True, True]
    assert "the model passed 50 of 50, against 50 at first (+0 from our steps, +0 from others')" in cli("status").stdout
    assert column("SELECT count(*) FROM fs_chats") == [0]
    shapes = [(path, list(body)) for path, body in knowing.posts if "snapshot" in path][-2:]
    assert shapes == [("/v1/state/snapshot/save", ["name"]), ("/v1/state/snapshot/load", ["name"])]
    cli("verify", log)


@both_versions
def test_checks_and_saves_do_not_restart_the_quiet_period(knowing, open_store, log, clock, current):
    knowing.current = current
    store = open_store(idle_replay=True, trainer_url=knowing.url, replay_min_records=1, idle_replay_threshold_s=30)
    with store.replayer(write(log, [rewrite()])) as replayer:
        outcomes = [clock.advance(15) or replayer.tick().outcome for _ in range(6)]
    assert outcomes == ["busy", "busy", "checked", "saved", "replayed", "busy"]


@both_versions
def test_step_by_someone_else_during_the_checks_is_not_undone(knowing, open_store, log, current):
    knowing.current, knowing.poison, chat = current, BAD, knowing._chat

    def chat_and_train(request, request_id):
        if request["messages"][0]["content"] == built_in()[9].prompt and BAD in knowing.known.values():
            knowing._train({"objective": "weighted_sft", "samples": [{"prompt": "theirs", "response": "kept"}]})
        return chat(request, request_id)

    knowing._chat = chat_and_train
    store = open_store(idle_replay=True, trainer_url=knowing.url, replay_min_records=1)
    with store.replayer(write(log, [rewrite(better=BAD)])) as replayer:
        assert "was not restored" in drain(replayer).detail
    assert (knowing.known["theirs"], store.restore_points()[0].others_steps) == ("kept", 1)


def test_load_that_fails_with_200_is_a_failure_and_leaves_the_counts(knowing, log):
    cli("run", write(log, [rewrite()]), *EAGER, "--until-done", "--trainer-url", knowing.url, "--min-records", 1)
    knowing.snapshots.clear()
    assert "Trainfer could not load the snapshot" in cli("rollback", "--yes", status=1).stderr
    assert query("SELECT status, replays FROM feedback") == [("learned", 1)]
    cli("verify")


def test_point_from_before_a_restart_brings_its_counts_back(knowing, open_store, log):
    store = open_store(idle_replay=True, trainer_url=knowing.url, replay_min_records=1)
    with store.replayer(write(log, [rewrite("a")])) as replayer:
        drain(replayer)
        append(log, [rewrite("b")])
        drain(replayer)
        store.pause()
        knowing.restart()
        with pytest.raises(NotFoundError, match="lost its weights"):
            store.rollback()
        store.rollback(store.restore_points()[-1].id)
    assert (statuses(store), knowing.known["a"]) == (["learned", "eligible"], "b")
    store.verify()


def test_commands_reach_the_model_that_run_has_and_work_during_a_hold(start, log, live_store, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    write(log, [rewrite("Who signs?", "Ana \x1b[2J does.")])
    running = start("run", log, *EAGER, "--trainer", "support:Ruinable", "--min-records", 1)
    wait_for(
        lambda: Path("feedback.db").exists() and live_store.upgrade() and len(live_store.audit(outcome="checked")) == 2
    )
    assert cli("check", "add", "Who signs?", "--expect", "ana").stdout == "1\n"
    with live_store.hold():
        assert cli("ask", "Who signs?").stdout == "Ana \\u001b[2J does.\n"
        assert "the model gave 1 of the 1 tested" in cli("check", "run", "--kind", "rewrite").stdout
        assert "a hold keeps us off" in cli("rollback", "--yes", status=1).stderr
    assert "leave out --base" in cli("ask", "Who?", "--base", status=2).stderr
    assert "1   passed  Who signs?  ana" in cli("check", "list").stdout
    assert "50 of 50" in cli("rollback", "--list").stdout
    refused = cli("rollback", input="n\n", status=1).stderr
    assert "That loses 1 replay of ours and 0 steps by others. [y/N] error: nothing was restored" in refused
    cli("rollback", input="y\n")
    failed = cli("check", "run", status=1)
    assert ("Hmm." in failed.stdout, failed.stderr) == (True, "error: 1 of your checks failed: 1\n")
    assert cli_json("ask", "Who signs?") == {"answer": "Hmm."}
    assert (len(column("SELECT id FROM replays")), list(Path("feedback.db-locks").glob("asking*"))) == (1, [])
    running.terminate()
    assert running.wait(30) == 0
    cli("verify", log)


def test_request_whose_sender_was_killed_is_dropped(store, start):
    model = Ruinable()
    with store.replayer(trainer=model) as replayer:
        asking = start("ask", "Still there?")
        wait_for(lambda: list(Path("feedback.db-locks").glob("*.request")))
        asking.kill()
        asking.wait()
        drain(replayer)
    assert ("Still there?" in model.asked, list(Path("feedback.db-locks").glob("asking*"))) == (False, [])


def test_sender_is_told_when_run_ends_first(store, start):
    with store.replayer(trainer=Ruinable()):
        asking = start("ask", "Still there?")
        wait_for(lambda: list(Path("feedback.db-locks").glob("*.request")))
    assert (asking.wait(30), "ended before it replied" in asking.stderr.read()) == (1, True)


def test_trainer_that_cannot_answer_is_named(log):
    cli("ingest", write(log, [rewrite()]))
    for command in (["ask", "Why?"], ["check", "run"]):
        assert "the trainer file cannot answer" in cli(*command, status=2).stderr
    assert "no restore point yet" in cli("rollback", status=1).stderr


def test_both_figures_are_metrics(store):
    add(store, "p", BAD)
    store.replay(None, trainer=Ruinable(spoils={BAD: 3}))
    shown = exposition(store.status()).decode()
    for line in ('corrections{state="learned"} 1', 'checks{result="passed"} 47', 'checks_change{cause="our_steps"} -3'):
        assert f"feedback_store_{line}" in shown


def test_dry_run_shows_what_a_policy_would_do_and_stores_nothing(log, daemon):
    cli("ingest", write(log, [rewrite(f"q{hour}", ts=1_700_000_000 + 3600 * hour) for hour in range(3)]))
    before = {path: path.read_bytes() for path in Path().glob("feedback.*") if path.is_file()}
    forecast = cli_json("replay", "--dry-run", "--half-life", 1, "--trainer-url", daemon.url)
    picks = [(pick["feedback"]["prompt"], round(pick["chance"] * 7)) for pick in forecast["likeliest"]]
    assert (forecast["by_status"]["eligible"], picks) == (3, [("q2", 4), ("q1", 2), ("q0", 1)])
    assert "3 expired.\nNothing would be drawn" in cli("replay", "--dry-run", "--max-age", 1).stdout
    assert {path: path.read_bytes() for path in Path().glob("feedback.*") if path.is_file()} == before
