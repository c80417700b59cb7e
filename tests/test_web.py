"""The dashboard and the metrics, over HTTP."""

import html
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from random import Random

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import Ruinable, cli
from web_support import (
    CORRECTION,
    MARKUP,
    NOON,
    RESPONSE,
    VERDICTS,
    ScriptedTrainer,
    SteppedClock,
    feedback_line,
    fill,
    new_store,
    visiting,
)

from feedback_store import Filter, Outcome, UsageError
from feedback_store.history import overview
from feedback_store.history.export import FORMATS
from feedback_store.web import charts, create_app, diff, pages

PAGES = ("/", "/feedback", "/feedback/1:0", "/audit", "/model", "/export")
ROUTES = (*PAGES, "/export/jsonl", "/metrics", "/healthz", "/static/style.css")
TOKEN = "sésame: open"
DAY = 86_400


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    with new_store(folder) as store:
        fill(store, folder / "log.jsonl")
        yield store


@pytest.fixture(scope="module")
def site(full):
    with visiting(full) as client:
        yield client


@pytest.fixture
def time():
    return SteppedClock()


@pytest.fixture
def empty(tmp_path, time):
    with new_store(tmp_path, time, replay_max_per_record=10_000) as store:
        yield store


def ids_on(page):
    return re.findall(r'class="id" href="/feedback/([\d:]+)["?]', page.text)


def pages_from(client, url):
    while url:
        page = client.get(url).raise_for_status()
        yield page
        older = re.search(r'rel="next" href="([^"]+)"', page.text)
        url = older and html.unescape(older[1])


def metrics_of(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def tick_for(replayer, time, seconds, step=10):
    for _ in range(seconds // step):
        replayer.tick()
        time.now += step


# Pages


def test_an_empty_store_has_every_page(empty):
    with visiting(empty) as client:
        for route in set(ROUTES) - {"/feedback/1:0"}:
            assert client.get(route).status_code == 200, route
        assert "No feedback yet" in client.get("/").text
        assert f"<code>feedback-store run LOG --replay --db {empty.settings.db}</code>." in client.get("/").text


def test_overview_draws_the_stores_figures(site):
    hints = re.findall(r"<title>(.*?)</title>", site.get("/").text)
    assert {"15 Jan: 12 binary", "15 Jan: 1 other", "15 Jan: 67%, 8 of 12", "coh: 0.4375 at replay 1"} <= set(hints)


def test_a_day_without_feedback_is_a_gap_in_the_chart():
    days = [{"day": day, "kinds": {"binary": 1}} for day in ("2026-01-01", "2027-01-01", "2027-01-29")]
    counts = re.findall(r"<title>.*?: (\d) binary</title>", charts.feedback_per_day(days).svg)
    assert counts == ["0", "1", *["0"] * 27, "1"]


@pytest.mark.parametrize("loss", [0, -2.5, 1e-30, 1.7e308])
def test_any_loss_can_be_drawn(empty, loss):
    empty.add_feedback("binary", prompt="p", response="r", value="up")
    empty.replay(60, trainer=ScriptedTrainer(loss))
    with visiting(empty) as client:
        assert "at replay 60" in client.get("/").text


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"value": "up"},
        {"kind": "other"},
        {"status": "eligible"},
        {"search": "question"},
        {"log": 2},
        {"since": "55h", "until": "2h"},
    ],
)
def test_paging_gives_what_list_gives(site, full, query):
    shown = pages_from(site, httpx.URL("/feedback", params=query))
    assert [id for page in shown for id in ids_on(page)] == [row["id"] for row in full.list(Filter(**query), limit=999)]


def test_empty_fields_are_no_filter(site):
    assert site.get("/feedback?search=+&kind=&log=&since=").text == site.get("/feedback").text


@pytest.mark.parametrize("format", FORMATS)
def test_a_download_is_the_export(site, full, format):
    download = site.get(f"/export/{format}?since=5h")
    assert download.content.decode() == "".join(full.stream_export(format, Filter(since="5h"))) != ""
    assert download.headers["content-disposition"].startswith(f'attachment; filename="feedback.{format}')


def test_downloads_keep_the_filter_but_not_the_page(site):
    assert 'href="/export?value=up"' in site.get("/feedback?value=up&after=1:0").text
    offered = site.get("/export?value=up").text
    assert re.findall(r'href="/export/([\w-]+)\?value=up"', offered) == ["kto", "jsonl", "csv"]
    assert re.findall(r'"Rows">(\d+)', offered) == ["40", "0", "0", "0", "0", "40", "40"]


