"""The strategies: above all the default, which tests, teaches, rechecks and anchors."""

import math
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import (
    EAGER,
    HOUR,
    Anchored,
    Learner,
    Trainer,
    append,
    chat,
    cli,
    column,
    critique,
    drain,
    feedback,
    query,
    rewrite,
    statuses,
    vote,
    votes,
    wait_for,
    write,
)

from feedback_store import Activity, Filter, MismatchError, Outcome, SampleTooLongError, TrainerError
from feedback_store.rules.anchoring import built_in

TURNS = [{"role": "user", "content": "Think of 7."}, {"role": "assistant", "content": "OK."}]
LIVE_STEP = {"kind": "train_step", "batch_id": "someone else's", "loss": 1}


@pytest.fixture
def store(open_store):
    return open_store(replay_min_records=1, seed=1)


def corrections(count):
    return [rewrite(f"q{number}", f"a{number}") for number in range(count)]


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


def test_trainer_that_only_trains_gets_exactly_what_recency_sends(open_store, log):
    write(
        log,
        [*corrections(4), *votes(3, "v"), feedback("c", "nl_critique_with_rewrite", critique="c", better_response="b")],
    )
    sent = []
    for name, settings in (("default.db", {}), ("recency.db", {"replay_strategy": "recency"})):
        trainer = Trainer()
        trainer.answer = trainer.anchor = "an attribute that is no method"
        with open_store(name, seed=1, **settings).replayer(log, trainer=trainer) as replayer:
            drain(replayer)
        sent.append([(replay.feedback_id, replay.objective, replay.samples) for replay in trainer.sent])
    assert sent[0] == sent[1] and len(sent[0]) == 24


def test_correction_is_replayed_until_it_sticks_and_then_costs_nothing(store, log):
    with store.replayer(write(log, [rewrite()]), trainer=(model := Learner(needs=5))) as replayer:
        assert [drain(replayer).outcome, replayer.tick().outcome] == ["nothing_eligible"] * 2
    shown = store.show("1:0")
    assert [test["state"] for test in shown.tests] == ["forgotten"] * 5 + ["remembered"]
    assert (shown.feedback["status"], shown.feedback["replays"]) == ("learned", 5)
    assert shown.replays[0]["draw"] == shown.tests[0]["draw"]
    assert column("SELECT count(*) FROM decisions WHERE outcome IN ('tested', 'replayed')") == [6]
    assert (store.replay(None, trainer=model), len(model.scored)) == ([], 6)
    store.verify()


def test_only_corrections_without_earlier_turns_are_tested_and_they_train_as_their_better_response(store, log):
    revised = feedback("revised", "nl_critique_with_rewrite", critique="c", better_response="good")
    lines = [
        vote("up"),
        vote("down", "down"),
        rewrite("fixed"),
        critique("bare"),
        revised,
        rewrite("later", history=TURNS),
    ]
    with store.replayer(write(log, lines), trainer=(model := Learner())) as replayer:
        drain(replayer)
    assert set(model.scored) == {("fixed", "b"), ("revised", "good")}
    assert Counter((sent.samples[0]["prompt"], sent.objective) for sent in model.sent) == {
        ("up", "kto"): 3, ("down", "kto"): 3, ("later", "weighted_sft"): 3,
        ("fixed", "weighted_sft"): 1, ("revised", "weighted_sft"): 1,
    }  # fmt: skip
    assert all(
        sent.samples[0].get("history") == (TURNS if sent.samples[0]["prompt"] == "later" else None)
        for sent in model.sent
    )
    assert "teaches the model to recite it" in store.list(Filter(status="unreplayable"))[0]["reason"]
    assert store.export("jsonl", "out").written == 6
    store.verify()


@pytest.mark.parametrize(("said", "passes"), [("b", True), ("hm</think>\n b\n", True), ("b.", False), ("B", False)])
def test_trainer_with_no_score_is_tested_by_its_answer(store, log, said, passes):
    trainer = Trainer()
    trainer.answer = lambda prompt: said
    store.ingest(write(log, [rewrite()]))
    assert len(store.replay(trainer=trainer)) == (not passes)
    assert store.show("1:0").tests[0]["answer"] == ("b" if passes else said)


