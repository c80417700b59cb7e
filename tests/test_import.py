"""Importing tables, training files and our own exports, as people and programs really save them."""

import json
import resource
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    DATA,
    T0,
    Clock,
    assistant,
    cli,
    cli_json,
    feedback,
    holds_a_secret,
    query,
    rewrite,
    user,
    vote,
    write,
)

from feedback_store import FeedbackStore, Filter, InputError, UsageError
from feedback_store.importing import json_window

CLEAN = 'Question,Answer,Rating,Correction\nCube of 3?,9,down,27\n"Hei, blå?","Ja\nvisst",up,\n'
RECORDS = [("rewrite", "Cube of 3?", "9", None, "27"), ("binary", "Hei, blå?", "Ja\nvisst", "up", None)]
ROWS = [
    {"query": "Cube of 3?", "response": 9, "isGood": False, "Corrected Answer": 27},
    {"query": "Hei, blå?", "response": "Ja\nvisst", "isGood": True, "Corrected Answer": float("nan")},
]


def saved(content, encoding="utf-8"):
    text = content if isinstance(content, str) else "".join(json.dumps(row) + "\n" for row in content)
    Path("file").write_bytes(text.encode(encoding))
    return "file"


def records():
    return query("SELECT kind, prompt, response, value, better_response FROM feedback ORDER BY key")


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("Hei;", "Hei,"), "utf-8"),
        (CLEAN.replace(",", "\t").replace("Hei\t", "Hei,"), "utf-8"),
        ("Feedback, March,,\n,,,\n\n" + CLEAN.replace("27\n", "27\n,,,\n\n") + ",,,\n", "utf-8"),
        (
            CLEAN.replace("Question,Answer,Rating", " QUESTION , answer, RATING").replace("down", "Thumbs Down "),
            "utf-8",
        ),
        (CLEAN.replace("down", "0").replace("up,", "1.0,N/A"), "utf-8"),
        (CLEAN.replace("down", "👎").replace("up,", "👍,-").replace("Rating", "Feedback"), "utf-8"),
        (CLEAN + "Total,,,27\n", "utf-8"),
        (ROWS, "utf-8"),
        (json.dumps(ROWS, indent=2), "utf-8-sig"),
    ],
    ids=range(12),
)
def test_table_gives_the_same_records_however_it_is_saved(store, content, encoding):
    assert store.import_file(saved(content, encoding)).added == 2
    assert records() == RECORDS
    assert store.import_file(saved(CLEAN)).added == 0
    store.verify()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prompt,response,rating\np,r,5\np,s,1\n", "verdicts 1, 5 in its column rating: .* --up 4,5 --down 1,2"),
        ("prompt,response,stars\np,r,1\n", "--up 4,5"),
        ("prompt,response,rating\np,r,1\n", "--up 4,5"),
        ("prompt,response,feedback\np,r,too long\n", "--map value=feedback or --map critique=feedback"),
        ("prompt,response,correct\np,r,no\n", "--map value=correct or --map better_response=correct"),
        ("prompt,question,response,vote\np,q,r,up\n", "prompt or question for the prompt: .* --map prompt=prompt"),
        ("Frage,Antwort,vote\np,r,up\n", "--map prompt=COLUMN .its columns are frage, antwort, vote"),
        ("question,answer\np,r\n", "--map better_response=answer if those answers are all right"),
        ([{"prompt": "p", "completion": "r", "human_ok": False}], "--map value=COLUMN"),
        ([{"prompt": "p", "completion": "r"}, {"prompt": "p", "completion": "r", "ok": 0}], "line 2: its fields"),
        ("prompt,response,vote,date\np,r,up,01/02/2026\n", "line 2: date is '01/02/2026'.* --day-first"),
        ("prompt,response,vote,date\np,r,up,46023.5\n", "line 2: date is '46023.5', which is no time"),
        ("prompt,response,vote,date\np,r,up,March 3\n", "which is no time"),
        ("prompt,response,vote\np,r,up\nwell, then,r,up\n", "line 3: it has more cells than the header"),
        ('prompt,response,vote\np,"r,up\nq,r,up\n', "line 2: it is not valid CSV"),
        ("prompt,response,Response,vote\np,r,s,up\n", "two columns are called response"),
        ([ROWS[0], ROWS[0] | {"response": ["a"]}], "line 2: response is .* should be text"),
        (json.dumps(ROWS[0], indent=1), "line 1: it is not valid JSON .* one line"),
        (json.dumps(ROWS) * 2, "more after the array"),
        ("conversation,vote\n[{'role': 'user'}],up\n", "line 2: its conversation is no list of messages"),
        ("PK\3\4", "is a workbook"),
    ],
    ids=range(21),
)
def test_what_would_be_a_guess_names_its_cause_and_stores_nothing(store, content, message):
    with pytest.raises(InputError, match=message):
        store.import_file(saved(content))
    assert not Path("feedback.db").exists()