def test_a_record_shows_its_diff_and_replays(site):
    page = site.get("/feedback/1:0").text
    assert "<del>Sydney</del><ins>Canberra</ins>" in page
    assert "it is in the pool" in page
    assert "0.4375" in page


def test_an_imported_chat_shows_its_last_turns(empty, tmp_path):
    messages = {
        f"m{n}": {"parentId": f"m{n - 1}", "role": ("user", "assistant")[n % 2], "content": f"turn {n}"}
        for n in range(26)
    }
    rating = {"id": "r", "data": {"rating": 1}, "meta": {"message_id": "m25"}}
    export = tmp_path / "export.json"
    export.write_text(json.dumps([rating | {"snapshot": {"chat": {"chat": {"history": {"messages": messages}}}}}]))
    empty.import_open_webui(export)
    with visiting(empty) as client:
        page = client.get(f"/feedback/{empty.list()[0]['id']}").text
    assert re.findall(r"turn (\d+)", page) == [str(n) for n in range(4, 26)]
    assert "4 earlier turns" in page


def test_a_superseded_record_links_to_the_later_one(empty):
    first, later = (empty.add_feedback("binary", prompt="p", response="r", value=value) for value in ("up", "down"))
    with visiting(empty) as client:
        assert ids_on(client.get(f"/feedback/{first}")) == [later]


def test_an_erased_record_has_a_page_without_its_text(empty):
    record = empty.add_feedback("rewrite", prompt="wombat", response="wombat 1", better_response="wombat 2")
    with visiting(empty) as client:
        assert "wombat" in client.get(f"/feedback/{record}").text
        empty.erase(record)
        for route in (f"/feedback/{record}", "/feedback", "/"):
            assert "wombat" not in client.get(route).raise_for_status().text


def test_pages_of_huge_texts_stay_small(empty):
    record = empty.add_feedback("rewrite", prompt="p " * 10**6, response="a b " * 10**6, better_response="a " * 10**6)
    with visiting(empty) as client:
        page = client.get(f"/feedback/{record}").text
        assert len(page) < 300_000
        assert "The first 20,000 of 4,000,000 characters" in page
        assert "There are more changes than these" in page
        assert len(client.get("/feedback").text) < 10_000
        assert len(client.get(f"/export/jsonl?id={record}").json()["response"]) == 4_000_000


def test_audit_pages_lose_no_entry_that_shares_its_time(empty, time, monkeypatch):
    monkeypatch.setattr(pages, "ENTRIES_PER_PAGE", 7)
    for number in range(30):
        time.now += 0.1 * (number % 3 == 0)
        empty.pause(f"number {number}")
    with visiting(empty) as client:
        shown = [
            n for page in pages_from(client, "/audit?outcome=pause") for n in re.findall(r"number (\d+)", page.text)
        ]
    assert shown == [str(number) for number in reversed(range(30))]


def test_audit_links_the_replays_in_its_window(site):
    assert ids_on(site.get("/audit?since=1h")) == ["1:0"]
    assert ids_on(site.get("/audit?until=1h")) == []


@pytest.mark.parametrize(
    ("url", "code", "message"),
    [
        ("/feedback?status=tired", 400, "should be one of"),
        ("/feedback?log=one", 400, "should be a log"),
        ("/feedback?log=99999999999999999999999", 400, "number"),
        ("/feedback?since=soon", 400, "as a time"),
        ("/feedback?since=1h&until=2h", 400, "swap them"),
        ("/feedback?kind=binary&kind=rewrite", 400, "given twice"),
        ("/feedback?after=1:7", 404, "no feedback record"),
        ("/feedback/first", 400, "is not a record"),
        ("/feedback/1:7", 404, "no feedback record"),
        ("/export/xml", 400, "should be one of kto"),
        ("/export/kto?staus=eligible", 400, "unknown parameter"),
        ("/audit?outcome=fine", 400, "should be one of"),
        ("/audit?before=nan", 400, "as a time"),
        ("/docs", 404, "no page at this address"),
        ("/static/none.css", 404, "no page at this address"),
    ],
)
def test_a_bad_request_gets_a_clear_page(site, url, code, message):
    page = site.get(url)
    assert (page.status_code, page.headers["content-type"]) == (code, "text/html; charset=utf-8")
    assert message in page.text