@pytest.mark.parametrize(
    ("cap", "needs", "replays", "status"), [(None, 99, 60, "capped"), (2, 99, 2, "capped"), (2, 2, 2, "learned")]
)
def test_record_is_given_up_only_if_it_still_fails_after_its_last_replay(open_store, log, cap, needs, replays, status):
    store = open_store(replay_min_records=1, replay_max_per_record=cap)
    store.ingest(write(log, [rewrite()]))
    assert (len(store.replay(None, trainer=Learner(needs))), statuses(store)) == (replays, [status])
    assert vars(store.status().corrections) == {
        "learned": status == "learned",
        "learning": 0,
        "given_up": status == "capped",
    }
    assert ("still fails" in store.list()[0]["reason"]) == (status == "capped")
    store.verify()


@pytest.mark.parametrize("change", ["a step in the log", "a step that it counts", "a restart"])
def test_learned_records_are_rechecked_oldest_first_once_the_model_may_have_changed(store, log, change):
    model = Learner()
    model.doing = Activity(steps=5)
    with store.replayer(write(log, corrections(3)), trainer=model) as replayer:
        drain(replayer)
        last_tested, model.scored = model.scored[-3:], []
        del model.known[last_tested[2][0]]
        assert (drain(replayer).outcome, model.scored) == ("nothing_eligible", [])
        if change == "a step in the log":
            append(log, [LIVE_STEP])
        else:
            model.doing = Activity(steps=0 if change == "a restart" else 6)
        drain(replayer)
    assert (model.scored[:3], len(model.known), statuses(store)) == (last_tested, 3, ["learned"] * 3)
    store.verify()


def test_new_trainer_object_that_counts_no_steps_is_taught_again(store, log):
    store.ingest(write(log, corrections(3)))
    assert [len(store.replay(None, trainer=Learner())) for _ in range(2)] == [3, 3]
    store.verify()


def test_pool_that_is_never_empty_does_not_starve_rechecks(open_store, log):
    store = open_store(replay_max_per_record=10**6)
    with store.replayer(write(log, corrections(3)), trainer=(model := Learner())) as replayer:
        drain(replayer)
        append(log, [vote()])
        model.scored.clear()
        outcomes = Counter(replayer.tick().outcome for _ in range(21))
    assert (outcomes["tested"], outcomes["replayed"], len(set(model.scored))) == (4, 16, 3)
    store.verify()


def test_retest_is_the_least_wait_after_a_replay_or_a_test(open_store, log, clock):
    store = open_store(replay_retest_h=2, replay_min_records=1)
    with store.replayer(write(log, [rewrite()]), trainer=Learner(needs=2)) as replayer:
        assert waits(replayer, clock, 3) == [2, 2, None]
        append(log, [LIVE_STEP])
        assert waits(replayer, clock, 2) == [2, None]
    store.verify()


def test_expired_record_is_not_rechecked_until_the_clock_goes_back(open_store, log, clock):
    store = open_store(replay_max_age_h=11, replay_min_records=0)
    with store.replayer(write(log, [rewrite()]), trainer=(model := Learner())) as replayer:
        drain(replayer)
        append(log, [LIVE_STEP])
        for hours, status, tests in ((2, "expired", 2), (-2, "learned", 3)):
            clock.wall += hours * HOUR
            drain(replayer)
            assert (statuses(store), store.status().by_status[status], len(model.scored)) == ([status], 1, tests)
            store.verify()


@pytest.mark.parametrize("gone", [Activity(steps=0, keeps_weights=False, weights="a"), Activity(steps=9, weights="b")])
def test_counts_start_again_when_the_weights_are_known_to_be_gone(store, log, gone):
    trainer = Trainer()
    store.ingest(write(log, votes(2)))
    for activity in (Activity(steps=9, weights="a"), gone):
        trainer.doing = activity
        assert [len(store.replay(None, trainer=trainer)) for _ in range(2)] == [6, 0]
    store.verify()


