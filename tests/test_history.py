"""list, search, status, sql and add."""

import signal
import time
from pathlib import Path

import pytest
from support import (
    HOUR,
    T0,
    append,
    chat,
    cli,
    cli_json,
    column,
    critique,
    feedback,
    rewrite,
    vote,
    votes,
    wait_for,
    write,
)

from feedback_store import FeedbackStoreError, Filter, NotFoundError, UsageError


def prompts(store, **conditions):
    return [row["prompt"] for row in store.list(Filter(**conditions))]


def test_filters(store, log, tmp_path):
    store.ingest(write(log, [vote("a"), vote("b", "down", ts=T0 + 1), rewrite("c", ts=T0 + 2), vote("d", "meh")]))
    store.ingest(write(tmp_path / "second", [critique("e", ts=T0 + 9.5 * HOUR)]))
    assert prompts(store) == ["e", "c", "b", "d", "a"]
    assert prompts(store, kind=" Binary") == ["b", "d", "a"]
    assert prompts(store, value="down") == ["b"]
    assert prompts(store, kind="rewrite", value="up") == []
    assert prompts(store, status="unreplayable") == ["d"]
    assert prompts(store, since=T0 + 1, until=T0 + 2) == ["b"]
    assert prompts(store, since="90m") == prompts(store, log=2) == prompts(store, log=2, status="eligible") == ["e"]
    assert prompts(store, until="2026-09-21T16:13:21+02:00") == ["d", "a"]
    assert prompts(store, ids=[]) == []


@pytest.mark.parametrize(
    "conditions",
    [
        {"kind": "stars"},
        {"status": "open"},
        {"since": "last week"},
        {"since": "1h", "until": "2h"},
        {"log": 2**70},
        {"search": " "},
        {"ids": ["x"]},
        {"until": "9" * 400 + "d"},
    ],
)
def test_wrong_filter_is_a_usage_error(store, conditions):
    store.upgrade()
    with pytest.raises(UsageError):
        prompts(store, **conditions)


