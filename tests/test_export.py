"""Data out."""

import csv
import resource
from pathlib import Path

import pytest
from support import (
    DATA,
    T0,
    assistant,
    cli,
    critique,
    exported,
    rewrite,
    user,
    vote,
    votes,
    write,
)

from feedback_store import Filter, UsageError


@pytest.fixture
def mixed(store, log):
    lines = [vote("up"), vote("flip"), vote("flip", "down"), vote("spam"), vote(None), critique("bare")]
    store.ingest(write(log, [*lines, rewrite("fix", " b\u2028"), rewrite("same", "r"), rewrite("new", response=None)]))
    store.exclude(Filter(search="spam"))
    return store


def test_kto(mixed):
    rows, counts = exported(mixed, "kto")
    assert rows == [
        {"prompt": [user("up")], "completion": [assistant("r")], "label": True},
        {"prompt": [user("flip")], "completion": [assistant("r")], "label": False},
    ]
    assert counts.left_out == {"superseded": 1, "excluded": 1, "unreplayable": 1, "no verdict": 4}
    assert "exported 2 records (1 up, 1 down); left out 7: 4 no verdict" in cli("export", "--format", "kto").stderr


def test_sft_and_dpo(mixed):
    rows, _ = exported(mixed, "sft")
    assert (len(rows), rows[0]) == (3, {"prompt": [user("fix")], "completion": [assistant(" b\u2028")]})
    rows, counts = exported(mixed, "dpo")
    assert rows == [{"prompt": [user("fix")], "chosen": [assistant(" b\u2028")], "rejected": [assistant("r")]}]
    assert (counts.left_out["equal sides"], counts.left_out["no original response"]) == (1, 1)


def test_export_is_exactly_the_selection_across_reads(store, log):
    store.ingest(write(log, [vote(f"word{n % 2} {n}", response="x" * (2**21 if n < 6 else 1)) for n in range(1300)]))
    rows, _ = exported(store, "jsonl", Filter(search="word1"))
    assert [row["prompt"] for row in rows] == [f"word1 {n}" for n in range(1, 1300, 2)]


def test_csv_for_a_spreadsheet(store, log):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \n=1", 'blå, "猫"\r\nnext']
    store.ingest(write(log, map(vote, texts)))
    store.export("csv", "out.csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbfid,")
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == [f"'{text}" for text in texts[:-1]] + texts[-1:]


def test_failed_export_leaves_the_good_file(store, log):
    store.ingest(write(log, votes(3000)))
    good = write(Path("out"), [b"good"])
    full = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))}
    assert "cannot write out" in cli("export", "--format", "jsonl", "-o", good, status=1, **full).stderr
    assert (good.read_bytes(), list(Path().glob("*.part"))) == (b"good", [])
    for precious in (log, "feedback.db"):
        with pytest.raises(UsageError, match="choose another file"):
            store.export("csv", precious)


def test_dpo_uses_every_verdict_that_has_an_opposite_in_the_selection(store, log):
    verdicts = [("a", "up"), ("b", "up"), ("x", "down"), ("y", "down")]
    lines = [vote("q", value, response=said, ts=T0 + n, model=said) for n, (said, value) in enumerate(verdicts)]
    store.ingest(write(log, [*lines, vote("alone"), vote("q", "down", response="spam", ts=T0 + 9)]))
    store.exclude(Filter(search="spam"))
    rows, counts = exported(store, "dpo")
    assert [row["chosen"][0]["content"] + row["rejected"][0]["content"] for row in rows] == ["ay", "bx", "by"]
    assert counts.left_out == {"no opposite verdict on the same question": 1, "excluded": 1}
    assert exported(store, "dpo", Filter(model="x"))[0] == []


def test_dpo_sets_answer_against_answer(store, log):
    store.ingest(
        write(log, [rewrite("a", "42", response="Let me see.</think>\n41"), rewrite("b", "7", response="hm</think>7")])
    )
    [row], counts = exported(store, "dpo")
    assert (row["chosen"], row["rejected"], counts.left_out) == (
        [assistant("42")],
        [assistant("41")],
        {"equal sides": 1},
    )


def test_openai_formats(store, log):
    store.ingest(write(log, [rewrite(history=[user("hi"), assistant("ho")])]))
    assert exported(store, "openai")[0] == [
        {"messages": [user("hi"), assistant("ho") | {"weight": 0}, user("p"), assistant("b")]}
    ]
    assert exported(store, "openai-dpo")[0] == [
        {
            "input": {"messages": [user("hi"), assistant("ho"), user("p")]},
            "preferred_output": [assistant("b")],
            "non_preferred_output": [assistant("r")],
        }
    ]


def test_rows_that_another_program_would_cut_are_counted(store, log):
    store.ingest(write(log, [rewrite(str(size), "x" * size, response="y" * size) for size in (3000, 5000, 40_000)]))
    assert [store.export(format, "out").too_long for format in ("dpo", "sft", "csv", "jsonl")] == [2, 2, 1, 0]
    assert "1 have a text over 32,767" in cli("export", "--format", "csv").stderr


@pytest.mark.parametrize("word", ["Tromso", "lodz", "\u0643\u062a\u0628", "TROMS\u00d8"])
def test_search_ignores_accents_of_every_kind(store, word):
    store.ingest(DATA / "accents.jsonl")
    assert len(store.list(Filter(search=word))) == 1