def test_restart_of_a_trainer_that_cannot_tell_what_it_kept_is_pointed_out(store, log, clock):
    trainer = Trainer()
    store.ingest(write(log, votes(3)))
    for steps, doubted in ((9, 0), (0, 3)):
        trainer.doing = Activity(steps=steps)
        clock.advance(1)
        store.replay(None, trainer=trainer)
        assert store.status().capped_before_restart == doubted
    assert "model may have lost them" in cli("status").stdout
    store.reset(Filter(status="capped"))
    assert store.status().capped_before_restart == 0


def test_exclusion_during_a_test_stops_its_replay(store, log):
    model = Learner()
    model.score = lambda *_: store.exclude(Filter()) and 0.0
    with store.replayer(write(log, [rewrite()]), trainer=model) as replayer:
        drain(replayer)
    assert (column("SELECT state FROM tests"), model.sent) == (["forgotten"], [])
    store.verify()


@pytest.mark.parametrize(
    ("score", "error"),
    [(37, "from 0 to 1, not 37"), (math.nan, "not nan"), ("1", "not str"), (TrainerError("no"), "no")],
)
def test_broken_scorer_fails_clearly_and_pauses_replay(store, log, score, error):
    def broken(*_):
        if isinstance(score, Exception):
            raise score
        return score

    model = Learner()
    model.score = broken
    with store.replayer(write(log, corrections(9)), trainer=model) as replayer:
        assert drain(replayer).outcome == replayer.tick().outcome == "held"
    assert [message.endswith(error) for message in column("SELECT error FROM tests")] == [True] * 5
    assert (model.sent, Counter(statuses(store))) == ([], {"waiting": 5, "eligible": 4})
    store.verify()


class Vector:
    def __float__(self):
        raise RuntimeError("a Tensor with 2 elements cannot be converted to Scalar")


@pytest.mark.parametrize(
    ("loss", "error"), [(Vector(), "one number, not Vector"), ([1.0], "not list"), (math.inf, "ruins")]
)
def test_loss_that_is_no_finite_number_is_a_clear_failure(store, log, loss, error):
    store.ingest(write(log, votes(1)))
    [replay] = store.replay(trainer=Trainer(Outcome("trained", loss=loss)))
    assert (replay["state"], error in replay["error"], store.status().paused) == ("failed", True, loss == math.inf)


def test_sample_that_is_too_long_is_tried_once(store, log):
    store.ingest(write(log, votes(6)))
    assert len(store.replay(None, trainer=Trainer(SampleTooLongError("too long")))) == 6
    assert (set(statuses(store)), store.status().paused) == ({"capped"}, False)
    store.verify()


def test_mirroring_goes_on_while_a_trainer_hangs_and_a_second_signal_ends_run(start, log, live_store):
    Path("hung.py").write_text(
        "import time\nfrom feedback_store import Activity\n"
        "class Hung:\n  def activity(self): return Activity()\n  def train(self, replay): time.sleep(600)\n"
    )
    live_store.ingest(write(log, votes(3)))
    process = start("run", log, *EAGER, "--trainer", "hung:Hung")
    wait_for(lambda: column("SELECT state FROM replays"))
    append(log, votes(1, "more"))
    wait_for(lambda: live_store.status().records == 4)
    wait_for(lambda: process.terminate() or process.poll() is not None)
    assert process.returncode == -15


def ordinary(count):
    return [chat(f"ordinary {number}", "word " * 100, f"r_{number}") for number in range(count)]


def anchored_prompts(model):
    return Counter(sample["prompt"] for anchor in model.anchored for sample in anchor.samples)


def test_each_replay_is_followed_in_its_tick_by_an_anchor_step_that_is_committed_first(store, log):
    model = Anchored()
    model.anchor = lambda replay: (
        model.anchored.append(query("SELECT id, state FROM anchors")[-1] == (replay.replay_id, "reserved"))
        or Outcome("trained")
    )
    with store.replayer(write(log, [*corrections(2), vote()]), trainer=model) as replayer:
        replayer.tick()
        assert "; anchor step trained" in replayer.tick().detail
        drain(replayer)
    assert (model.anchored, column("SELECT replay_seq FROM anchors")) == (
        [True] * 25,
        column("SELECT seq FROM replays") + [None] * 20,
    )
    assert Counter(entry.outcome for entry in store.replays_touching()) == {"replayed": 5, "anchored": 25}
    assert "5 replays and 25 anchor steps may have" in cli("audit", "--expect-none", status=1).stderr
    store.verify()


