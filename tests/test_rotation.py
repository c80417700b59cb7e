"""A log is known by its content, whatever happens to the file."""

import gzip

import pytest
from support import Trainer, append, column, drain, encode, query, vote, votes, write


def per_log():
    return column("SELECT count(*) FROM events GROUP BY log")


def test_moved_gzipped_and_earlier_copies_are_the_same_log(store, log, tmp_path):
    store.ingest(write(log, votes(5)))
    assert store.ingest(write(tmp_path / "earlier", [encode(votes(4))[:-20]])).lines == 0
    assert store.ingest(write(tmp_path / "moved", votes(6))).lines == 1
    assert store.ingest(write(tmp_path / "log.gz", [gzip.compress(encode(votes(8)))])).lines == 2
    assert per_log() == [8]


def test_reused_inode_is_a_new_log_with_fresh_counts(store, log):
    store.ingest(write(log, votes(10)))
    store.replay(None)
    inode = log.stat().st_ino
    store.ingest(write(log, votes(15, "other")))
    assert log.stat().st_ino == inode
    assert query("SELECT log, count(*), sum(replays) FROM feedback GROUP BY log") == [(1, 10, 30), (2, 15, 0)]


@pytest.mark.parametrize("written", [3, 10, 20])
def test_copy_truncate_is_noticed_even_if_the_file_outgrows_the_position(store, log, written):
    with store.replayer(write(log, votes(10))) as replayer:
        replayer.tick()
        write(log, votes(written, "z"))
        replayer.tick()
        replayer.tick()
    assert per_log() == [10, written]
    assert len(store.audit(outcome="new_log")) == 2


def test_restored_backup_that_grows_again_forks(store, log, tmp_path):
    original = write(tmp_path / "original", votes(10))
    with store.replayer(write(log, votes(10)), trainer=Trainer()) as replayer:
        drain(replayer)
        write(log, votes(5))
        drain(replayer)
        assert per_log() == [10]
        append(log, votes(8, "new"))
        drain(replayer)
    assert per_log() == [10, 8]
    assert column("SELECT min(byte_offset) FROM events WHERE log = 2") == [len(encode(votes(5)))]
    assert column("SELECT count(*) FROM replays") == [3 * 18]
    append(original, [vote("later")])
    assert (store.ingest(original).log, store.ingest(log).lines) == (1, 0)
    store.verify(original, log)


def test_fork_of_a_fork(store, log):
    for lines in (
        votes(4),
        votes(3) + votes(3, "b"),
        votes(3) + votes(2, "b") + votes(2, "c"),
        votes(1) + votes(1, "d"),
    ):
        store.ingest(write(log, lines))
        store.verify(log)
    assert per_log() == [4, 3, 2, 1]


def test_renamed_file_is_read_until_it_has_been_quiet_for_a_minute(store, log, clock):
    with store.replayer(write(log, votes(2))) as replayer:
        replayer.tick()
        old = log.rename("trajectory.jsonl.1")
        write(log, votes(1, "new"))
        for name, pause in (("a", 59), ("b", 59), ("c", 61), ("too late", 0)):
            append(old, [vote(name)])
            replayer.tick()
            clock.advance(pause)
            replayer.tick()
    assert (per_log(), store.status().waiting_bytes) == ([5, 1], 0)
    assert store.ingest(old).lines == 1


def test_log_that_does_not_exist_yet_holds_replay_back(store, log):
    for line in votes(3):
        store.add_feedback("binary", prompt=line["prompt"], response="r", value="up")
    with store.replayer(log, trainer=Trainer()) as replayer:
        decision = replayer.tick()
        assert (decision.outcome, decision.detail) == ("catching_up", f"{log} does not exist yet")
        log.touch()
        assert drain(replayer).outcome == "nothing_eligible"


def test_mistyped_path_does_not_become_the_followed_log(store, log):
    for path in (write(log, votes(3)), "mistyped"):
        with store.replayer(path) as replayer:
            replayer.tick()
    assert (store.status().log, len(store.replay())) == (str(log), 1)


def test_log_that_vanishes_resumes(store, log, clock):
    with store.replayer(write(log, votes(3))) as replayer:
        replayer.tick()
        log.unlink()
        for _ in range(3):
            clock.advance(100)
            assert replayer.tick().outcome == "disabled"
        write(log, votes(5))
        replayer.tick()
    assert per_log() == [5]


def test_following_survives_a_file_that_is_no_log(store, log):
    with store.replayer(write(log, votes(1))) as replayer:
        replayer.tick()
        write(log, [b"a,b\n"])
        assert "CSV" in replayer.tick().detail
        write(log, votes(2, "new"))
        assert replayer.tick().outcome == "disabled"
    assert per_log() == [1, 2]


def test_log_that_is_replaced_in_the_middle_of_an_ingest_is_not_spliced(open_store, log):
    old, new = ([vote(f"{name}{number}", response="x" * 10**5) for number in range(200)] for name in ("a", "bb"))
    pending = [new]
    store = open_store(progress=lambda *_: pending and write(log, pending.pop()))
    assert store.ingest(write(log, old)).bad_lines == 0
    assert query("SELECT DISTINCT log, substr(prompt, 1, 1) FROM feedback") == [(1, "a"), (2, "b")]
    assert per_log()[1] == 200
