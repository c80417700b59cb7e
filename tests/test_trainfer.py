"""The trainfer trainer, over a real socket."""

import json
import math
import re
import threading
import time
from contextlib import ExitStack

import pytest
from support import (
    DATA,
    EAGER,
    SAMPLE,
    chat,
    cli,
    column,
    drain,
    query,
    rewrite,
    statuses,
    vote,
    votes,
    wait_for,
    write,
)

from feedback_store import Filter
from feedback_store.trainers import trainfer

AS_TRAINFER = {"replay_strategy": "recency", "replay_anchors": 0, "replay_max_drop": 1}
CORRECTIONS = [rewrite(prompt, f"answer {prompt}") for prompt in "abc"]
both_versions = pytest.mark.parametrize("current", [False, True], ids=["earlier", "current"])


@pytest.fixture
def follow(open_store, daemon, log):
    with ExitStack() as stack:

        def follow(lines=None, **settings):
            """With no lines given, it replays three votes and sends nothing else. The guard has tests of its own."""
            settings = {"replay_max_drop": 1} | settings
            store = open_store(
                idle_replay=True, trainer_url=daemon.url, **(settings if lines else AS_TRAINFER | settings)
            )
            replayer = stack.enter_context(store.replayer(write(log, lines or votes(3))))
            replayer.tick()
            return replayer

        yield follow


@both_versions
def test_trainfers_own_behaviour_sends_nothing_but_replays(daemon, log, current, monkeypatch):
    daemon.current = current
    log.write_bytes(SAMPLE.read_bytes())
    monkeypatch.setenv("HTTP_PROXY", f"{daemon.url}/proxy")  # a proxied request would get a 404 here
    own = ("--strategy", "recency", "--anchors", 0, "--max-drop", 1)
    cli("run", log, *EAGER, "--until-done", "--trainer-url", daemon.url, "--max-replays", 1, *own)
    assert query("SELECT trainer, state, loss, count(*) FROM replays GROUP BY 1, 2, 3") == [
        ("trainfer", "trained", 0.75, 53)
    ]
    assert [(path, sorted(body)) for path, body in daemon.posts] == [("/v1/train", ["objective", "samples"])] * 53
    cli("verify", log)


@both_versions
def test_default_teaches_every_correction_of_the_sample_log_and_then_rests(daemon, log, current):
    daemon.current = current
    log.write_bytes(SAMPLE.read_bytes())
    run = ("run", log, *EAGER, "--until-done", "--trainer-url", daemon.url, "--max-replays", 1)
    cli(*run)
    taught = dict(query("SELECT prompt, better_response FROM feedback WHERE status = 'learned'"))
    assert (taught, len(taught)) == (
        daemon.known,
        column("SELECT count(DISTINCT prompt) FROM feedback WHERE better_response NOT NULL AND objective NOT NULL")[0],
    )
    assert column("SELECT replay_seq FROM anchors WHERE state = 'trained' AND replay_seq") == column(
        "SELECT seq FROM replays"
    )
    assert f"the model gives {len(taught)} now, is learning 0, and gave up on 0" in cli("status").stdout
    sent = len(daemon.posts)
    cli(*run)
    assert len(daemon.posts) == sent
    cli("verify", log)


def test_requests_have_the_shape_of_the_recorded_ones(follow, daemon):
    recorded = {entry["what"]: entry["request"] for entry in json.loads((DATA / "teaching-exchanges.json").read_text())}
    follow(CORRECTIONS).tick()
    (chat_path, test), _, (train_path, anchor) = daemon.posts
    greedy, anchoring = recorded["a greedy chat"], recorded["an anchor step"]
    assert (chat_path, test.keys(), test["temperature"]) == (greedy["path"], greedy["body"].keys(), 0)
    assert (train_path, anchor | {"samples": None}) == (anchoring["path"], anchoring["body"] | {"samples": None})
    assert [sample.keys() for sample in anchor["samples"]] == [{"prompt", "response"}] * 2