def test_new_corrections_are_followed_once_by_settling_steps_and_then_rechecked(store, log):
    model = Anchored()
    anchor = model.anchor

    def settle(replay):
        if len(model.anchored) == 20:
            model.known.clear()  # as if settling had worn the corrections away
        return anchor(replay)

    model.anchor = settle
    with store.replayer(write(log, corrections(3)), trainer=model) as replayer:
        assert drain(replayer).outcome == "nothing_eligible"
    assert (
        "".join("s" if seq is None else "r" for seq in column("SELECT replay_seq FROM anchors"))
        == "rrr" + "s" * 20 + "rrr"
    )
    assert statuses(store) == ["learned"] * 3
    store.verify()


def test_anchors_are_drawn_evenly_cut_short_and_never_from_what_was_objected_to(open_store, log):
    store = open_store(seed=1, replay_max_per_record=200, replay_anchors=16)
    objections = [
        rewrite("ordinary 0"),
        vote("ordinary 1", "down"),
        critique("ordinary 2"),
        vote("ordinary 3", response="word " * 100),
    ]
    own = chat("our own") | {"request_id": "feedback-store-1"}
    store.ingest(write(log, [*ordinary(100), own, chat("empty", ""), *objections, vote("ordinary 4")]))
    store.erase(Filter(search="3"))
    store.replay(300, trainer=(model := Anchored()))
    questions = {question.prompt for question in built_in("questions")}
    used = Counter({prompt: times for prompt, times in anchored_prompts(model).items() if prompt not in questions})
    assert (used.total(), anchored_prompts(model).total()) == (300 * 8, 300 * 16)
    assert used.keys() == {f"ordinary {number}" for number in range(4, 100)}
    assert sum((times - 25) ** 2 / 25 for times in used.values()) < 143  # chi-square with 95 degrees, at 0.001
    assert {sample["response"] for anchor in model.anchored for sample in anchor.samples[8:]} == {
        ("word " * 28).strip()
    }
    store.verify()


@pytest.mark.parametrize("chats", [0, 8])
def test_built_in_chats_make_up_for_a_log_with_few(open_store, log, chats):
    store = open_store(seed=1, replay_max_per_record=100, replay_min_records=1)
    objected = built_in("chats")[-1].prompt
    store.ingest(write(log, [*ordinary(chats), vote(objected, "down"), rewrite(built_in("questions")[0].prompt)]))
    store.replay(None, trainer=(model := Anchored()))
    used = anchored_prompts(model)
    assert (used.total(), objected in used, len(used) > 80) == (242, False, True)
    assert built_in("questions")[0].prompt not in used
    assert any(prompt.startswith("ordinary") for prompt in used) == bool(chats)
    store.verify()


def test_pause_that_comes_during_a_replay_holds_its_anchor_step_back_until_resume(store, log, open_store):
    model = Anchored()
    with store.replayer(write(log, votes(1)), trainer=model) as replayer:
        model.train = lambda replay: start_pausing(open_store()) or Outcome("trained")
        assert (drain(replayer).outcome, model.anchored) == ("held", [])
        store.resume()
        assert replayer.tick().outcome == "anchored"
    store.verify()


def start_pausing(store):
    threading.Thread(target=store.pause, daemon=True).start()
    wait_for(lambda: store.status().paused)


def test_anchors_can_be_turned_off(open_store, log):
    store = open_store(replay_anchors=0)
    store.ingest(write(log, votes(3)))
    assert (len(store.replay(None, trainer=(model := Anchored()))), model.anchored) == (9, [])


@pytest.fixture
def taught(store, log):
    store.ingest(write(log, [*ordinary(100), *corrections(4)]))
    store.replay(None, trainer=Anchored(needs=2))
    return store


