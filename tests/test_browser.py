"""The dashboard in headless Chromium, on a store whose text holds HTML and scripts."""

import json
import os
import re
import shutil
from contextlib import contextmanager

import pytest
from web_support import MARKUP, VERDICTS, fill, new_store, serving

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
