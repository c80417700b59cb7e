"""`run` erases text that is past its time."""

import sqlite3
import time
from contextlib import closing

from support import T0, Anchored, append, chat, cli, column, drain, holds_a_secret, query, rewrite, vote, write

from feedback_store import Filter

DAY = 86_400


def work(replayer):
    replayer.tick()
    while not replayer.caught_up:
        assert replayer.tick().outcome != "error"


def readable():
    return column("SELECT kind FROM events WHERE NOT erased ORDER BY key")


def test_each_kind_of_line_goes_when_its_time_is_up(open_store, log, clock):
    store = open_store(keep_chats_days=2, keep_feedback_days=5, replay_min_records=1)
    by_reference = {"kind": "binary", "ts": T0, "value": "up", "response_id": "lent"}
    lines = [chat("secret chat"), chat("secret, and lent", response_id="lent"), by_reference, rewrite("secret fix")]
    lines += [{"kind": "train_step", "ts": T0}, {"kind": "train_error", "ts": T0, "error": "secret"}]
    with store.replayer(write(log, lines), trainer=Anchored()) as replayer:
        drain(replayer)
        assert len(store.list(Filter(search="secret"))) == 2
        for days, left in ((1, 6), (1, 4), (3, 0)):
            clock.advance(days * DAY)
            work(replayer)
            assert len(readable()) == left
            assert left != 4 or readable() == ["inference", "binary", "feedback", "train_step"]
            store.verify(log)
    assert (holds_a_secret(), len(store.audit(outcome="expire"))) == (False, 2)


def test_nothing_expires_by_default_and_a_shorter_period_applies_to_what_is_there(log):
    write(log, [chat("secret", ts=time.time() - 400 * DAY), vote("kept", ts=0.5), chat(ts=time.time())])
    for options, left in (([], 3), (["--keep-chats", 500], 3), (["--keep-chats", 30], 2)):
        cli("run", log, "--until-done", "--poll-interval", 0.01, *options)
        assert len(readable()) == left
    assert not holds_a_secret()


def test_old_lines_that_arrive_late_or_again_expire_too(open_store, log, clock, tmp_path):
    store = open_store(keep_chats_days=1)
    with store.replayer(write(log, [chat(ts=clock.time())])) as replayer:
        work(replayer)
        append(log, [chat("secret", ts=T0 - 9 * DAY)])
        store.ingest(write(tmp_path / "older", [chat("secret too", ts=T0 - 9 * DAY)]))
        clock.advance(61)
        work(replayer)
    assert (readable(), holds_a_secret()) == (["inference"], False)


def test_under_a_steady_flow_the_store_grows_only_by_its_tombstones(open_store, log, clock):
    store, sizes = open_store(keep_chats_days=2, keep_feedback_days=2), []
    with store.replayer(write(log, [])) as replayer:
        for day in range(12):
            said = [chat(f"{day} {n}", f"word{n} " * 250, f"{day} {n}", clock.time()) for n in range(300)]
            append(
                log, [*said, *(vote(line["prompt"], response=line["response"], ts=line["ts"]) for line in said[::10])]
            )
            work(replayer)
            assert len(store.list(Filter(search="word10"))) == min(day + 1, 2)
            clock.advance(DAY)
            sizes += column("PRAGMA page_count")
    assert (sizes[-1] - sizes[3]) * 16_384 / (8 * 330) < 250  # bytes for each line, of which the log has 2,000
    store.verify(log)


def test_open_reader_holds_up_neither_expiry_nor_the_tick(open_store, log, clock):
    store = open_store(keep_chats_days=1)
    store.ingest(write(log, [chat("secret"), chat("secret too", ts=clock.time())]))
    with store.replayer(log) as replayer, closing(sqlite3.connect("feedback.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        for _ in range(2):
            clock.advance(0.75 * DAY)
            work(replayer)
        assert (readable(), holds_a_secret()) == ([], True)
        reader.rollback()
        clock.advance(61)
        work(replayer)
    assert (holds_a_secret(), query("PRAGMA integrity_check")) == (False, [("ok",)])