def test_erasing_a_chat_that_anchored_leaves_verify_and_rebuild_whole(taught, log):
    [*_, name] = column("SELECT chats FROM anchors")[0].split()
    [prompt] = column(f"SELECT json_extract(raw, '$.prompt') FROM events WHERE byte_offset = {name[2:]}")
    assert (
        taught.erase(taught.add_feedback("binary", prompt=prompt, response="word " * 100, value="up")).other_lines == 1
    )
    taught.rebuild()
    assert taught.verify(log).earlier_draws == 0


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE fs_draws SET chats = '1:0 built-in:1' WHERE number = 3", "anchor 3 .*picks the chats"),
        ("UPDATE fs_draws SET digest = 'x' WHERE number = 3", "another spec"),
        ("UPDATE fs_draws SET pool_size = 99 WHERE number = 3", "did not have 99 chats"),
        ("UPDATE fs_draws SET follows = 1 WHERE number = 3", "follows no replay"),
        ("UPDATE fs_draws SET follows = NULL WHERE number = 3", "the pool was not empty"),
        ("UPDATE fs_draws SET state = 'remembered' WHERE number = 1", "no test asked for it|was learned"),
        ("UPDATE fs_records SET passed = 1 WHERE passed NOT NULL", "standing"),
        ("UPDATE fs_state SET model_changed = 1", "last change to the model"),
    ],
)
def test_verify_names_damage_to_teaching(taught, damage, named):
    query(damage)
    with pytest.raises(MismatchError, match=named):
        taught.verify()


class BatchLearner(Learner):
    def __init__(self, meanwhile=lambda: None):
        super().__init__()
        self.meanwhile, self.batches = meanwhile, []

    def score_all(self, pairs):
        self.batches.append(len(pairs))
        self.meanwhile()
        return [self.score(*pair) for pair in pairs]


def test_rechecks_come_in_batches_and_each_is_a_step_of_its_own(store, log):
    with store.replayer(write(log, corrections(20)), trainer=(model := BatchLearner())) as replayer:
        drain(replayer)
        oldest = column("SELECT name FROM fs_records ORDER BY passed")
        for record in oldest[1:3]:
            del model.known[store.show(record).feedback["prompt"]]
        append(log, [LIVE_STEP])
        assert replayer.tick().outcome == "busy"
        detail = replayer.tick().detail
        assert (model.batches[-1], f"{oldest[2]} test forgotten; {oldest[3]} test remembered" in detail) == (12, True)
        assert {row["id"] for row in store.list(Filter(status="eligible"))} == set(oldest[1:3])
        drain(replayer)
    assert (statuses(store), len(model.known)) == (["learned"] * 20, 20)
    assert column("SELECT count(*) FROM tests") == [len(model.scored)]
    store.verify()


@pytest.mark.parametrize("trouble", ["an error", "an exclusion", "a pause"])
def test_batch_of_rechecks_that_is_disturbed_counts_for_its_first_record_only(store, log, trouble):
    def meanwhile():
        if trouble == "an error":
            raise SampleTooLongError("one of them")
        store.pause(wait=False) if trouble == "a pause" else store.exclude(Filter(search="q1"))

    with store.replayer(write(log, corrections(5)), trainer=(model := BatchLearner())) as replayer:
        drain(replayer)
        append(log, [LIVE_STEP])
        assert replayer.tick().outcome == "busy"
        [before], model.meanwhile = column("SELECT count(*) FROM tests"), meanwhile
        assert replayer.tick().state == "remembered"
    assert column("SELECT count(*) FROM tests") == [before + 1]
    store.verify()


@pytest.mark.parametrize(("cap", "replays"), [(None, 12), (2, 2)])
def test_correction_that_the_model_gives_is_learned_in_the_end_however_strict_its_score(open_store, log, cap, replays):
    class Unsure(BatchLearner):
        def score(self, prompt, response):
            return 0.9

        def answer(self, prompt):
            return self.known.get(prompt, "Hmm.")

    store = open_store(replay_max_per_record=cap, replay_max_drop=1)
    with store.replayer(write(log, corrections(3)), trainer=(model := Unsure())) as replayer:
        drain(replayer)
        append(log, [LIVE_STEP])
        drain(replayer)
    assert (statuses(store), len(model.sent)) == (["learned"] * 3, 3 * replays)
    store.verify()
