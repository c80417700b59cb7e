"""Erased text is in no byte of the store, and does not come back."""

import json
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    T0,
    Anchored,
    Clock,
    Trainer,
    append,
    chat,
    cli,
    column,
    critique,
    drain,
    encode,
    exported,
    holds_a_secret,
    rewrite,
    statuses,
    vote,
    votes,
    write,
)
from test_open_webui import export_of, rating

from feedback_store import FeedbackStore, Filter, NotFoundError, Outcome, StoreError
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


def test_chat_that_nobody_rated_is_erased_by_id_search_time_or_all(open_store, log):
    lines = [
        chat("Hvem er Bjørn Sécret?", "a secret"),
        chat("kept", ts=T0 + 9),
        {"kind": "train_step", "ts": T0, "loss": 1},
    ]
    store = open_store()
    for where, left in ((["1:0"], 2), (Filter(search="bjørn SECRET"), 2), (Filter(until=T0 + 1), 2), (Filter(), 1)):
        store.close()
        Path("feedback.db").unlink(missing_ok=True)
        store = open_store()
        store.ingest(write(log, lines))
        assert not store.erase(Filter(value="up")).anything and not store.erase(Filter(search="bjørn kept")).anything
        assert (store.erase(where).other_lines, holds_a_secret()) == (3 - left, False)
        assert column("SELECT count(*) FROM events WHERE NOT erased") == [left]
        store.verify(log)
    with pytest.raises(NotFoundError, match="no record or line has the id 1:5"):
        store.erase("1:5")


def test_search_for_a_word_that_only_programs_wrote_erases_nothing(store, log):
    store.ingest(write(log, [chat(), rewrite(), vote(), {"kind": "train_step", "objective": "kto"}]))
    assert not any(store.erase(Filter(search=word)).anything for word in ("rewrite", "up", "inference", "kto", "r_1"))


SECRET = "my secretword is here"
TURNS = [{"role": "user", "content": SECRET}, {"role": "assistant", "content": "noted"}]
LINES_WITH_IT = [
    chat(SECRET), chat("p", SECRET * 2000), chat(SECRET, response_id="own") | {"request_id": "feedback-store-1"},
    chat("p2") | {"metadata": {"note": [SECRET]}},
    vote(SECRET), vote("q", response=SECRET), rewrite("r", SECRET), critique("c", SECRET), vote("v", SECRET),
    vote("aside", comment=SECRET), vote("turns", history=TURNS),
    vote("system", history=[TURNS[0] | {"role": "system"}]),
    {"kind": "nl_critique", "ts": T0, "response_id": "never mirrored", "critique": SECRET},
    {"kind": "train_error", "ts": T0, "batch_id": "b", "error": f"cannot train on {SECRET!r}"},
    {"kind": "eval_point", "ts": T0, "prompt": "e", "response": SECRET},
    {"kind": "something new", "ts": T0, "text": SECRET},
    encode([vote(SECRET)])[:-9] + b"\n", f"not JSON: {SECRET}\n".encode(),
]  # fmt: skip
NOTES_WITH_IT = [
    "a replay's error",
    "a test's answer",
    "an anchor's error",
    "a tick's error",
    "the trainer down",
    "a reason",
]


def leave_notes(store, log, places):
    model = Anchored()
    model.score = None
    model.answer = lambda prompt: SECRET if "a test's answer" in places else "wrong"
    model.reply = Outcome("trained", error=SECRET if "a replay's error" in places else None)
    if "an anchor's error" in places:
        model.anchor = lambda replay: Outcome("trained", error=SECRET)
    with store.replayer(log, trainer=model) as replayer:
        drain(replayer)
        with store.hold(SECRET if "a reason" in places else None):
            replayer.tick()
        if "the trainer down" in places:
            model.activity = lambda: getattr(model, SECRET)
            replayer.tick()
    if "a tick's error" in places:
        model = Trainer(Outcome("enqueued", "b1"))
        model.outcome = lambda batch_id: getattr(model, SECRET)
        with store.replayer(log, trainer=model) as replayer:
            assert "error" in [replayer.tick().outcome for _ in range(3)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.sets(st.integers(0, len(LINES_WITH_IT) - 1), min_size=1) | st.just(range(len(LINES_WITH_IT))),
    st.sets(st.sampled_from(NOTES_WITH_IT)),
    st.sampled_from([Filter(search="SecretWord"), Filter()]),
    st.integers(0, 999),
)
def test_no_planted_word_outlives_its_erasure_or_returns_with_the_log(planted, notes, where, seed):
    lines = [
        *(LINES_WITH_IT[number] for number in planted),
        rewrite("kept"),
        *(chat(f"c{n}", "x" * n) for n in range(1, 200)),
    ]
    Random(seed).shuffle(lines)
    settings = {"clock": Clock(), "idle_replay_threshold_s": 0, "replay_min_records": 1, "replay_max_per_record": 1}
    with tempfile.TemporaryDirectory() as folder, chdir(folder), FeedbackStore(**settings) as store:
        store.ingest(log := write(Path(folder, "log"), lines))
        leave_notes(store, log, notes)
        store.list(Filter(search="kept"))
        assert holds_a_secret()
        store.erase(where, reason="SECRETWORD asked for it" if where.search else None)
        assert not holds_a_secret()
        assert len(store.list(Filter(search="kept"))) == (where != Filter())
        store.verify(log)
        resaved = [
            line if isinstance(line, bytes) else json.dumps(line, sort_keys=True).encode() + b"\r\n" for line in lines
        ]
        for copy in (log, write(Path("resaved"), [b'{"kind": "a new first line"}\n', *resaved])):
            store.ingest(copy)
        store.rebuild()
        assert not holds_a_secret()
        store.verify()