@pytest.mark.parametrize("search", ['"', "a AND (", "*", "\x00", "\U0001f600", "%"])
def test_any_search_is_answered(site, search):
    assert site.get("/feedback", params={"search": search}).status_code == 200


def test_only_get_and_head_are_served(site):
    for route in ROUTES:
        assert (site.head(route).status_code, site.post(route).status_code) == (200, 405), route


def test_a_store_that_goes_missing_is_a_503_until_there_is_a_new_one(empty, tmp_path):
    empty.add_feedback("binary", prompt="old", response="r", value="up")
    with visiting(empty) as client:
        assert ">old<" in client.get("/feedback").text
        for end in ("", "-wal", "-shm"):
            Path(f"{empty.settings.db}{end}").unlink()
        assert [client.get(route).status_code for route in ("/", "/metrics", "/healthz")] == [503] * 3
        assert not empty.settings.db.exists()
        cli("add", "--db", empty.settings.db, "--kind", "rewrite", "--prompt", "new", "--better-response", "b")
        assert re.findall(">(old|new)<", client.get("/feedback").text) == ["new"]


def test_a_wrong_field_is_shown_as_typed_with_its_message(site):
    for path, typed in (("/feedback", "search=kept&since=09.00"), ("/audit", "outcome=pause&since=1000000d")):
        shown = site.get(f"{path}?{typed}")
        assert (shown.status_code, 'id="since-error"' in shown.text) == (400, True)
        assert f'value="{typed.rpartition("=")[2]}"' in shown.text
        assert 'value="kept"' in shown.text or "<option selected>pause" in shown.text


def test_window_is_read_and_shown_in_the_browsers_zone(site):
    shown = site.get("/feedback?since=today&until=19:00", headers={"Cookie": "zone=Asia/Tokyo"}).text
    said = " ".join(re.sub("<[^>]+>", "", re.search(r'id="found">(.*?)newest', shown, re.DOTALL)[1]).split())
    assert said == "1 to 19 of 19 from 2027-01-15 00:00:00+09:00 until 2027-01-15 19:00:00+09:00,"
    assert site.get("/", headers={"Cookie": "zone=../../etc/passwd"}).status_code == 200


def test_window_stays_fixed_while_time_goes_on(empty, time, monkeypatch):
    monkeypatch.setattr(pages, "ENTRIES_PER_PAGE", 7)
    for number in range(20):
        time.now += 10
        empty.pause(f"number {number}")
    with visiting(empty) as client:
        shown = []
        for page in pages_from(client, "/audit?since=5m"):
            shown += re.findall(r"number (\d+)", page.text)
            time.now += 200
    assert len(shown) == 20


def test_there_is_a_way_back_from_a_page_and_from_a_record(site):
    first, second = pages_from(site, "/feedback?log=1")
    assert "51 to 62 of 62" in second.text
    assert site.get(html.unescape(re.search(r'rel="prev" href="([^"]+)"', second.text)[1])).text == first.text
    record = site.get(html.unescape(re.search(r'class="id" href="([^"]+)"', second.text)[1]))
    assert site.get(html.unescape(re.search(r'href="([^"]+)">← Back', record.text)[1])).text == second.text
    assert "foreign" not in site.get("/feedback/1:0?back=//foreign.example").text


def test_an_id_finds_its_record_and_stays_in_the_form(site):
    assert site.get("/feedback?search=1:0").headers["location"] == "/feedback/1:0"
    assert site.get("/feedback?search=9:30").status_code == 200
    assert 'name="id" value="1:0"' in site.get("/feedback?id=1:0").text


def test_failures_of_each_kind_are_told_apart(empty):
    model = Ruinable()
    model.reply = Outcome("failed", error="no")
    for kind, said in (("binary", {"value": "up"}), ("rewrite", {"better_response": "b"})):
        empty.add_feedback(kind, prompt=kind, response="r", **said)
    model.score = lambda *_: 37
    empty.replay(3, trainer=model)
    empty.run_checks(Filter(), trainer=model)
    with visiting(empty) as client:
        link = re.search(r'href="([^"]+)"><b>3</b> failed', client.get("/").text)[1]
        assert re.findall(r">(\w+) failed</span>", client.get(html.unescape(link)).text) == ["replay"] * 3
        assert "test failed" in client.get("/audit?outcome=failed").text


def test_days_with_no_votes_break_the_line():
    days = [{"day": f"2027-01-0{day}", "up": 1, "down": 1} for day in (1, 2, 6, 7)]
    assert len(re.findall(r'<path [^>]*class="line reactive', charts.thumbs_up_share(days).svg)) == 2


