"""spaced and forgotten."""

import pytest
from support import HOUR, Learner, Trainer, column, critique, drain, feedback, rewrite, statuses, vote, votes, write

from feedback_store import Filter, TrainerError, UsageError


@pytest.fixture
def store(open_store):
    return open_store(replay_strategy="forgotten", replay_retest_h=1, replay_min_records=1, replay_max_per_record=3)


def waits(replayer, clock, count):
    """In hours, each time that nothing is left to draw."""
    found = []
    for _ in range(count):
        expected = drain(replayer).expected
        found.append(expected and (expected - clock.time()) / HOUR)
        clock.advance((found[-1] or 0) * HOUR)
    return found


def test_spaced_waits_for_a_widening_gap(open_store, log, clock):
    store = open_store(replay_strategy="spaced", replay_max_per_record=4)
    with store.replayer(write(log, votes(3)), trainer=(trainer := Trainer())) as replayer:
        drain(replayer)
        assert (statuses(store), len(store.list(Filter(status="waiting")))) == (["waiting"] * 3, 3)
        assert store.status().by_status["waiting"] == 3
        assert waits(replayer, clock, 4) == [24, 48, 96, None]
    assert len(trainer.sent) == 12
    store.verify()


def test_forgotten_replays_only_what_the_model_lacks(store, log, clock):
    with store.replayer(write(log, [rewrite()]), trainer=(model := Learner())) as replayer:
        assert waits(replayer, clock, 4) == [1, 2, 4, 8]
        assert len(model.sent) == 1
        model.known.clear()
        assert waits(replayer, clock, 2) == [1, 2]
    shown = store.show("1:0")
    assert [test["state"] for test in shown.tests] == ["forgotten", *["remembered"] * 3, "forgotten", "remembered"]
    assert (shown.feedback["replays"], shown.replays[0]["draw"]) == (2, shown.tests[0]["draw"])
    assert len(store.audit(outcome="tested")) == 6
    assert column("SELECT count(*) FROM decisions WHERE outcome IN ('tested', 'replayed')") == [6]
    store.verify()


def test_only_feedback_with_a_wanted_answer_is_tested(store, log):
    revised = feedback("revised", "nl_critique_with_rewrite", critique="c", better_response="good")
    lines = [vote("up"), vote("down", "down"), rewrite("fixed"), critique("bare"), revised]
    with store.replayer(write(log, lines), trainer=(model := Learner())) as replayer:
        drain(replayer)
    assert sorted(model.scored) == [("fixed", "b"), ("revised", "good"), ("up", "r")]
    assert len(model.sent) == 5


def test_exclusion_during_a_test_stops_its_replay(store, log):
    model = Learner()
    model.score = lambda *_: store.exclude(Filter()) and 0.0
    with store.replayer(write(log, [rewrite()]), trainer=model) as replayer:
        drain(replayer)
    assert (column("SELECT state FROM tests"), model.sent) == (["forgotten"], [])
    store.verify()


def test_tests_respect_a_pause_and_a_broken_scorer_causes_one(store, log):
    def score(*_):
        raise TrainerError("too long")

    model = Learner()
    model.score = score
    with store.replayer(write(log, votes(9)), trainer=model) as replayer:
        assert drain(replayer).outcome == replayer.tick().outcome == "held"
    assert (column("SELECT error FROM tests"), model.sent) == (["too long"] * 5, [])
    store.verify()


def test_trainer_that_cannot_score_is_refused_at_start_up(store, log):
    store.ingest(write(log, votes(3)))
    with pytest.raises(UsageError, match="file trainer cannot"):
        store.replay()
    assert store.audit(outcome="policy") == []
