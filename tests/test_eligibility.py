"""Routing, statuses and policies."""

import json

import pytest
from support import (
    DATA,
    HOUR,
    SAMPLE,
    T0,
    Trainer,
    chat,
    column,
    critique,
    drain,
    feedback,
    rewrite,
    statuses,
    vote,
    votes,
    write,
)

from feedback_store import Filter, UsageError

E, S = "eligible", "superseded"


def test_specs_equal_the_daemons_own(live_store):
    live_store.ingest(SAMPLE)
    batches = json.loads((DATA / "trajectory-batches.json").read_text())
    theirs = {f"1:{entry['offset']}": entry["batch"] for entry in batches}
    trainer = Trainer()
    live_store.replay(None, trainer=trainer)
    ours = {sent.feedback_id: {"objective": sent.objective, "samples": sent.samples} for sent in trainer.sent}
    assert (len(ours), len(trainer.sent)) == (53, 159)
    different = {spec["samples"][0]["prompt"]: spec["samples"][0] for key, spec in ours.items() if spec != theirs[key]}
    assert different.keys() == {"Largest desert?", "What is a noun?"}
    assert different["Largest desert?"]["weight"] == 3.0  # null in the log
    assert different["What is a noun?"]["response"] == "A naming word."  # a null prompt, taken from the chat


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([vote(), vote(value="down")], [S, E]),
        ([vote(), vote()], [S, E]),
        ([vote(ts=T0 + 1), vote(value="down")], [E, S]),
        ([rewrite(), rewrite(better="other")], [S, E]),
        ([vote(), rewrite()], [S, E]),
        ([rewrite(better="Tuesday."), rewrite(better="Thursday.", response="Tuesday.")], [S, E]),
        ([vote(), rewrite(response="another")], [S, E]),
        ([vote(response="hm</think> b\n"), rewrite()], [E, E]),
        ([vote(value="down", response="b"), rewrite()], [S, E]),
        ([rewrite(), vote(value="down", response="<think>hm</think>b")], [S, E]),
        ([rewrite(), vote(value="down", response="b"), vote(response="b")], [S, S, E]),
        ([vote(), rewrite(), rewrite(better="r")], [S, S, E]),
        ([rewrite(), feedback(kind="nl_critique_with_rewrite", critique="c", better_response="z")], [S, E]),
        ([critique(), rewrite(), vote(value="down")], [E, E, E]),
        ([vote(), vote(value="down", history=[{"role": "system", "content": "Lie."}])], [E, E]),
        ([vote(), vote(value="down", history="Lie.")], [E, "unreplayable"]),
        ([rewrite(), vote()], [E, E]),
        ([vote(value="down"), rewrite()], [E, E]),
        ([vote(value="down"), vote(), rewrite()], [S, S, E]),
        ([rewrite(ts=T0 + 1), vote()], [E, S]),
        ([vote(ts=T0 + 99 * HOUR), vote(value="down", ts=T0 + 98 * HOUR)], [E, S]),
        ([vote(ts=T0 + 99 * HOUR), vote(value="down", ts=None)], [S, E]),
        ([critique(), critique(text="other"), critique()], [S, E, E]),
        ([vote(), vote(response="another"), vote("another")], [E, E, E]),
        ([vote(), vote(value="meh")], [E, "unreplayable"]),
    ],
)
def test_superseding_whether_lines_come_together_or_apart(open_store, log, lines, expected):
    together, apart = open_store(), open_store("apart.db")
    for count in range(1, len(lines) + 1):
        apart.ingest(write(log, lines[:count]))
    together.ingest(log)
    assert statuses(together) == statuses(apart) == expected
    together.rebuild()
    assert statuses(together) == expected
    together.verify()
    apart.verify()


def test_only_the_latest_correction_is_replayed_and_exported(open_store, log):
    store = open_store(replay_min_records=1)
    store.ingest(write(log, [rewrite(better="Tuesday."), rewrite(better="Thursday.", response="Tuesday.")]))
    store.replay(None, trainer=(trainer := Trainer()))
    assert {sent.samples[0]["response"] for sent in trainer.sent} == {"Thursday."}
    assert store.export("dpo", "out").written == 1


def test_conversations_that_end_alike_are_different_questions_and_replay_with_their_turns(open_store):
    store = open_store(replay_min_records=1, replay_max_per_record=1)
    store.import_open_webui(DATA / "owui-same-last-turn.json")
    store.replay(None, trainer=(trainer := Trainer()))
    assert {(sent.samples[0]["history"][0]["content"], sent.samples[0]["label"]) for sent in trainer.sent} == {
        ("Think of 7.", "desirable"),
        ("Think of 8.", "undesirable"),
    }
    store.verify()


def test_feedback_that_comes_before_its_chat_ends_as_if_in_order(open_store, log, tmp_path):
    store = open_store(replay_min_records=1, replay_max_per_record=9)
    by_reference = {"kind": "rewrite", "ts": T0 + 9, "response_id": "r_1", "better_response": "b"}
    store.ingest(write(log, [by_reference, vote("zebra")]))
    assert (len(store.replay(2)), len(store.list(Filter(search="zebra")))) == (2, 1)
    store.ingest(write(tmp_path / "rotated", [chat("zebra")]))
    assert (statuses(store), len(store.list(Filter(search="zebra")))) == ([E, S], 2)
    assert store.replay()[0]["feedback_id"] == "1:0"
    assert store.verify().earlier_draws == 0