@both_versions
def test_our_tests_are_nobodys_activity_and_replays_keep_their_pace(follow, daemon, clock, current):
    daemon.current, daemon.known = current, {prompt: f"answer {prompt}" for prompt in "abc"}
    replayer = follow(CORRECTIONS, idle_replay_threshold_s=30)

    def outcomes(ticks):
        return [clock.advance(10) or replayer.tick().outcome for _ in range(ticks)]

    assert outcomes(6) == ["busy"] * 2 + ["tested"] * 3 + ["nothing_eligible"]
    daemon.write("feedback", feedback_kind="rewrite", prompt="d", better_response="new")
    assert outcomes(8) == ["busy"] * 3 + ["replayed"] + ["busy"] * 3 + ["tested"]
    assert column("SELECT count(*) FROM fs_chats") == [0]


def test_earlier_daemons_answers_are_kept_and_reasoning_gets_room(follow, daemon, store):
    daemon.reasoning = "hmm " * 100
    drain(follow(CORRECTIONS))
    assert statuses(store) == ["learned"] * 3
    assert [test["answer"] for test in store.show("1:0").tests][:2] == ["I do not know.", "answer a"]
    assert "I do not know." in cli("show", "1:0").stdout


def test_anchor_step_follows_a_late_outcome_at_once_unless_someone_came(follow, daemon, clock):
    daemon.defer = True
    replayer = follow(CORRECTIONS, idle_replay_threshold_s=30)
    for visitor, expected in ((False, "anchored"), (True, "busy")):
        clock.advance(30)
        assert drain(replayer).outcome == "in_flight"
        daemon.finish()
        if visitor:
            daemon.write(**chat())
        assert replayer.tick().outcome == expected
        daemon.finish()
        replayer.tick()
        daemon.known.clear()
    clock.advance(30)
    assert replayer.tick().outcome == "anchored"


def test_record_with_earlier_turns_is_not_sent_but_is_exported(follow, daemon, store):
    drain(follow([*votes(3), vote("and then?", history=[{"role": "system", "content": "Be brief."}])]))
    assert statuses(store) == ["capped"] * 3 + ["unreplayable"]
    assert "Trainfer takes neither" in store.list(Filter(status="unreplayable"))[0]["reason"]
    assert "and then?" not in json.dumps(daemon.posts)
    assert store.export("kto", "out").written == 4
    store.verify()


def test_step_with_no_finite_loss_pauses_at_once(follow, daemon, store):
    daemon.loss = math.nan
    assert drain(follow(CORRECTIONS)).outcome == "held"
    assert (column("SELECT state FROM replays"), column("SELECT state FROM anchors")) == (["failed"], [])
    assert "the weights are ruined" in store.status().summary
    store.verify()


@both_versions
def test_prompt_that_the_daemon_would_cut_is_said_to_be_too_long(follow, daemon, store, current):
    daemon.current = current
    long = [rewrite(f"{number} " + "word " * 2100) for number in range(6)]
    assert drain(follow(long + CORRECTIONS)).outcome == "nothing_eligible"
    assert statuses(store) == ["capped"] * 6 + ["learned"] * 3
    assert store.show("1:0").feedback["reason"] == "it is too long for the trainer"
    store.verify()


@pytest.mark.parametrize("defer", [False, True])
def test_step_refused_for_memory_uses_nothing_up_and_backs_off(follow, daemon, clock, store, defer):
    daemon.step_error, daemon.defer = ("MemoryAdmissionError", "no room"), defer
    replayer, waits = follow(CORRECTIONS), []
    for _ in range(3):
        drain(replayer)
        daemon.finish()
        waits.append(drain(replayer).expected - clock.time())
        clock.advance(waits[-1])
    assert (waits, column("SELECT state FROM replays")) == ([1, 2, 4], ["refused"] * 3)
    assert column("SELECT sum(replays) FROM feedback") == [0]
    store.verify()


