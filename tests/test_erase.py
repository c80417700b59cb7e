"""Erased text is in no byte of the store, and does not come back."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from support import T0, Trainer, chat, cli, column, encode, rewrite, statuses, vote, votes, write
from test_export_import import export_of, exported, rating

from feedback_store import Filter, Outcome, StoreError
from feedback_store.db import engine

ASKED, ANSWER, BETTER = "secretprompt é", "secretanswer " * 3000, "secretbetter"
LINES = [
    chat(ASKED, ANSWER),
    vote(ASKED, "down", response=ANSWER),
    {"kind": "nl_critique", "ts": T0, "response_id": "r_1", "critique": "secretcritique"},
    rewrite(ASKED, BETTER, response=ANSWER),
    {"kind": "eval_point", "ts": T0, "prompt": ASKED, "response": BETTER},
    encode([vote(ASKED)])[:-9] + b"\n",
    *votes(3),
]


def holds_a_secret():
    # Closing a descriptor here would drop this process's locks on the store, so another process reads it.
    return bool(
        subprocess.run("cat feedback.db feedback.db-wal | grep -ac secret", shell=True, capture_output=True).stdout
        != b"0\n"
    )


@pytest.fixture
def erased(store, log):
    store.ingest(write(log, LINES))
    store.replay(4, trainer=Trainer(Outcome("failed", error="no")))
    store.replay(None, trainer=Trainer(Outcome("trained", error=None)))
    store.exclude(Filter(search=BETTER))
    assert holds_a_secret()
    return store.erase(Filter(search=BETTER))


def test_erase_reaches_the_group_its_chats_the_index_and_the_wal(erased, store, log):
    assert (len(erased.ids), erased.other_lines) == (3, 3)
    assert not holds_a_secret()
    assert statuses(store) == ["unreplayable"] * 3 + ["capped"] * 3
    assert [len(store.list(Filter(search=word))) for word in (BETTER, "q1")] == [0, 1]
    assert len(store.show(erased.ids[0]).replays) == 3
    assert store.verify(log).draws == 18


def test_no_copy_of_the_log_brings_it_back(erased, store, log, tmp_path):
    assert store.ingest(log).lines == 0
    resaved = [
        line if isinstance(line, bytes) else json.dumps(line, sort_keys=True).encode() + b"\r\n" for line in LINES
    ]
    assert store.ingest(write(tmp_path / "resaved", resaved)).lines == len(LINES)
    assert not holds_a_secret()
    store.verify(tmp_path / "resaved")


def test_new_feedback_on_the_same_chat_is_kept(erased, store, clock):
    clock.advance(1)
    assert (
        store.show(store.add_feedback("binary", prompt=ASKED, response=ANSWER, value="up")).feedback["prompt"] == ASKED
    )
    store.verify()


def test_trainers_error_that_quotes_the_sample_goes_too(open_store, log):
    store = open_store(replay_min_records=1)
    store.ingest(write(log, [vote(ASKED)]))
    store.replay(trainer=Trainer(Outcome("failed", error=f"cannot train on {ASKED}")))
    store.erase("1:0")
    assert not holds_a_secret()


def test_erased_turn_leaves_later_ratings_of_the_conversation(store):
    first, second = rating("a", turns=(ASKED, ANSWER)), rating("b", turns=(ASKED, ANSWER, "next", "fine"))
    store.import_open_webui(export_of(first, second))
    store.erase(Filter(search="secretprompt"))
    assert store.import_open_webui(export_of(first, second, second | {"updated_at": T0 + 1})).added == 1
    assert not holds_a_secret()
    later = store.show(store.list()[0]["id"])
    assert [turn["content"] for turn in later.history] == ["[erased]", "[erased]"]
    assert (later.feedback["prompt"], later.feedback["reason"]) == (
        "next",
        "an earlier turn of its conversation was erased",
    )
    assert exported(store, "kto")[0] == []
    store.verify()


def test_open_reader_is_reported_and_a_second_erase_finishes(store, log, monkeypatch):
    monkeypatch.setattr(engine, "BUSY_TIMEOUT_S", 0.05)
    store.ingest(write(log, LINES))
    with closing(sqlite3.connect("feedback.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM events").fetchall()
        with pytest.raises(StoreError, match="run `erase` again"):
            store.erase(Filter(search=BETTER))
    store.erase(Filter(search=BETTER))
    assert not holds_a_secret()


def test_command_asks_first_and_says_what_it_cannot_reach(log):
    cli("ingest", write(log, votes(2)))
    cli("erase", status=2)
    cli("erase", "1:0", input="", status=1)
    cli("erase", "--all", "--dry-run")
    assert column("SELECT prompt FROM feedback") == ["q0", "q1"]
    assert "the source log; backups" in cli("erase", "1:0", input="y\n").stderr
    assert column("SELECT prompt FROM feedback") == [None, "q1"]