def test_model_page_and_trend_show_what_changed_and_what_does_not_stick(empty, time):
    model = Ruinable(needs=99)
    model.known["Who signs?"] = "Nobody <does>."
    empty.add_feedback("rewrite", prompt="Who signs?", better_response="Ana.")
    empty.replay(13, trainer=model)
    time.now += 100
    model.train_by_others(forgetting=1)
    empty.run_checks(trainer=model)
    time.now += 100
    with visiting(empty) as client:
        texts = re.findall(r'class="clamp written">(.*?)</div>', client.get("/model").text)
        assert texts == [
            "What is the capital of China?",
            "It is BEIJING.",
            "Hmm.",
            "Who signs?",
            "Ana.",
            "Nobody &lt;does&gt;.",
        ]
        empty.rollback(trainer=model)
        marks = re.findall(r"<title>(our spells|others trained|paused|restored),", client.get("/").text)
    assert marks == ["our spells", "others trained", "paused", "restored"]
    assert [reading.checks_passed for reading in empty.trend().readings] == [50, 49, 50, 50]


# The diff


def test_a_diff_holds_both_texts():
    random = Random(0)
    for _ in range(500):
        old, new = ("".join(random.choices(["a", "bc", " ", "\n", ".", "猫"], k=random.randrange(12))) for _ in "12")
        pieces = diff.compare(old, new).pieces
        assert "".join(piece.same + piece.removed for piece in pieces) == old
        assert "".join(piece.same + piece.added for piece in pieces) == new


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        (RESPONSE, CORRECTION, ("Sydney", "Canberra")),
        ("It is very bad indeed.", "It is quite good really.", ("very bad indeed", "quite good really")),
        ("意思是狗。", "意思是猫。", ("狗", "猫")),
        ("x " * 10**6 + "old" + " y" * 10**6, "x " * 10**6 + "new" + " y" * 10**6, ("old", "new")),
        ("\U0001f1f3\U0001f1f4!", "\U0001f1f3\U0001f1f1!", ("\U0001f1f3\U0001f1f4", "\U0001f1f3\U0001f1f1")),
        ("\U0001f44d\U0001f3fb", "\U0001f44d\U0001f3ff", ("\U0001f44d\U0001f3fb", "\U0001f44d\U0001f3ff")),
        ("\u0915\u093e\u092e.", "\u0915\u093f\u092e.", ("\u0915\u093e\u092e", "\u0915\u093f\u092e")),
    ],
    ids=["word", "phrase", "no spaces", "deep in a long text", "flag", "skin tone", "vowel mark"],
)
def test_a_diff_marks_only_the_change(old, new, change):
    pieces = diff.compare(old, new).pieces
    assert [(piece.removed, piece.added) for piece in pieces if piece.removed or piece.added] == [change]


def test_a_diff_shows_changes_that_are_far_apart():
    found = diff.compare("start " + "word " * 10**4 + "one", "beginning " + "word " * 10**4 + "two")
    changes = [(piece.removed, piece.added) for piece in found.pieces if piece.removed]
    assert (changes, found.cut) == ([("start", "beginning"), ("one", "two")], False)
    assert sum(piece.skipped + len(piece.same) for piece in found.pieces) == 5 * 10**4 + 1


# The overview's queries


def test_spans_follow_what_the_scheduler_did(empty, time):
    empty.add_feedback("binary", prompt="p", response="r", value="up")
    trainer = ScriptedTrainer()
    with empty.replayer(trainer=trainer) as replayer:
        trainer.busy = True
        tick_for(replayer, time, DAY, 600)  # this run starts before the window
        trainer.busy = False
        tick_for(replayer, time, 3600, 20)
        empty.pause()
        tick_for(replayer, time, 3600, 60)
        empty.resume()
        empty.exclude(Filter())
        tick_for(replayer, time, 3600, 60)
        empty.include(Filter())
        trainer.outcome = Outcome("refused")
        tick_for(replayer, time, 3600, 60)
    recent = empty.overview()
    assert (recent.since, recent.until) == (time.now - DAY, time.now)
    spans = sorted(recent.spans, key=lambda span: span.start)
    assert [span.activity for span in spans] == ["busy", "replaying", "held", "idle", "failing"]
    hours = [(edge - recent.since) / 3600 for span in spans for edge in (span.start, span.end)]
    assert hours == pytest.approx([0, 20, 20, 21, 21, 22, 22, 23, 23, 24], abs=0.1)
    assert (time.now - recent.last_replay) / 3600 == pytest.approx(3, abs=0.02)