def test_earlier_daemon_may_start_after_run(follow, daemon, store):
    daemon.stop()
    replayer = follow(CORRECTIONS)
    daemon.start()
    assert (drain(replayer).outcome, statuses(store)) == ("nothing_eligible", ["learned"] * 3)


@pytest.mark.parametrize("steps_since", [0, 100], ids=["its count fell", "only its log tells"])
def test_all_is_taught_again_after_the_earlier_daemon_restarts(open_store, daemon, log, steps_since):
    store = open_store(idle_replay=True, trainer_url=daemon.url, clock=time)
    with store.replayer(write(log, [*CORRECTIONS, vote()])) as replayer:
        drain(replayer)
    daemon.restart()
    daemon.queued = [
        (f"b{number}", {"objective": "sft", "samples": [{"prompt": "x"}]}) for number in range(steps_since)
    ]
    daemon.finish()
    with store.replayer(log) as replayer:
        drain(replayer)
    assert (len(daemon.known), len(store.audit(outcome="weights_lost"))) == (3, 1)
    assert (column("SELECT replays FROM feedback"), column("SELECT count(*) FROM replays")) == ([1, 1, 1, 3], [12])
    store.verify()


def test_clean_restart_of_the_current_daemon_loses_nothing(follow, daemon, store, clock):
    daemon.current = True
    drain(replayer := follow([*CORRECTIONS, vote()]))
    tests = len(column("SELECT id FROM tests"))
    daemon.restart()
    clock.advance(1)
    drain(replayer)
    assert (column("SELECT count(*) FROM replays"), column("SELECT count(*) FROM tests")) == ([6], [tests + 3])
    assert "reset" not in cli("status").stdout.partition("\n")[2]
    store.verify()


@pytest.mark.parametrize("scheduler_goes_on", [False, True])
def test_hold_starts_at_once_when_the_daemon_that_had_a_replay_has_restarted(
    open_store, daemon, log, scheduler_goes_on
):
    store = open_store(idle_replay=True, trainer_url=daemon.url, **AS_TRAINFER)
    with ExitStack() as running:
        replayer = running.enter_context(store.replayer(write(log, votes(3))))
        daemon.reject = (500, "internal")
        assert [replayer.tick().state for _ in range(2)] == [None, "unknown"]
        daemon.stop()
        replayer.tick()
        daemon.start()
        if not scheduler_goes_on:
            running.close()
        pausing = threading.Thread(target=store.pause, daemon=True)
        pausing.start()
        if scheduler_goes_on:
            wait_for(lambda: store.status().paused)
            replayer.tick()
        pausing.join(10)
    assert not pausing.is_alive()


def test_timeout_bounds_the_whole_call(follow, daemon):
    replayer = follow(trainer_timeout_s=0.3)
    daemon.trickle_s = {"/v1/train": 0.1}
    assert "did not answer within 0.3 s" in replayer.tick().detail


def test_health_that_never_answers_is_reported(live_store, daemon, log):
    live_store.ingest(write(log, votes(3)))
    daemon.trickle_s = {"/health": 0.1}
    error = cli("replay", "--trainer-url", daemon.url, "--trainer-timeout", 0.3, status=1).stderr
    assert "/health has not answered for 0.3 s" in error
    assert live_store.audit(outcome="trainer_down") == []


def test_without_replay_nothing_is_sent(daemon):
    cli("run", SAMPLE, "--idle-threshold", 0, "--until-done", "--trainer-url", daemon.url)
    assert (daemon.posts, column("SELECT outcome FROM decisions")) == ([], ["disabled"])


def test_replay_command_waits_for_its_outcome(live_store, daemon, log):
    live_store.ingest(write(log, votes(3)))
    daemon.step_error = ("KeyError", "'response'")
    assert "KeyError: 'response'" in cli("replay", "--trainer-url", daemon.url, status=1).stderr
    assert query("SELECT state, error FROM replays") == [("failed", "KeyError: 'response'")]