def test_options_name_columns_verdicts_dates_and_the_encoding(monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    file = saved("Frage;Antwort;Sterne;Datum\nBlå?;a;5;01.02.2026\nq;b;3;\nq;c;1;02.02.2026 14:30\n", "cp1252")
    assert "save it as UTF-8, or name its encoding" in cli("import", file, status=1).stderr
    mapped = [f"--map={pair}" for pair in ("prompt=Frage", "Response=antwort", "value=Sterne", "time=Datum")]
    command = ("import", file, *mapped, "--up", "4,5", "--down", 1, "--down", 2, "--day-first", "--encoding", "cp1252")
    assert "binary: prompt 'Blå?', response 'a', value 'up'" in cli(*command, "--dry-run").stdout
    assert not Path("feedback.db").exists()
    assert cli_json(*command)["skipped"] == {"no verdict, correction or comment": 1}
    assert query("SELECT prompt, value, datetime(time, 'unixepoch') FROM feedback") == [
        ("Blå?", "up", "2026-02-01 00:00:00"),
        ("q", "down", "2026-02-02 14:30:00"),
    ]


@pytest.mark.parametrize("options", [{"columns": {"promt": "q"}}, {"up": ["1"], "down": ["1"]}, {"encoding": "rot13"}])
def test_wrong_option_is_named(store, options):
    with pytest.raises(UsageError, match=r"promt|both up and down|rot13"):
        store.import_file(saved(CLEAN), **options)


def test_one_date_can_prove_the_order_of_all(store):
    store.import_file(saved("prompt,response,vote,date\na,r,up,1/2/2026 9:00 PM UTC\nb,r,up,1/13/2026 00:00+01:00\n"))
    assert query("SELECT datetime(time, 'unixepoch') FROM feedback") == [
        ("2026-01-02 21:00:00",),
        ("2026-01-12 23:00:00",),
    ]


def test_zero_is_down_unless_the_scale_has_minus_one(store):
    assert store.import_file(saved("prompt,response,vote\na,r,1\nb,r,0\nc,r,-1\n")).skipped
    assert [record[1::2] for record in records()] == [("a", "up"), ("c", "down")]


def test_changes_of_mind_with_no_times_keep_their_order_as_the_file_grows(store):
    for votes in (["up", "down"], ["up", "down", "up"]):
        store.import_file(saved([{"prompt": "p", "response": "r", "vote": one} for one in votes]))
    assert query("SELECT value, status FROM feedback") == [
        ("up", "superseded"),
        ("down", "superseded"),
        ("up", "eligible"),
    ]


def test_what_bears_on_the_answer_is_kept_or_stops_training(store):
    row = {"system": "Be brief.", "prompt": "p", "response": "r", "vote": "up", "feedback": "Nice one", "model": "m"}
    done = store.import_file(saved([row, row | {"prompt": "q", "context": "a page"}]))
    assert (done.usable, done.with_earlier_turns, list(done.unusable.values())) == (1, 1, [1])
    shown = store.show("1:0")
    assert (shown.history, shown.feedback["critique"]) == ([{"role": "system", "content": "Be brief."}], "Nice one")


@pytest.mark.parametrize(
    ("row", "record"),
    [
        ({"prompt": "2+2=", "completion": " 4"}, ("rewrite", "2+2=", None, None, " 4")),
        ({"prompt": "p", "completion": "None", "label": False}, ("binary", "p", "None", "down", None)),
        ({"prompt": [user("p")], "completion": [assistant("r")], "label": True}, ("binary", "p", "r", "up", None)),
        ({"prompt": "p", "chosen": "b", "rejected": "r", "score": 7}, ("rewrite", "p", "r", None, "b")),
        (
            {"chosen": [user("p"), assistant("b")], "rejected": [user("p"), assistant("r")]},
            ("rewrite", "p", "r", None, "b"),
        ),
        ({"messages": [user("p"), assistant([{"type": "text", "text": "b"}])]}, ("rewrite", "p", None, None, "b")),
        (
            {"messages": [user("p"), assistant("b"), user("q"), assistant("r") | {"weight": 0}]},
            ("rewrite", "p", None, None, "b"),
        ),
        ({"messages": [user("p"), assistant("r")], "rating": "bad"}, ("binary", "p", "r", "down", None)),
        (
            {
                "input": {"messages": [user("p")]},
                "preferred_output": [assistant("b")],
                "non_preferred_output": [assistant("r")],
            },
            ("rewrite", "p", "r", None, "b"),
        ),
    ],
    ids=range(9),
)
def test_training_files(store, row, record):
    assert (store.import_file(saved([row])).usable, records()) == (1, [record])


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [user([{"type": "image_url", "image_url": {}}, {"type": "text", "text": "p"}]), assistant("b")]},
        {
            "messages": [
                user("p"),
                {"role": "assistant", "tool_calls": [{}]},
                {"role": "tool", "content": "3"},
                assistant("b"),
            ]
        },
        {"prompt": [user("p"), assistant("It is")], "completion": [assistant(" b")]},
    ],
)
def test_training_row_that_needs_more_than_text_is_not_trained_on(store, row):
    [reason] = store.import_file(saved([row])).unusable
    assert (reason.startswith("it depends on"), store.list()[0]["status"]) == (True, "unreplayable")