def test_erasing_by_id_takes_errors_that_quote_the_record_and_what_the_model_said(open_store, log):
    store = open_store(replay_min_records=1, replay_max_per_record=1)
    error = {
        "kind": "train_error",
        "ts": T0,
    }
    store.ingest(
        write(
            log,
            [
                rewrite(SECRET + " and there"),
                error | {"error": f"bad sample {SECRET!r}..."},
                error | {"error": "no room"},
            ],
        )
    )
    leave_notes(store, log, NOTES_WITH_IT)
    store.erase("1:0")
    assert (holds_a_secret(), column("SELECT count(*) FROM events WHERE raw LIKE '%no room%'")) == (False, [1])


@pytest.mark.parametrize("in_the_log", [False, True])
def test_error_of_a_replay_that_was_in_flight_is_not_kept(open_store, log, in_the_log):
    store, trainer = open_store(replay_min_records=1), Trainer()

    def train(replay):
        open_store().erase("1:0")
        if in_the_log:
            append(log, [{"kind": "train_error", "batch_id": "b1", "error": SECRET}])
        return Outcome("enqueued", "b1") if in_the_log else Outcome("failed", error=SECRET)

    trainer.train = train
    with store.replayer(write(log, [vote(SECRET)]), trainer=trainer) as replayer:
        drain(replayer)
        store.erase([])
    assert (column("SELECT error FROM replays"), holds_a_secret()) == (["erased"], False)
    store.verify(log)


def test_chat_that_is_mirrored_after_its_feedback_was_erased_comes_without_its_text(store, log, tmp_path):
    store.ingest(write(log, [{"kind": "binary", "ts": T0, "value": "up", "response_id": "r_1"}]))
    store.erase("1:0")
    assert "1 line repeated erased text" in cli("ingest", write(tmp_path / "rotated", [chat(SECRET)])).stderr
    assert not holds_a_secret()


def test_feedback_given_after_an_erasure_is_kept_even_with_no_time_or_an_earlier_one(erased, store, log):
    append(log, [vote(ASKED, "down", response=ANSWER, ts=None)])
    store.ingest(log)
    store.add_feedback("binary", prompt=ASKED, response=ANSWER, value="up", time="11h")
    assert column(f"SELECT value FROM feedback WHERE prompt = '{ASKED}'") == ["down", "up"]


def test_commands_that_change_records_mirror_first_and_the_others_say_how_far_behind_they_are(log):
    cli("ingest", write(log, votes(3)))
    append(log, [vote("spam"), chat(SECRET)])
    for read in (["list"], ["export", "--format", "kto"], ["show", "1:0"], ["sql", "SELECT 1"]):
        assert f"leaves out the last {len(encode([vote('spam'), chat(SECRET)]))} bytes of {log}" in cli(*read).stderr
    assert cli("exclude", "--search", "spam").stdout == "excluded 1 record\n"
    append(log, [chat("secretword again")])
    assert "2 other lines" in cli("erase", "--search", "secretword", "--yes").stdout
    assert cli("list").stderr == ""


def test_backups_from_upgrades_are_named(log):
    cli("ingest", write(log, votes(2)))
    backup = Path("feedback.db.0001.bak").absolute()
    backup.touch()
    assert f"{backup}, made before an upgrade" in cli("erase", "1:0", "--yes").stderr
    assert str(backup) in cli("status").stdout


@pytest.mark.parametrize("auto_vacuum", [False, True])
def test_no_copy_is_left_where_sqlite_moved_a_row_from(store, log, auto_vacuum):
    """About one row in a hundred leaves one, which `secure_delete` does not reach."""
    random = Random(1)
    lines = [
        chat(f"c{n}", random.choice(["secretword ", "harmless "]) * random.randint(10, 150), n) for n in range(4000)
    ]
    store.ingest(write(log, lines[:1]))
    store.add_feedback(
        "binary", prompt="p", response="r", value="up"
    )  # from here on, rows go into the middle of the table
    if auto_vacuum:
        with closing(sqlite3.connect("feedback.db")) as connection:
            connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
    store.ingest(write(log, lines))
    inode = Path("feedback.db").stat().st_ino
    store.erase(Filter(search="secretword"))
    assert (holds_a_secret(), Path("feedback.db").stat().st_ino) == (False, inode)
    assert store.verify(log).lines == 4001


def test_erasure_does_not_empty_the_search_index_under_an_export(store, log):
    store.ingest(write(log, [*votes(1500, "word "), vote(SECRET)]))
    chunks = iter(store.stream_export("jsonl", Filter(search="word")))
    first = next(chunks)
    store.erase(Filter(search="secretword"))
    assert (first + "".join(chunks)).count("\n") == 1500
    chunks = iter(store.stream_export("jsonl", Filter(search="word")))
    next(chunks)
    store.rebuild()
    with pytest.raises(StoreError, match="rebuilt in the middle"):
        next(chunks)