def test_nothing_is_sent_while_the_daemon_works(follow, daemon, monkeypatch):
    replayer = follow()
    daemon.write("inference", response_id="r", prompt="p", response="r")
    assert replayer.tick().outcome == "busy"
    daemon.cursor += 1
    assert replayer.tick().outcome == "busy"
    daemon.queue_depth = 1
    assert replayer.tick().outcome == "busy"
    monkeypatch.setattr(trainfer, "SLOW_HEALTH_S", 0.05)
    daemon.queue_depth, daemon.frozen_s = 0, {"/health": 0.5}
    assert (replayer.tick().outcome, daemon.posts) == ("busy", [])


def test_current_daemon_shows_a_running_chat_through_its_lock(follow, daemon):
    daemon.current = True
    replayer = follow()
    daemon.lock["operations"]["inference"] += 1
    assert [replayer.tick().outcome for _ in range(3)] == ["busy"] * 3
    daemon.lock["hold_seconds"]["inference"] += 4.0
    assert [replayer.tick().outcome for _ in range(2)] == ["busy", "replayed"]


def test_daemons_own_replay_is_a_conflict(follow, daemon):
    daemon.current = daemon.own_replay = True
    assert (follow().tick().outcome, daemon.posts) == ("conflict", [])


@pytest.mark.parametrize(
    ("status", "code", "state"),
    [
        (503, "queue_full", "refused"),
        (503, "shutting_down", "refused"),
        (429, "rate_limited", "refused"),
        (400, "invalid_input", "failed"),
        (413, "batch_too_large", "failed"),
        (500, "internal", "unknown"),
        (200, "no_batch_id", "unknown"),
    ],
)
def test_answers(follow, daemon, status, code, state):
    daemon.reject = (status, code)
    assert follow().tick().state == state
    assert column("SELECT sum(replays) FROM feedback") == [state != "refused"]


def test_hung_daemon_gets_one_submission_and_ticks_go_on(follow, daemon):
    replayer = follow(trainer_timeout_s=0.3)
    daemon.frozen_s, daemon.defer = {"/v1/train": 2}, True
    assert (replayer.tick().state, len(daemon.posts)) == ("unknown", 1)
    daemon.frozen_s = {}
    assert replayer.tick().state == "enqueued"
    assert column("SELECT sum(replays) FROM feedback") == [2]


def test_daemon_that_goes_down_with_a_replay_in_flight(follow, daemon, store):
    daemon.defer = True
    replayer = follow()
    assert drain(replayer).outcome == "in_flight"
    daemon.stop()
    assert replayer.tick().outcome == "unreachable"
    assert "start it, or check --trainer-url" in store.status().summary
    daemon.start()
    replayer.tick()
    assert query("SELECT state, error FROM replays")[0] == (
        "unknown",
        "the trainer restarted before it reported an outcome",
    )
    assert [entry.outcome for entry in store.audit() if "trainer_" in entry.outcome] == [
        "trainer_down",
        "trainer_restarted",
    ]


def test_unreachable_daemon_is_one_line(daemon):
    daemon.stop()
    error = cli("run", SAMPLE, *EAGER, "--until-done", "--trainer-url", daemon.url, status=1).stderr
    assert error.count("\n") == 1
    assert f"cannot reach Trainfer at {daemon.url}" in error


def test_run_tells_of_the_failed_test_and_of_an_outcome_that_comes_late(daemon, log, start):
    daemon.defer = True
    options = ("--trainer-url", daemon.url, "--max-drop", 1, "--anchors", 0)
    running = start("run", write(log, CORRECTIONS), *EAGER, *options)
    assert "test forgotten; weighted_sft enqueued" in next(line for line in running.stdout if " replayed " in line)
    daemon.finish()
    assert re.search(r"ended  1:\d+ weighted_sft trained, loss 0.75", running.stdout.readline())