def test_pair_with_equal_sides_teaches_nothing(store):
    assert store.import_file(saved([{"prompt": "p", "chosen": "b", "rejected": "b"}])).ratings == 0


@pytest.mark.parametrize(
    ("name", "record"),
    [("gradio-log.csv", ("binary", "Hi", "Hello", "up", None)), ("homemade.jsonl", RECORDS[0])],
)
def test_other_peoples_files(store, name, record):
    store.import_file(DATA / name)
    assert (records(), store.list()[0]["time"] < T0 + 10**7) == ([record], True)


def test_gradios_own_flags_are_skipped_until_they_are_named(store):
    file = saved((DATA / "gradio-log.csv").read_text().replace("Like", "Spam"))
    assert (store.import_file(file).added, store.import_file(file, down=["spam"]).added) == (0, 1)


def test_erase_by_user_serves_a_deletion_request_for_good(store, log):
    rows = [{"prompt": f"{name} asks", "response": "r", "vote": "up", "user": name} for name in ("secret", "other")]
    store.ingest(write(log, [{"kind": "inference", "ts": T0, "prompt": "kept", "response": "r"}]))
    store.import_file(saved(rows))
    assert cli("erase", "--user", "secret", "--yes").stdout == "erased 1 record and 0 other lines\n"
    assert (store.import_file("file").added, holds_a_secret(), len(store.list(Filter(user="other")))) == (0, False, 1)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_array_reads_the_same_wherever_it_is_cut(store, monkeypatch, size):
    monkeypatch.setattr(json_window, "_CHUNK", size)
    store.import_file(saved(json.dumps([row | {"x": [-1e999, None, "\U0001f600"]} for row in ROWS], indent=3)))
    assert records() == RECORDS


def test_large_file_is_read_in_little_memory():
    with Path("big.json").open("w") as file:
        rows = (json.dumps({"prompt": str(n), "response": "x" * 100_000, "vote": "up"}) for n in range(1200))
        file.write(f"[{','.join(rows)}]")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20,) * 2)}
    assert "1,200 new" in cli("import", "big.json", **limit).stdout


TEXT = st.sampled_from(["a", "b", "=1", " x\r\n", "'q", "None"])
LINE = st.builds(
    lambda kind, prompt, said, value, extra, ts: feedback(prompt, kind, T0 + ts, said, value=value, **extra),
    st.sampled_from(["binary", "rewrite", "preferred", "nl_critique", "nl_critique_with_rewrite", "odd"]),
    st.sampled_from(["p", "q", None]),
    TEXT,
    st.sampled_from(["up", "down", "maybe"]),
    st.fixed_dictionaries(
        {"better_response": TEXT},
        optional={
            "critique": TEXT,
            "weight": st.sampled_from([2, -1]),
            "history": st.sampled_from([[user("hi")], "broken"]),
            **dict.fromkeys(("model", "user", "reason", "response_id"), TEXT),
        },
    ),
    st.sampled_from([0, 0.25, 1, 1000]),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(LINE, min_size=1, max_size=10), st.sets(st.integers(0, 9)))
def test_jsonl_export_gives_a_new_store_the_same_records_times_and_exclusions(lines, excluded):
    def contents(store):
        rows = [json.loads(line) for line in "".join(store.stream_export("jsonl")).split("\n")[:-1]]
        own = ("id", "log", "byte_offset", "reason")
        return [row | dict.fromkeys(own) | {"exclusion": bool(row["exclusion"])} for row in rows]

    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        FeedbackStore("one", clock=Clock()) as one,
        FeedbackStore("other", clock=Clock()) as other,
    ):
        one.ingest(write(Path("log"), lines))
        one.exclude([row["id"] for place, row in enumerate(one.list()) if place in excluded], reason="spam")
        one.export("jsonl", "out")
        assert [other.import_file("out").added for _ in range(2)] == [len(lines), 0]
        assert contents(other) == contents(one)
        other.verify()


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_export_revives_nothing_even_if_what_superseded_it_was_erased(store, open_store, log, format):
    store.ingest(
        write(log, [rewrite("p", "=old"), rewrite("p", "new", response="x", ts=T0 + 1), vote("spam"), vote("-1")])
    )
    store.erase(Filter(search="new"))
    store.exclude(Filter(search="spam"))
    store.export(format, "out")
    other = open_store("other.db")
    (other.ingest if format == "jsonl" else other.import_file)("out")
    assert query("SELECT prompt, better_response, status, time FROM feedback", "other.db") == [
        ("p", "=old", "excluded", T0),
        (None, None, "unreplayable", T0 + 1),
        ("spam", None, "excluded", T0),
        ("-1", None, "eligible", T0),
    ]
