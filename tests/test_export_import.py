"""Data out and in."""

import csv
import json
import resource
from pathlib import Path

import pytest
from support import T0, cli, column, critique, query, rewrite, statuses, vote, votes, write

from feedback_store import Filter, InputError, UsageError


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def exported(store, format, where=None):
    counts = store.export(format, "out", where)
    return [json.loads(line) for line in Path("out").read_text().splitlines()], counts


def rating(name="f1", value=1, turns=("2+2?", "5"), updated=T0, **data):
    """As Open WebUI exports it. The chat goes on after the rated message."""
    messages = {
        f"m{n}": {"parentId": f"m{n - 1}" if n else None, "role": ("user", "assistant")[n % 2], "content": text}
        for n, text in enumerate([*turns, "a later question"])
    }
    return {
        "id": name,
        "data": {"rating": value} | data,
        "meta": {"message_id": f"m{len(turns) - 1}"},
        "snapshot": {"chat": {"chat": {"history": {"messages": messages}}}},
        "created_at": T0 - 5,
        "updated_at": updated,
    }


def export_of(*ratings, encoding="utf-8"):
    Path("export.json").write_text(json.dumps(ratings), encoding=encoding)
    return "export.json"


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_import_keeps_earlier_turns_and_the_comment(store, encoding):
    turns = ("hei", "hallo", "2+2?", '<details type="reasoning">hm</details>\n5')
    file = export_of(rating(value=-1, turns=turns, comment="It is fire", details={"rating": 9}), encoding=encoding)
    assert [store.import_open_webui(file).added for _ in range(2)] == [1, 0]
    [row], _ = exported(store, "kto", Filter(search="fire"))
    assert row == {
        "prompt": [user("hei"), assistant("hallo"), user("2+2?")],
        "completion": [assistant("5")],
        "label": False,
    }
    store.verify()


def test_changed_rating_supersedes_in_either_order(store):
    for file in (rating(value=1), rating(value="-1", updated=T0 + 9), rating(value=1, updated=T0 - 1)):
        store.import_open_webui(export_of(file))
    assert query("SELECT value, status FROM feedback") == [
        ("up", "superseded"),
        ("down", "eligible"),
        ("up", "superseded"),
    ]


@pytest.mark.parametrize(
    ("change", "status"), [({"turns": ("2+2?", "five")}, "eligible"), ({"value": None}, "unreplayable")]
)
def test_rating_that_was_withdrawn_or_whose_answer_was_edited_is_retired(store, change, status):
    store.import_open_webui(export_of(rating(value=1)))
    store.import_open_webui(export_of(rating(updated=T0 + 9, **change)))
    assert statuses(store) == ["excluded", status]
    store.verify()


def test_incomplete_ratings_are_kept_but_not_trained(store):
    looped = rating("loop", turns=("loop", "half an emoji \ud83c"))
    looped["snapshot"]["chat"]["chat"]["history"]["messages"]["m0"]["parentId"] = "m1"
    file = export_of(
        rating("a") | {"snapshot": None, "meta": None}, rating("b", float("nan")), rating("c") | {"data": None}, looped
    )
    assert store.import_open_webui(file).without_conversation == 1
    assert sorted(column("SELECT status FROM feedback")) == ["eligible"] + ["unreplayable"] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,user_id,rating\n", "not one JSON array"),
        ('{"kind":"a"}\n{"kind":"b"}\n', "use `ingest`"),
        ("[" * 100_000, "not one JSON array"),
        ("{}", "not a JSON array"),
        (json.dumps([rating(), 7]), "item 2"),
        (json.dumps([{"id": "chat", "title": "t"}]), "item 1"),
        (json.dumps([{"id": "f", "data": {"rating": 1}, "user": {}}]), "without their conversations"),
    ],
    ids=range(7),
)
def test_lookalike_is_refused_and_nothing_is_stored(store, content, cause):
    Path("file").write_text(content)
    with pytest.raises(InputError, match=cause):
        store.import_open_webui("file")
    assert not Path("feedback.db").exists()