def test_typed_time_is_local_and_shown_with_its_zone(log, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-9")
    cli("ingest", write(log, [vote()]))
    assert "2026-09-21 23:13:20+09:00" in cli("list", "--since", "2026-09-21 23:13:20").stdout
    assert cli_json("list", "--until", "2026-09-21 23:13:20") == []


def test_pages_cover_records_with_equal_times_once(store, log):
    store.ingest(write(log, [vote(str(n), ["up", "down"][n % 2], ts=T0 + n // 10) for n in range(35)]))
    seen = store.list(limit=4)
    while page := store.list(limit=4, after=seen[-1]["id"]):
        seen += page
    assert [row["prompt"] for row in seen] == [str(n) for n in reversed(range(35))]


def test_bare_offset_must_name_one_record(store, log):
    store.ingest(write(log, votes(1)))
    assert store.show(0).feedback["id"] == "1:0"
    store.ingest(write(log, votes(1, "z")))
    with pytest.raises(UsageError, match="1:0, 2:0"):
        store.show("0")
    with pytest.raises(NotFoundError):
        store.show("1:5")


TEXTS = [
    "Is C++ fast?",
    "Is C fast?",
    "I don't know",
    'Say "hi"',
    "把猫翻译成中文。",
    "Un CAFÉ à Østlandet",
    "x AND y",
    "👎 2+2",
]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("C++", [0]), ("fast is", [0, 1]), ("don't", [2]), ("don\u2019t", [2]), ('"', [3]), ('"hi', [3]),
        ("翻译", [4]),
        ("猫", [4]), ("译翻", []),
        ("cafe", [5]), ("cafe\u0301 østlandet", [5]), ("AND", [6]), ("fas*", []), ("👎", [7]),
        ("2", [7]), ("prompt:x", []), ("NEAR(x y)", []), ("?", [0, 1]), ("a\0b", []),
    ],
)  # fmt: skip
def test_search_takes_any_text_as_plain_words(store, log, search, found):
    store.ingest(write(log, map(vote, TEXTS)))
    assert set(prompts(store, search=search)) == {TEXTS[place] for place in found}


def test_scheduler_keeps_the_search_index_current(open_store, log):
    def indexed():
        return column("SELECT count(*) FROM fs_search WHERE fs_search MATCH 'zebra'")[0]

    store = open_store(replay_poll_interval_s=0.01)
    store.ingest(write(log, [vote("zebra"), *votes(1200), vote("last zebra"), chat("zebra")]))
    with store.scheduler(log):
        wait_for(lambda: indexed() == 2)
        append(log, [feedback(None, "rewrite", response=None, response_id="late", better_response="b"), chat()])
        wait_for(lambda: column("SELECT searchable = tail FROM fs_logs") == [1] and store.status().records == 1203)
        append(log, [chat("lent zebra", response_id="late"), vote("new zebra")])
        wait_for(lambda: indexed() == 4)
    assert set(prompts(store, search="zebra")) == {"zebra", "last zebra", "lent zebra", "new zebra"}


def test_search_covers_every_field_and_is_never_stale(open_store, log):
    reports = []
    store = open_store(progress=lambda *report: reports.append(report))
    store.ingest(write(log, [vote("zebra"), *votes(5000)]))
    assert column("SELECT count(*) FROM fs_search WHERE fs_search MATCH 'zebra'") == [0]  # not on ingest's path
    assert (prompts(store, search="zebra"), reports[-1]) == (["zebra"], (5001, 5001))
    append(log, [vote("a", response="zebra"), rewrite("b", "zebra"), critique("c", "zebra")])
    store.ingest(log)
    assert prompts(store, search="zebra") == ["c", "b", "a", "zebra"]


def test_status_counts(store, log):
    store.ingest(
        write(log, [*votes(3), vote("d", "down", ts=T0 - 24 * HOUR), rewrite("e"), vote("f", feedback_kind="stars")])
    )
    status = store.status()
    assert (status.by_kind, status.thumbs_up_share) == ({"binary": 4, "rewrite": 1, "other": 1}, 0.75)
    assert [(day["day"], day["records"]) for day in status.by_day] == [("2026-09-20", 1), ("2026-09-21", 5)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM fs_lines", "DROP VIEW feedback", "ATTACH 'new.db' AS other", "VACUUM INTO 'new.db'", "",
        "CREATE TEMP TABLE t (a)", "PRAGMA journal_mode = DELETE", "SELECT 1; DELETE FROM fs_lines", "SELEKT",
        "SELECT load_extension('x')", "SELECT randomblob(1e9)", "WITH a AS (SELECT 1) UPDATE fs_state SET seq = 0",
    ],
)  # fmt: skip
def test_sql_only_reads(store, log, sql):
    store.ingest(write(log, votes(1)))
    with pytest.raises(FeedbackStoreError):
        store.sql(sql)
    assert not Path("new.db").exists()
    store.verify(log)


def test_sql_formats(log):
    cli("ingest", write(log, [vote("=1+1"), b"\xff\n"]))
    sql = "SELECT prompt, -1 a, 9e999 a, ':b %s' c, (SELECT raw FROM events WHERE error NOT NULL) d FROM feedback"
    assert cli_json("sql", sql) == [{"prompt": "=1+1", "a": -1, "a_2": "inf", "c": ":b %s", "d": "\\xff"}]
    assert cli("sql", sql, "--csv").stdout.splitlines() == ["prompt,a,a_2,c,d", "'=1+1,-1,inf,:b %s,\\xff"]
    assert cli("sql", "SELECT value FROM json_each('[7]')").stdout.split() == ["value", "7"]


def test_ctrl_c_stops_an_endless_query(live_store, start):
    live_store.upgrade()
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i < 9000"
    process = start("sql", endless, "--csv")
    process.stdout.readline()
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=20)[1].strip(), process.returncode) == ("", 130)


def test_add_each_kind(store):
    given = {"prompt": "p", "response": "r"}
    ids = [
        store.add_feedback("Binary", **given, value=False),
        store.add_feedback("rewrite", **given, better_response="b", weight=2),
        store.add_feedback("preferred", prompt="q", better_response="b", time="2h"),
        store.add_feedback("nl_critique", **given, critique="c"),
        store.add_feedback("nl_critique_with_rewrite", **given, critique="c", better_response="b"),
    ]
    assert [store.show(record).spec["samples"][0] for record in ids] == [
        given | {"label": "undesirable"},
        {"prompt": "p", "response": "b", "weight": 2},
        {"prompt": "q", "response": "b", "weight": 3},
        {"prompt": "p", "bad": "r", "critique": "c"},
        {"prompt": "p", "bad": "r", "critique": "c", "good": "b"},
    ]
    assert store.show(ids[2]).feedback["age_hours"] == pytest.approx(2)
    assert len(store.replay(None)) == 12  # the last correction supersedes the first
    store.verify()


@pytest.mark.parametrize(
    ("kind", "fields", "named"),
    [
        ("stars", {}, "feedback_kind"),
        ("binary", {"value": "meh"}, "value"),
        ("binary", {"value": "up", "better_response": "lost"}, "better_response goes with"),
        ("rewrite", {"better_response": "b", "weight": float("nan")}, "weight"),
        ("nl_critique", {"critique": "\udcff"}, "critique is not valid text"),
        ("nl_critique", {"critique": "x" * 2**24}, "16 MiB"),
    ],
)
def test_add_refuses_what_could_not_be_replayed(store, kind, fields, named):
    with pytest.raises(UsageError, match=named):
        store.add_feedback(kind, prompt="p", response="r", **fields)
    assert not Path("feedback.db").exists()
