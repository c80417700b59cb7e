"""Full disks, locks, damage and other processes."""

import os
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support import EAGER, Trainer, append, chat, cli, column, drain, lines_of, mirrored, query, votes, wait_for, write

from feedback_store import Outcome, StoreError
from feedback_store.db import engine

UNLIMITED = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)


def bulk(count):
    return [chat(str(number), "x" * 2000) for number in range(count)]


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def test_ingest_on_a_full_disk_writes_nothing_half(log):
    cli("ingest", write(log, votes(3)))
    append(log, bulk(2000))
    assert "free space" in cli("ingest", log, status=1, preexec_fn=limit_files_to(2**20)).stderr
    assert len(mirrored()) == 3
    cli("ingest", log)
    cli("verify", log)


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit")
def test_run_carries_on_once_there_is_space(start, log):
    process = start("run", write(log, votes(3)), *EAGER)
    next(line for line in process.stdout if "nothing_eligible" in line)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    append(log, votes(2, "more"))
    assert "free space" in next(line for line in process.stdout if "error" in line)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, UNLIMITED)
    next(line for line in process.stdout if "nothing_eligible" in line)
    assert column("SELECT replays FROM feedback") == [3] * 5
    cli("verify", log)


def test_file_trainer_on_a_full_disk_leaves_no_half_line(start, log):
    output = write(Path("feedback.replays.jsonl"), [b"x" * (2**23 - 10) + b"\n"])
    process = start("run", write(log, votes(3)), *EAGER, preexec_fn=limit_files_to(2**23))
    assert "refused: cannot write" in next(line for line in process.stdout if "replayed" in line)
    process.terminate()
    assert (process.wait(), output.stat().st_size) == (0, 2**23 - 9)
    assert column("SELECT sum(replays) FROM feedback") == [0]


def test_read_only_folder(start):
    folder = Path(tempfile.mkdtemp())  # pytest's own folders are closed to other users
    log = write(folder / "log", votes(3))
    cli("ingest", log, "--db", folder / "old.db")
    (folder / "old.db").chmod(0o644)
    folder.chmod(0o555)
    # Permissions do not bind root, so load the program and then become nobody.
    program = """import os, feedback_store.cli as cli, feedback_store.upgrading.migrating as _
cli.app(["db", "current", "--db", os.environ["OLD"]], standalone_mode=False)
os.getuid() or os.seteuid(65534)
cli.app()"""
    for name in ("new.db", "old.db"):
        process = start(
            *("ingest", log, "--db", folder / name),
            command=[sys.executable, "-c", program],
            env=os.environ | {"OLD": str(folder / "old.db")},
        )
        error = process.communicate()[1].splitlines()[-1]
        assert (process.returncode, error[:6]) == (1, "error:")
        assert "Permission denied" in error or "writable" in error
    folder.chmod(0o700)
    shutil.rmtree(folder)


def test_writers_wait_for_a_lock(store, log):
    store.ingest(write(log, votes(3)))
    append(log, votes(1, "more"))
    with closing(sqlite3.connect("feedback.db", check_same_thread=False)) as other:
        for write_something in (lambda: store.ingest(log).lines, lambda: len(store.replay())):
            other.execute("BEGIN IMMEDIATE")
            threading.Timer(0.3, other.commit).start()
            assert write_something() == 1


def test_answer_that_met_a_locked_store_is_recorded_later(store, log, monkeypatch):
    monkeypatch.setattr(engine, "BUSY_TIMEOUT_S", 0.05)
    trainer = Trainer()
    with (
        store.replayer(write(log, votes(3)), trainer=trainer) as replayer,
        closing(sqlite3.connect("feedback.db")) as other,
    ):
        replayer.tick()
        trainer.train = lambda replay: other.execute("BEGIN IMMEDIATE") and Outcome("trained", loss=7)
        assert "locked by another program" in replayer.tick().detail
        other.rollback()
        del trainer.train
        assert drain(replayer).outcome == "nothing_eligible"
    assert query("SELECT state, loss FROM replays")[0] == ("trained", 7)


@pytest.mark.parametrize(("offset", "cause"), [(0, "not an SQLite database"), (16384, "is damaged")])
def test_corrupt_store_is_named_and_left_alone(log, offset, cause):
    cli("ingest", write(log, votes(3)))
    store = Path("feedback.db")
    damaged = store.read_bytes()[:offset].ljust(store.stat().st_size, b"\xff")
    store.write_bytes(damaged)
    for command in (["status"], ["verify"], ["ingest", log], ["run", log]):
        assert cause in cli(*command, status=1).stderr
    assert store.read_bytes() == damaged


def test_run_carries_on_when_a_damaged_store_is_restored(store, log):
    with store.replayer(write(log, votes(3)), trainer=Trainer()) as replayer:
        replayer.tick()
        store.backup("backup.db")
        store.close()
        Path("feedback.db").write_bytes(b"\xff" * 50_000)
        assert "restore a backup" in replayer.tick().detail
        Path("backup.db").replace("feedback.db")
        assert drain(replayer).outcome == "nothing_eligible"


def test_parallel_ingests_and_readers_never_fail_run(start, log):
    run = start("run", write(log, votes(3)), *EAGER)
    next(line for line in run.stdout if "nothing_eligible" in line)
    append(log, bulk(15_000) + votes(5, "more"))
    others = [start("ingest", log), start("ingest", log), start("list", "--search", "q1"), start("verify")]
    assert [process.wait() for process in others] == [0] * 4
    wait_for(lambda: column("SELECT sum(replays) FROM feedback") == [24])
    run.send_signal(signal.SIGINT)
    assert run.wait() == 0
    assert "error" not in column("SELECT outcome FROM decisions")
    assert mirrored() == lines_of(log.read_bytes())


def test_wal_shrinks_after_a_long_reader(store, log):
    with store.replayer(write(log, votes(3))) as replayer, closing(sqlite3.connect("feedback.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        append(log, bulk(25_000))
        store.ingest(log)
        assert store.status().wal_bytes > 50e6
        reader.rollback()
        for _ in range(3):
            replayer.tick()
        assert store.status().wal_bytes <= 2**25


def test_stalled_export_holds_no_transaction(store, log):
    store.ingest(write(log, votes(2000)))
    chunks = iter(store.stream_export("jsonl"))
    next(chunks)
    store.add_feedback("binary", prompt="p", response="r", value="up")
    assert query("PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]


def test_read_commands_create_no_store(store):
    for read in (store.status, store.list, store.audit, store.verify, store.revision, store.replay, store.pause):
        with pytest.raises(StoreError, match="there is no store"):
            read()
    assert list(Path().iterdir()) == []
