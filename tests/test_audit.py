"""The timeline, and verify on sound and damaged stores."""

import time

import pytest
from support import Trainer, append, chat, cli, cli_json, column, drain, query, rewrite, vote, votes, write

from feedback_store import Filter, MismatchError, Outcome, UsageError


def test_timeline_tells_the_whole_story_in_order(store, log, clock):
    with store.replayer(write(log, votes(3)), trainer=Trainer()) as replayer:
        replayer.tick()
        replayer.tick()
        store.pause("lunch")
        for _ in range(3):
            clock.advance(10)
            replayer.tick()
        store.exclude("1:0", reason="spam")
        store.resume()
    story = ["started", "policy", "new_log", "busy", "replayed", "pause", "held", "exclude", "resume", "stopped"]
    assert [entry.outcome for entry in store.audit()] == story
    assert [entry.outcome for entry in store.audit(since="5s")] == story[6:]  # the run of skips began earlier
    assert [entry.outcome for entry in store.audit(until=clock.time())] == story[:7]
    assert [entry.outcome for entry in store.audit(limit=2)] == story[-2:]
    assert [entry.loss for entry in store.audit(outcome="Trained")] == [0.5]
    with pytest.raises(UsageError, match="should be one of"):
        store.audit(outcome="trianed")


@pytest.mark.parametrize(
    ("answer", "lasts"), [(Outcome("trained"), 0), (Outcome("unknown"), 600), (Outcome("enqueued", "b1"), 600)]
)
def test_replay_sent_before_the_window_counts_while_in_flight(store, log, clock, answer, lasts):
    with store.replayer(write(log, votes(3)), trainer=Trainer(answer)) as replayer:
        replayer.tick()
        replayer.tick()
    sent = clock.time()
    assert [len(store.replays_touching(since=sent + delay)) for delay in (lasts, lasts + 1)] == [1, 0]
    assert store.replays_touching(until=sent) == []


def test_expect_none(live_store, log):
    with live_store.replayer(write(log, votes(3)), trainer=Trainer(Outcome("refused"))) as replayer:
        drain(replayer)
    cli("audit", "--since", "1h", "--expect-none")
    cli("replay", "--trainer", "file")
    assert "1 replay may have touched" in cli("audit", "--expect-none", "--outcome", "pause", status=1).stderr
    cli("audit", "--since", time.time(), "--expect-none")
    assert [entry["state"] for entry in cli_json("audit", "--outcome", "replayed")] == ["refused", "enqueued"]


@pytest.fixture
def used(open_store, log):
    store = open_store()
    store.ingest(write(log, [chat(), *votes(8), rewrite("q1"), vote("q2", "down")]))
    with store.hold():
        pass
    store.replay(12)
    store.exclude(Filter(search="q3"))
    store.verify(log)
    return store


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (
            """UPDATE fs_draws SET (record, item, digest) = (
                SELECT record, item, digest FROM fs_draws AS other WHERE other.record != fs_draws.record
            ) WHERE number = 1""",
            "replay 1 .*picks another record",
        ),
        ("UPDATE fs_draws SET probability = 0.9 WHERE number = 3", "replay 3 .*probability"),
        ("UPDATE fs_draws SET pool_size = 99 WHERE number = 3", "the pool held"),
        ("UPDATE fs_draws SET digest = 'x' WHERE number = 3", "another spec"),
        ("DELETE FROM fs_draws WHERE number = 5", "step 5 is missing"),
        ("DELETE FROM fs_draws WHERE number = 12", "step 12 of 12 is missing"),
        ("UPDATE fs_draws SET state = 'refused' WHERE number = 12", "stored as"),
        ("UPDATE fs_lines SET raw = CAST(replace(raw, 'r_1', 'r_2') AS BLOB)", "line 1:0 was changed"),
        ("DELETE FROM fs_lines WHERE kind = 'inference'", "lines all"),
        ("DELETE FROM fs_lines WHERE id = (SELECT min(id) FROM fs_records)", "is missing"),
        ("UPDATE fs_records SET time = time - 1", "record"),
        ("UPDATE fs_records SET standing = 'open' WHERE standing = 'excluded'", "standing"),
        ("UPDATE fs_draws SET record_name = '1:0' WHERE number = 3", "the id of a step's record"),
        ("UPDATE fs_records SET superseded_by = id WHERE standing = 'superseded'", "does not supersede it"),
        ("UPDATE fs_records SET reason = 'erased' WHERE standing = 'excluded'", "reason"),
        ("DELETE FROM fs_chats", "the chats that anchor steps"),
        ("UPDATE fs_items SET replays = 0", "count"),
        ("UPDATE fs_tree SET weight = weight * 1.001 WHERE level = 2", "level 2"),
        ("UPDATE fs_tallies SET records = records + 1", "tally"),
        ("DELETE FROM fs_journal WHERE action = 'release'", "paused or held"),
        (
            """UPDATE fs_journal SET detail = json_set(detail, '$.replay_max_per_record', 1) WHERE action = 'policy'""",
            "replay ",
        ),
    ],
)
def test_verify_names_the_damage(used, damage, named):
    query(damage)
    with pytest.raises(MismatchError, match=named):
        used.verify()


def test_verify_compares_with_the_log(used, log, tmp_path):
    append(log, [b"{}\n"])
    assert used.verify(log).unmirrored_bytes == {str(log): 4}
    log.write_bytes(log.read_bytes().replace(b"q5", b"Q5"))
    [offset] = column("SELECT byte_offset FROM feedback WHERE prompt = 'q5'")
    assert f"differs from log 1 at byte {offset}" in cli("verify", log, status=1).stderr
    with pytest.raises(MismatchError, match="no mirrored log"):
        used.verify(write(tmp_path / "other", votes(1, "other")))
