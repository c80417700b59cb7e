"""The dashboard in headless Chromium, on a store whose text holds HTML and scripts."""

import json
import os
import re
import shutil
from contextlib import contextmanager

import pytest
from web_support import MARKUP, VERDICTS, ScriptedTrainer, SteppedClock, fill, new_store, serving

from feedback_store import Filter

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
if not os.environ.get("CI"):
    pytest.importorskip("playwright", reason="needs the browser extra")
    if CHROMIUM is None:
        pytest.skip("needs chromium on PATH", allow_module_level=True)

from playwright.sync_api import expect, sync_playwright  # noqa: E402

OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@pytest.fixture(scope="module")
def chromium():
    assert CHROMIUM, "in CI these tests must run: put chromium on PATH"
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE) as browser:
        yield browser


@pytest.fixture
def full(tmp_path):
    with new_store(tmp_path) as store:
        fill(store, tmp_path / "log.jsonl")
        yield store


@contextmanager
def browsing(chromium, url, **options):
    """Fails if a page reports an error, which a breach of the policy is, or asks another server for anything."""
    complaints = []
    with chromium.new_context(base_url=url, **options) as context:
        tab = context.new_page()
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("pageerror", complaints.append)
        tab.on("request", lambda request: request.url.startswith(url) or complaints.append(request.url))
        yield tab
    assert complaints == []


@pytest.fixture
def tab(chromium, full):
    with serving(full) as url, browsing(chromium, url) as opened:
        yield opened


