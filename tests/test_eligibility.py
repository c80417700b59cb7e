"""Routing, statuses and policies."""

import json

import pytest
from support import DATA, HOUR, SAMPLE, T0, Trainer, column, critique, drain, rewrite, statuses, vote, votes, write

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
        ([rewrite(), vote()], [E, E]),
        ([vote(value="down"), rewrite()], [E, E]),
        ([vote(value="down"), vote(), rewrite()], [S, S, E]),
        ([rewrite(ts=T0 + 1), vote()], [E, S]),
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