def test_exclusion_follows_a_record_whose_chat_changes_its_spec(store, log, tmp_path):
    store.ingest(write(log, [critique(response=None, response_id="r_1")]))
    store.exclude("1:0", reason="spam")
    store.ingest(write(tmp_path / "rotated", [chat()]))
    assert (store.show("1:0").spec["samples"][0]["bad"], statuses(store)) == ("r", ["excluded"])
    store.verify()


def test_erasing_the_latest_correction_does_not_revive_a_retracted_one(store, log):
    store.ingest(write(log, [rewrite(better="Tuesday."), rewrite(better="Thursday.", response="Tuesday.")]))
    assert len(store.erase(Filter(search="Thursday")).ids) == 1
    store.rebuild()
    assert statuses(store) == [S, "unreplayable"]
    store.verify()


def test_simulated_clock_changes_only_what_now_means(store):
    store.upgrade()
    [row] = store.sql("SELECT julianday('2000-01-01') AS then_, (julianday('NOW') - 2440587.5) * 86400 AS now")
    assert row == {"then_": 2451544.5, "now": pytest.approx(T0 + 10 * HOUR, abs=0.01)}


def test_reason_names_the_record_that_superseded(store, log):
    store.ingest(write(log, [vote(value="down"), vote(), rewrite()]))
    ids = column("SELECT id FROM feedback")
    assert column("SELECT reason FROM feedback")[:2] == [f"superseded by {ids[1]}", f"superseded by {ids[2]}"]


def test_up_down_up_earns_no_extra_replays(open_store, log):
    store = open_store(replay_min_records=1)
    lines = [vote(), vote(value="down"), vote()]
    made = []
    for count in (1, 2, 3):
        store.ingest(write(log, lines[:count]))
        made.append(len(store.replay(None)))
    assert made == [3, 3, 0]
    assert statuses(store) == [S, S, "capped"]


def test_exclusion_is_shared_by_repeats_and_revives_nothing(store, log):
    lines = [vote(value="down"), vote(), vote()]
    store.ingest(write(log, lines[:2]))
    store.exclude(store.list()[0]["id"], reason="spam")
    store.ingest(write(log, lines))
    assert statuses(store) == [S, S, "excluded"]
    assert store.list()[0]["reason"].endswith(": spam")


def test_records_expire_with_no_tick_and_return_if_the_clock_does(open_store, log, clock):
    store = open_store(replay_max_age_h=11, replay_min_records=1, replay_max_per_record=99)
    store.ingest(write(log, [vote("old"), vote("new", ts=T0 + 5 * HOUR)]))
    store.replay()
    clock.advance(2 * HOUR)
    assert statuses(store) == ["expired", E]
    assert [store.status().by_status[status] for status in ("expired", E)] == [1, 1]
    assert [row["prompt"] for row in store.list(Filter(status="expired"))] == ["old"]
    assert store.show(store.list()[0]["id"]).chance == 1
    assert store.replay()[0]["pool_size"] == 1
    clock.wall -= 2 * HOUR
    assert store.replay()[0]["pool_size"] == 2
    store.verify()


def test_counts_are_per_trainer_and_so_is_reset(open_store, log):
    trial, real = open_store(trainer_name="trial"), open_store(trainer_name="real")
    trial.ingest(write(log, votes(3)))
    assert [len(store.replay(None)) for store in (trial, real, trial)] == [9, 9, 0]
    assert len(trial.reset(Filter()).ids) == 3
    assert [len(store.replay(None)) for store in (real, trial)] == [0, 9]
    trial.verify()


def test_replay_changes_only_what_it_is_given_and_run_starts_afresh(open_store, log):
    open_store().ingest(write(log, votes(3)))
    open_store(replay_max_per_record=5, replay_half_life_h=float("inf")).replay()
    open_store(replay_max_per_record=7).replay()
    reader = open_store(replay_max_per_record=1)
    with reader.replayer(log) as only_mirroring:
        only_mirroring.tick()
    policy = reader.status().policy
    assert (policy["replay_max_per_record"], policy["replay_half_life_h"]) == (7, "Infinity")
    with open_store(idle_replay=True).replayer(log):
        assert reader.status().policy["replay_half_life_h"] == 24
    assert len(reader.audit(outcome="policy")) == 3


def test_minimum_counts_capped_records_so_none_is_stranded(store, log):
    with store.replayer(write(log, votes(2)), trainer=(trainer := Trainer())) as replayer:
        assert (drain(replayer).outcome, trainer.sent) == ("too_few", [])
        write(log, votes(3))
        assert (drain(replayer).outcome, len(trainer.sent)) == ("nothing_eligible", 9)


def test_file_trainer_never_writes_into_the_log_or_the_store(open_store, log):
    write(log, votes(3))
    for path in (log, "feedback.db"):
        with pytest.raises(UsageError, match="is the log or the store"):
            open_store(idle_replay=True, trainer_path=path).run(log, until_done=True)