def test_a_dense_history_shortens_the_window(empty, time, monkeypatch):
    monkeypatch.setattr(overview, "MAX_ROWS", 5)
    empty.add_feedback("binary", prompt="p", response="r", value="up")
    for _ in range(20):
        empty.replay(trainer=ScriptedTrainer())
        time.now += 1000
    recent = empty.overview()
    assert (recent.until - recent.since, len(recent.spans)) == (6000, 6)


def test_losses_are_means_over_the_latest_steps(empty, monkeypatch):
    monkeypatch.setattr(overview, "LATEST_STEPS", 50)
    empty.add_feedback("binary", prompt="p", response="r", value="up")
    for loss in range(1, 61):
        empty.replay(trainer=ScriptedTrainer(loss))
    assert empty.overview().losses == {"kto": [(seq, seq - 0.5) for seq in range(12, 61, 2)]}


@pytest.mark.parametrize("length", [0.5, 600, 5000, DAY])
def test_time_labels_are_few_and_inside_the_window(length):
    labels = charts.time_labels(NOON + 7, NOON + 7 + length)
    assert 1 <= len(labels) <= 7
    assert all(0 <= moment - NOON - 7 <= length for moment, _ in labels)


# Metrics and health


def test_metrics_and_health_follow_the_scheduler(empty, time, tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(feedback_line("binary", "p", response="r", value="up"))
    with visiting(empty) as client:
        assert ("feedback_store_last_tick_age_seconds",) not in metrics_of(client)
        with empty.replayer(log, trainer=ScriptedTrainer()) as replayer:
            tick_for(replayer, time, 40)
            empty.pause()
            with log.open("a") as file:
                file.write("12345")
            assert client.get("/healthz").status_code == 200
            expected = {
                ("feedback_store_records", "eligible"): 1,
                ("feedback_store_replays", "trained"): 1,
                ("feedback_store_ticks_total", "busy"): 3,
                ("feedback_store_ticks_total", "replayed"): 1,
                ("feedback_store_unmirrored_bytes",): 5,
                ("feedback_store_last_tick_age_seconds",): 10,
                ("feedback_store_paused",): 1,
                ("feedback_store_healthy",): 1,
            }
            metrics = metrics_of(client)
            assert {name: value for name, value in metrics.items() if value} == expected
            assert metrics["feedback_store_ticks_total", "error"] == 0
            empty.resume()
            time.now += 3600
            health = client.get("/healthz")
            assert (health.status_code, health.json()["state"]) == (503, "stalled")
            assert metrics_of(client)["feedback_store_healthy",] == 0
        assert client.get("/healthz").json()["state"] == "stopped"


def test_the_documented_metrics_and_alerts_exist(site):
    doc = (Path(__file__).parent.parent / "docs/dashboard.md").read_text()
    metrics = metrics_of(site)
    only_once_measured = {f"feedback_store_{name}" for name in ("corrections", "checks", "checks_change")}
    assert set(re.findall(r"\| `(feedback_store_\w+)`", doc)) == {name for name, *_ in metrics} | only_once_measured
    rules = re.findall(r"expr: >-\n(.*?)\n +for:", doc, re.DOTALL)
    assert len(rules) == 2
    for rule in rules:
        used = re.findall(r'(feedback_store_\w+)(?:\{(\w+)=~?"([^"]*)"\})?', rule)
        assert used
        for name, label, words in used:
            for sample in [f'{name}{{{label}="{word}"}} ' for word in words.split("|")] if label else [f"{name} "]:
                assert f"\n{sample}" in site.get("/metrics").text


# Who is answered, and with what


def test_stored_text_and_parameters_are_escaped(site, full):
    odd = full.list(Filter(kind="other"))[0]["id"]
    echoes = [httpx.URL("/feedback", params={name: MARKUP}) for name in ("search", "since", MARKUP)]
    for url in ("/feedback", "/feedback/1:0", f"/feedback/{odd}", "/audit", *echoes):
        page = site.get(url).text
        assert "&lt;script&gt;window.injected" in page, url
        assert "<script>" not in page and "<img src=x" not in page, url


def test_control_codes_are_spelt_out(empty):
    record = empty.add_feedback("binary", prompt="a\u202eb\x1bc\r\nd", response="r", value="up")
    with visiting(empty) as client:
        assert "a\\u202eb\\u001bc\nd" in client.get(f"/feedback/{record}").text


def test_every_answer_has_the_policy_and_is_not_cached(site):
    refused = site.get("/", headers={"Host": "foreign.example"})
    for answer in (*map(site.get, (*ROUTES, "/nothing")), refused):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert (answer.headers["cache-control"], answer.headers["x-content-type-options"]) == ("no-store", "nosniff")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:9000", "127.0.0.1:1", "[::1]:8765"])
def test_loopback_names_are_answered_on_any_port(site, host):
    assert site.get("/healthz", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host", ["foreign.example", "localhost.foreign.example", "127.0.0.1.example", "192.0.2.1", "a@localhost", "[::1"]
)
def test_a_foreign_host_is_refused(site, host):
    assert {site.get(route, headers={"Host": host}).status_code for route in ROUTES} == {400}


def test_another_address_answers_only_to_addresses_and_its_own_names(tmp_path):
    with (
        new_store(tmp_path, web_token=TOKEN) as store,
        visiting(store, host="0.0.0.0", allowed_hosts=["Feedback.example:443"]) as client,
    ):
        for host in ("192.0.2.1:8765", "[2001:db8::1]", "feedback.example", socket.gethostname()):
            assert client.get("/", headers={"Host": host}).status_code == 401
            assert client.get("/", headers={"Host": host}, auth=("", TOKEN)).status_code == 200
        for auth in (None, ("", TOKEN)):
            assert client.get("/", headers={"Host": "foreign.example"}, auth=auth).status_code == 400


@pytest.mark.parametrize("token", [None, "", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "feedback.example"])
def test_another_address_needs_a_token(tmp_path, host, token):
    with new_store(tmp_path, web_token=token) as store, pytest.raises(UsageError, match="FEEDBACK_STORE_WEB_TOKEN"):
        create_app(store, host=host)


def test_once_set_the_token_guards_every_route(tmp_path):
    wrong = (b"", b"Bearer", b"Bearer wrong", b"Basic !", b"Basic \xff", b"Basic Og==", b"Other " + TOKEN.encode())
    with new_store(tmp_path, web_token=TOKEN) as store:
        fill(store, tmp_path / "log.jsonl")
        with visiting(store) as client:
            for route in ROUTES:
                assert {client.get(route, headers={"Authorization": given}).status_code for given in wrong} == {401}
                assert client.get(route, params={"token": TOKEN}).status_code == 401
                assert client.get(route, auth=("anyone", TOKEN)).status_code == 200
                assert client.get(route, headers={"Authorization": f"Bearer {TOKEN}".encode()}).status_code == 200
            assert client.get("/nothing").headers["www-authenticate"].startswith("Basic ")


# The command


def serve_command(db, *options, first="pass"):
    program = f"import sys; {first}; from feedback_store.__main__ import main; main()"
    return [sys.executable, "-c", program, "serve", "--db", str(db), *map(str, options)]


def failure_of(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    [line] = done.stderr.splitlines()
    return done.returncode, line


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_serve_runs_until_a_signal_and_logs_no_secret(full, ending):
    environment = os.environ | {"FEEDBACK_STORE_WEB_TOKEN": "hunter2"}
    command = serve_command(full.settings.db, "--port", 0)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            announcement = run.stdout.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", announcement)[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.get("/feedback").status_code == 401
                assert len(ids_on(client.get("/feedback?value=down", auth=("", "hunter2")))) == VERDICTS // 3
            run.send_signal(ending)
            assert (run.wait(60), run.stdout.read()) == (0, "")
            assert "hunter2" not in announcement
        finally:
            run.kill()


def test_serve_creates_no_store(tmp_path):
    code, line = failure_of(serve_command(tmp_path / "none.db", "--port", 0))
    assert (code, "there is no store" in line, list(tmp_path.iterdir())) == (1, True, [])


def test_serve_names_a_port_in_use(full):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        code, line = failure_of(serve_command(full.settings.db, "--port", taken.getsockname()[1]))
    assert (code, "in use, so choose another --port" in line) == (1, True)


def test_serve_says_how_to_install_the_extra(full):
    code, line = failure_of(serve_command(full.settings.db, "--port", 0, first="sys.modules['fastapi'] = None"))
    assert (code, "pip install '.[web]'" in line) == (1, True)


def test_other_commands_do_not_load_the_web_packages():
    program = "import sys, feedback_store.cli; print({'fastapi', 'feedback_store.web'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
