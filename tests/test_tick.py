"""What a tick decides, on a simulated clock."""

import pytest
from support import HOUR, Trainer, append, chat, column, drain, query, votes, write

from feedback_store import Activity, Filter, Outcome, StoreError, TrainerUnavailableError
from feedback_store.times import show_time


@pytest.fixture
def trainer():
    return Trainer()


@pytest.fixture
def replayer(store, log, trainer):
    store.ingest(write(log, votes(5)))
    with store.replayer(log, trainer=trainer) as replayer:
        replayer.tick()  # finds its place in the log
        yield replayer


def outcomes(replayer, clock, ticks, seconds=2):
    found = []
    for _ in range(ticks):
        clock.advance(seconds)
        found.append(replayer.tick().outcome)
    return found


def test_default_is_one_replay_every_30_quiet_seconds_from_start_up(open_store, log, clock, trainer):
    with open_store(idle_replay_threshold_s=30).replayer(write(log, votes(5)), trainer=trainer) as replayer:
        replayer.tick()
        assert outcomes(replayer, clock, 30) == (["busy"] * 14 + ["replayed"]) * 2
        outcomes(replayer, clock, 10)
        append(log, [chat()])
        open_store().ingest(log)  # another process mirrors it first
        assert outcomes(replayer, clock, 16) == ["busy"] * 15 + ["replayed"]


@pytest.mark.parametrize("step", [-HOUR, 365 * 24 * HOUR])
def test_wall_clock_step_neither_stalls_nor_hurries(open_store, log, clock, trainer, step):
    store = open_store(idle_replay_threshold_s=30)
    with store.replayer(write(log, votes(5)), trainer=trainer) as replayer:
        replayer.tick()
        clock.wall += step
        assert outcomes(replayer, clock, 30) == (["busy"] * 14 + ["replayed"]) * 2
    store.verify()


def test_equal_skips_fold_into_one_row(replayer, clock, trainer):
    trainer.doing = Activity(busy=True)
    started = clock.time()
    outcomes(replayer, clock, 999)
    assert query("SELECT outcome, ticks, first_time, last_time FROM decisions") == [
        ("busy", 1000, started, clock.time())
    ]


def test_replay_is_committed_before_it_is_sent_with_no_transaction_open(replayer, trainer, open_store):
    def train(replay):
        assert query("SELECT id, state FROM replays") == [(replay.replay_id, "reserved")]
        open_store().exclude(Filter())
        return Outcome("trained", loss=1.5)

    trainer.train = train
    decision = replayer.tick()
    assert query("SELECT state, loss FROM replays") == [("trained", 1.5)]
    assert column("SELECT replay_id FROM decisions WHERE outcome = 'replayed'") == [decision.replay_id]
    with replayer.db.read() as tx:
        assert tx.connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_refusals_use_nothing_up_and_back_off_to_ten_minutes(replayer, clock, trainer, store):
    trainer.reply = TrainerUnavailableError("queue full")
    waits = []
    for _ in range(12):
        assert replayer.tick().state == "refused"
        skip = replayer.tick()
        waits.append(skip.expected - clock.time())
        clock.advance(waits[-1])
    assert (skip.outcome, waits) == ("backing_off", [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600])
    assert column("SELECT sum(replays) FROM feedback") == [0]
    store.verify()


@pytest.mark.parametrize(("answer", "state"), [(Outcome("failed", error="no"), "failed"), (KeyError("x"), "unknown")])
def test_five_failures_in_a_row_pause_until_resume(replayer, trainer, store, answer, state):
    trainer.reply = answer
    for _ in range(2):
        assert drain(replayer).outcome == "held"
        assert "5 replays in a row" in store.status().summary
        store.resume()
    assert column("SELECT state FROM replays") == [state] * 10
    assert column("SELECT sum(replays) FROM feedback") == [10]


def test_a_success_ends_the_run_of_failures(replayer, trainer):
    for answer in ([Outcome("failed")] * 4 + [Outcome("trained")]) * 2:
        trainer.reply = answer
        assert replayer.tick().outcome == "replayed"


def test_trainer_that_returns_nonsense_is_unknown(replayer, trainer):
    trainer.train = lambda replay: None
    assert "should return an Outcome" in replayer.tick().detail


def test_one_in_flight_for_ten_minutes_then_a_late_line_still_settles_it(replayer, clock, trainer, log, store):
    trainer.reply = Outcome("enqueued", batch_id="b1")
    assert outcomes(replayer, clock, 3, seconds=299) == ["replayed", "in_flight", "in_flight"]
    trainer.reply = Outcome("trained")
    assert outcomes(replayer, clock, 1) == ["replayed"]
    assert column("SELECT state FROM replays") == ["unknown", "trained"]
    append(log, [{"kind": "train_step", "batch_id": "b1", "loss": 2.5}])
    store.ingest(log)
    assert query("SELECT state, loss, error FROM replays")[0] == ("trained", 2.5, None)
    store.verify()


def test_trainer_can_report_an_outcome_itself(store, log):
    class Later(Trainer):
        result = None

        def outcome(self, batch_id):
            return self.result

    with store.replayer(write(log, votes(3)), trainer=(later := Later(Outcome("enqueued", "b1")))) as replayer:
        assert drain(replayer).outcome == "in_flight"
        later.result = Outcome("trained", loss=0.25)
        replayer.tick()
    assert query("SELECT state, loss FROM replays") == [("trained", 0.25), ("enqueued", None)]


def test_second_replayer_is_refused_but_a_mirror_is_not(replayer, open_store, log):
    with pytest.raises(StoreError, match=r"another process is replaying .*process \d+"):
        open_store().replay()
    with open_store().replayer(log) as mirror:
        assert mirror.tick().outcome == "disabled"
    assert "disabled" not in column("SELECT outcome FROM decisions")


def test_status_says_why_and_until_when(store, log, clock, trainer, open_store):
    store.ingest(write(log, votes(3)))
    assert "no scheduler is running" in store.status().summary
    with open_store(idle_replay_threshold_s=30).replayer(log, trainer=trainer) as replayer:
        replayer.tick()
        assert store.status().state == "busy"
        assert store.status().summary.endswith(f"the next replay is at {show_time(clock.time() + 30)}.")
        outcomes(replayer, clock, 1, seconds=30)
        assert (store.status().summary, store.status().healthy) == ("Replay is running.", True)
        clock.advance(100)
        assert (store.status().state, store.status().healthy) == ("stalled", False)
    assert (store.status().state, store.status().healthy) == ("stopped", True)
