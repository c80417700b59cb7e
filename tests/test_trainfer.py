"""The trainfer trainer, over a real socket."""

from contextlib import ExitStack

import pytest
from support import EAGER, SAMPLE, cli, column, drain, query, rewrite, votes, write

from feedback_store import Filter, UsageError
from feedback_store.trainers import trainfer


@pytest.fixture
def follow(open_store, daemon, log):
    with ExitStack() as stack:

        def follow(**settings):
            store = open_store(idle_replay=True, trainer_url=daemon.url, **settings)
            replayer = stack.enter_context(store.replayer(write(log, votes(3))))
            replayer.tick()
            return replayer

        yield follow


@pytest.mark.parametrize("current", [False, True])
def test_sample_log_trains_to_the_end(daemon, log, current, monkeypatch):
    daemon.current = current
    log.write_bytes(SAMPLE.read_bytes())
    monkeypatch.setenv("HTTP_PROXY", f"{daemon.url}/proxy")  # a proxied request would get a 404 here
    cli("run", log, *EAGER, "--until-done", "--trainer-url", daemon.url, "--max-replays", 1)
    assert query("SELECT trainer, state, loss, count(*) FROM replays GROUP BY 1, 2, 3") == [
        ("trainfer", "trained", 0.75, 53)
    ]
    assert [(path, sorted(body)) for path, body in daemon.posts] == [("/v1/train", ["objective", "samples"])] * 53
    cli("verify", log)


def test_without_replay_nothing_is_sent(daemon):
    cli("run", SAMPLE, "--idle-threshold", 0, "--until-done", "--trainer-url", daemon.url)
    assert (daemon.posts, column("SELECT outcome FROM decisions")) == ([], ["disabled"])


def test_replay_command_waits_for_its_outcome(live_store, daemon, log):
    live_store.ingest(write(log, votes(3)))
    daemon.step_error = "'response'"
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


def test_restart_between_our_runs_is_pointed_out(open_store, daemon, log, clock):
    store = open_store(idle_replay=True, trainer_url=daemon.url)
    with store.replayer(write(log, votes(3))) as replayer:
        drain(replayer)
    assert store.status().capped_before_restart == 0
    daemon.cursor = -1
    clock.advance(1)
    with store.replayer(log) as replayer:
        replayer.tick()
    assert store.status().capped_before_restart == 3
    assert "model may have lost them" in cli("status").stdout
    store.reset(Filter(status="capped"))
    assert store.status().capped_before_restart == 0


def test_unreachable_daemon_is_one_line(daemon):
    daemon.stop()
    error = cli("run", SAMPLE, *EAGER, "--until-done", "--trainer-url", daemon.url, status=1).stderr
    assert error.count("\n") == 1
    assert f"cannot reach Trainfer at {daemon.url}" in error


def test_forgotten_needs_the_current_daemon(open_store, daemon, log):
    store = open_store(idle_replay=True, trainer_url=daemon.url, replay_strategy="forgotten")
    write(log, [rewrite(prompt) for prompt in "abc"])
    with pytest.raises(UsageError, match="current version"):
        store.run(log, until_done=True)
    daemon.current, daemon.known = True, {"a", "b"}
    with store.replayer(log) as replayer:
        drain(replayer)
    assert sorted(column("SELECT score FROM tests")) == [0.25, 1, 1]
    assert ("/v1/eval/greedy_rank", {"prompt": "c", "response": "b"}) in daemon.posts
    assert column("SELECT prompt FROM feedback WHERE replays") == ["c"]
