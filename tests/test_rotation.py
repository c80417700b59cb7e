"""A log is known by its content, whatever happens to the file."""

import gzip
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import T0, Trainer, append, chat, cli, column, drain, encode, query, vote, votes, wait_for, write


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


def stretch(number, count=4):
    """What a writer logs between two rotations."""
    return votes(count, f"part{number}-", start=T0 + 100 * number)


def follow_to_the_end(store, log):
    with store.replayer(log) as replayer:
        wait_for(lambda: replayer.tick().detail == "replay is off")


def prompts():
    return column("SELECT prompt FROM feedback ORDER BY key")


def put(name, lines):
    write(Path(name), [gzip.compress(encode(lines))] if name.endswith(".gz") else lines)


@pytest.mark.parametrize(
    "names",
    [
        ["trajectory.jsonl.11.gz", "trajectory.jsonl.10.gz", *(f"trajectory.jsonl.{n}" for n in range(9, 0, -1))],
        ["trajectory.jsonl-20261230.gz", "trajectory.jsonl-20261231.gz", "trajectory.jsonl-20270101"],
        ["trajectory.jsonl.2026-12-31", "trajectory.jsonl.2027-01-01"],
        ["trajectory.2.jsonl.gz", "trajectory.1.jsonl"],
    ],
    ids=lambda names: names[0],
)
def test_run_finds_the_rest_in_rotated_files_in_order(store, log, names):
    follow_to_the_end(store, write(log, stretch(0)[:2]))
    for number, name in enumerate([*names, log.name]):
        put(name, stretch(number))
    follow_to_the_end(store, log)
    assert prompts() == [line["prompt"] for number in range(len(names) + 1) for line in stretch(number)]
    assert store.status().gaps == 0


def test_rest_is_found_even_if_the_new_file_was_ingested_first(store, log):
    store.ingest(write(log, stretch(0)[:2]))
    put("trajectory.jsonl.1", stretch(0))
    store.ingest(write(log, stretch(1)))
    follow_to_the_end(store, log)
    assert per_log() == [4, 4]


def test_neighbours_that_are_other_logs_stay_out(store, log):
    put("trajectory.jsonl.5", votes(3, "before we began", start=T0 - 999))
    follow_to_the_end(store, write(log, stretch(0)[:2]))
    put("trajectory.jsonl.2", stretch(0))
    put("trajectory.jsonl.1", [vote("another daemon", ts=T0 + 1), vote("another daemon", ts=T0 + 500)])
    for name in ("trajectory-2.jsonl", "trajectory.jsonl.bak", "other.jsonl.1"):
        put(name, votes(2, name, start=T0 + 50))
    follow_to_the_end(store, write(log, stretch(1)))
    assert prompts() == [line["prompt"] for line in stretch(0) + stretch(1)]
    assert "trajectory.jsonl.1 was left out" in store.status().last_gap


@pytest.mark.parametrize(
    ("rotated", "said"),
    [
        ({"trajectory.jsonl.3": 0, "trajectory.jsonl.1": 2}, "the rotated file number 2 is not there"),
        ({"trajectory.jsonl.1": 2}, "no rotated file holds log 1 any more"),
    ],
)
def test_rotated_file_that_is_gone_is_reported_once(store, log, rotated, said):
    follow_to_the_end(store, write(log, stretch(0)[:2]))
    for name, number in rotated.items():
        put(name, stretch(number))
    write(log, stretch(3))
    for _ in range(2):
        follow_to_the_end(store, log)
    assert prompts()[-8:] == [line["prompt"] for line in stretch(2) + stretch(3)]
    assert [said in entry.detail for entry in store.audit(outcome="gap")] == [True]
    assert said in cli("status").stdout


@pytest.mark.parametrize("keeps_its_offset", [False, True])
def test_bytes_that_are_provably_gone_are_counted(store, log, keeps_its_offset):
    follow_to_the_end(store, write(log, [*stretch(0), *([] if keeps_its_offset else [b'{"kind": "half a lin'])]))
    hole = [bytes(len(encode(stretch(0))) + 20)] if keeps_its_offset else []
    follow_to_the_end(store, write(log, [*hole, *stretch(1)]))
    status = store.status()
    assert (status.records, status.bad_lines, status.gaps, status.lost_bytes) == (8, 0, 1, 20)
    store.verify(log)


def test_long_run_of_nuls_hides_no_line(store, log):
    assert store.ingest(write(log, [bytes(20 * 2**20), *votes(2), bytes(9), vote()])).feedback == 3


def test_run_on_a_path_that_never_existed_is_unhealthy(store, log):
    with store.replayer(log) as replayer:
        replayer.tick()
        assert (store.status().healthy, "does not exist yet" in store.status().summary) == (False, True)
        log.touch()
        replayer.tick()
        assert store.status().healthy


WRITER = """
import json, sys, time
for number in range(6000):
    with open(sys.argv[1], "a") as log:
        print(json.dumps({"kind": "inference", "ts": time.time(), "prompt": str(number)}), file=log, flush=True)
    time.sleep(0.0003)
"""


@pytest.mark.skipif(not shutil.which("logrotate"), reason="needs logrotate")
@pytest.mark.parametrize("live", [True, False], ids=["live", "stopped"])
@pytest.mark.parametrize(
    "options", ["nocreate", "copytruncate", "copytruncate\ncompress", "compress\ndateext\ndateformat -%s"]
)
def test_no_line_that_logrotate_keeps_is_lost_under_a_fast_writer(live_store, start, log, options, live):
    rules = write(Path("rules"), [f"{log} {{\nrotate 99\nmissingok\n{options}\n}}\n".encode()])
    rules.chmod(0o644)
    follow_to_the_end(live_store, write(log, [chat("first", ts=time.time())]))
    run = live and start("run", log, "--poll-interval", 0.3)
    writer = start(log, command=[sys.executable, "-c", WRITER])
    while writer.poll() is None:
        time.sleep(1.05 if "dateext" in options else 0.2)
        subprocess.run(["logrotate", "--force", "--state", "state", rules], check=True)
    if run:
        run.terminate()
        assert run.wait() == 0
    follow_to_the_end(live_store, log)
    kept = [
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in Path().glob("trajectory*")
    ]
    lines = [line for content in kept for line in content.decode().splitlines()]
    stored = column("SELECT raw FROM events")
    assert (set(lines) - set(stored), len(stored) - len(set(stored)), len(lines) > 2000) == (set(), 0, True)