def test_filter_page_and_download(tab, full):
    tab.goto("/")
    tab.get_by_role("link", name="Feedback", exact=True).click()
    rows = tab.locator("tbody tr")
    expect(rows).to_have_count(50)
    tab.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(VERDICTS + 2 - 50)

    tab.get_by_label("Verdict").select_option("down")
    tab.get_by_role("button", name="Filter").click()
    expect(rows).to_have_count(VERDICTS // 3)
    tab.goto(tab.url)
    expect(tab.get_by_label("Verdict")).to_have_value("down")

    tab.get_by_role("link", name="Download").click()
    with tab.expect_download() as download:
        tab.get_by_role("link", name="kto").click()
    assert download.value.suggested_filename == "feedback.kto.jsonl"
    text = download.value.path().read_text()
    assert text == "".join(full.stream_export("kto", Filter(value="down")))
    assert [json.loads(line)["label"] for line in text.splitlines()] == [False] * (VERDICTS // 3)


def test_search_and_open_a_record(tab):
    tab.goto("/feedback")
    tab.get_by_label("Search").fill("kangaroo")
    tab.keyboard.press("Enter")
    expect(tab.locator("tbody tr")).to_have_count(1)
    tab.get_by_role("link", name="1:0").click()
    expect(tab.locator("#chat .text").first).to_have_text(f"kangaroo {MARKUP}")
    expect(tab.locator("#diff del")).to_have_text("Sydney")
    expect(tab.locator("#diff ins")).to_have_text("Canberra")
    expect(tab.locator("#replays")).to_contain_text("0.4375")


def test_a_span_leads_to_its_audit_and_on_to_the_record(tab):
    tab.goto("/")
    tab.locator(".lane.of-replaying rect").click()
    expect(tab).to_have_url(re.compile(r"/audit\?since="))
    tab.get_by_role("link", name="1:0").click()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Record 1:0")


def test_stored_markup_stays_text_and_fits_a_phone(tab, full):
    full.pause(MARKUP)
    tab.set_viewport_size({"width": 360, "height": 740})
    for path in ("/", "/feedback", "/feedback/1:0", "/audit"):
        tab.goto(path)
        assert MARKUP in tab.locator("main").text_content(), path
        assert tab.locator("main script, main img").count() == 0, path
        assert tab.evaluate("[window.injected, document.documentElement.scrollWidth]") == [None, 360], path


def test_the_overview_refreshes_itself_behind_a_token(chromium, tmp_path):
    credentials = {"username": "anyone", "password": "sesame"}
    with (
        new_store(tmp_path, web_token="sesame") as store,
        serving(store) as url,
        browsing(chromium, url, http_credentials=credentials) as tab,
    ):
        tab.clock.install()
        tab.goto("/")
        expect(tab.locator("#records")).to_contain_text("No feedback yet")
        fill(store, tmp_path / "log.jsonl")
        store.pause(MARKUP)
        tab.clock.fast_forward(5000)
        expect(tab.locator("#state")).to_contain_text(MARKUP)
        expect(tab.locator("#per-day svg")).to_be_visible()
        expect(tab.get_by_role("alert")).to_be_hidden()


def test_the_overview_says_when_it_is_stale(chromium, full):
    with chromium.new_context() as context:
        tab = context.new_page()
        tab.clock.install()
        with serving(full) as url:
            tab.goto(url)
            context.set_offline(True)
            tab.clock.fast_forward(5000)
            expect(tab.get_by_role("alert")).to_contain_text("out of date")
            expect(tab.locator("#state")).to_have_css("filter", "grayscale(1)")


def test_a_mistyped_form_keeps_what_was_typed_and_can_be_put_right(chromium, full):
    with serving(full) as url, chromium.new_context(base_url=url, timezone_id="Asia/Tokyo") as context:
        tab = context.new_page()
        tab.goto("/feedback")
        expect(tab.locator("tbody time").first).to_contain_text("21:00:00+09:00")
        tab.get_by_label("Search").fill("question")
        tab.get_by_label("Since").fill("01/02/2027")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("alert")).to_contain_text("could be two dates")
        expect(tab.get_by_label("Since")).to_be_focused()
        expect(tab.get_by_label("Search")).to_have_value("question")
        tab.get_by_label("Since").fill("18:00")
        tab.keyboard.press("Enter")
        expect(tab.locator("#found")).to_contain_text("1 to 3 of 3 from 2027-01-15 18:00:00+09:00")


def test_reviewing_with_the_keyboard_alone(chromium, tmp_path):
    credentials = {"username": "kim", "password": "sesame"}
    with (
        new_store(tmp_path, web_token="sesame") as store,
        serving(store, allow_write=True) as url,
        browsing(chromium, url, http_credentials=credentials) as tab,
    ):
        fill(store, tmp_path / "log.jsonl")

        def press(*keys):
            tab.wait_for_load_state()
            for key in keys:
                tab.keyboard.press(key)

        tab.goto("/feedback?value=down")
        press("j", "x", "j", "x", "r", *"exit", "Enter")
        expect(tab.get_by_role("status")).to_have_text("Excluded 2 records.")
        assert {row["reason"] for row in store.list(Filter(status="excluded"))} == {"excluded by kim on the web: exit"}
        press("i")
        expect(tab.get_by_role("status")).to_have_text("Included 1 record.")
        press("j", "c")
        expect(tab.get_by_label("What should the model have answered?")).to_be_focused()
        press(*"Better", "Tab", "Enter")
        expect(tab.get_by_role("status")).to_contain_text("Added the correction")
        [added] = store.list(Filter(kind="rewrite"))
        assert (added["prompt"], added["response"], added["better_response"]) == ("question 6", "answer", "Better")
        tab.goto("/")
        for name, headline in (("Pause", "paused by kim on the web"), ("Resume", "no scheduler is running")):
            tab.get_by_role("button", name=f"{name} replay").press("Enter")
            expect(tab.locator("#state")).to_contain_text(headline)


def test_the_headline_says_running_through_a_whole_replay_cycle(chromium, tmp_path):
    time, trainer, seen = SteppedClock(), ScriptedTrainer(), []
    with (
        new_store(tmp_path, time) as store,
        serving(store) as url,
        browsing(chromium, url) as tab,
        store.replayer(trainer=trainer) as replayer,
    ):

        def look():
            tab.goto("/")
            seen.append(tab.locator("#state h1").text_content())

        store.add_feedback("binary", prompt="p", response="r", value="up")
        trainer.train = lambda replay: look() or trainer.outcome
        time.now += 30
        while replayer.tick().outcome != "nothing_eligible":
            look()
            time.now += 10
        look()
        expect(tab.locator(".lane.of-busy rect")).to_have_count(0)
    assert [headline.startswith("Replay is running") for headline in seen] == [True] * 10 + [False]
    assert "the next step is due at" in seen[2]


def test_each_paragraph_has_its_own_direction_and_code_runs_left_to_right(tab, full):
    text = "\u0645\u0631\u062d\u0628\u0627\n```\nprint(1)\n```\nIn English."
    tab.goto(f"/feedback/{full.add_feedback('binary', prompt=text, response='r', value='up')}")
    shown = tab.locator("#chat .text").first
    assert shown.text_content() == text
    expect(shown).to_have_css("unicode-bidi", "plaintext")
    expect(shown.locator("code")).to_have_css("direction", "ltr")
