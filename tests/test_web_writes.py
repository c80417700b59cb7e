"""`serve --allow-write`: the review forms and the API, over HTTP."""

import re

import pytest
from support import cli
from web_support import fill, new_store, visiting

from feedback_store import Filter

GOOD = {"kind": "rewrite", "prompt": "6 x 7?", "response": "41", "better_response": "42"}
WRITES = ("/review/mark", "/review/correct/1:0", "/review/pause", "/review/resume", "/api/feedback")


@pytest.fixture
def store(tmp_path):
    with new_store(tmp_path, web_token="sesame") as store:
        fill(store, tmp_path / "log.jsonl")
        yield store


@pytest.fixture
def client(store):
    with visiting(store, allow_write=True) as client:
        client.auth = ("kim", "sesame")
        yield client


@pytest.fixture
def form(client):
    return {"token": re.search(r'name="token" value="(\w+)"', client.get("/").text)[1]}


def test_without_the_flag_nothing_is_written_or_offered(store):
    with visiting(store) as client:
        client.auth = ("", "sesame")
        answers = [client.post(route, json=GOOD) for route in WRITES]
        assert {(answer.status_code, "--allow-write" in answer.text) for answer in answers} == {(405, True)}
        assert [page for page in ("/", "/feedback", "/feedback/1:0") if 'name="token"' in client.get(page).text] == []


def test_the_flag_needs_a_token(store):
    assert "--allow-write needs a token" in cli("serve", "--allow-write", "--db", store.settings.db, status=2).stderr


def test_writes_need_the_token_and_our_own_form(client, store, form):
    before = store.audit(), store.count()
    fields = {"id": "1:0", "action": "exclude", "better_response": "b"}
    for route in WRITES:
        assert client.post(route, data=fields | form, auth=None).status_code == 401
        for site in ("cross-site", "same-site"):
            assert client.post(route, data=fields | form, headers={"Sec-Fetch-Site": site}).status_code == 403
        for token in ({}, {"token": "guessé"}):  # as another site's form has it, in a browser that does not say so
            assert client.post(route, data=fields | token).status_code in (403, 415)
    assert client.post("/api/feedback", content=b"{}", headers={"Content-Type": "text/plain"}).status_code == 415
    assert (store.audit(), store.count()) == before


def test_each_action_is_audited_under_the_reviewers_name(client, store, form):
    down = store.list(Filter(value="down"))[0]["id"]
    for route, fields in (
        ("mark", {"id": ["1:0", down], "action": "exclude", "reason": "spam", "back": "//foreign.example"}),
        ("mark", {"id": down, "action": "include"}),
        (f"correct/{down}", {"better_response": "one\r\ntwo"}),
        ("pause", {}),
        ("resume", {}),
    ):
        done = client.post(f"/review/{route}", data=form | fields)
        assert (done.status_code, done.headers["location"].partition("#")[0] in ("/", "/feedback")) == (303, True)
    audited = [entry.outcome for entry in store.audit() if entry.actor == "kim on the web"]
    assert audited == ["exclude", "include", "correct", "pause", "resume"]
    assert store.list(Filter(kind="rewrite"))[0]["better_response"] == "one\ntwo"
    store.verify()


def test_wrong_form_comes_back_as_typed(client, store, form):
    down = store.list(Filter(value="down"))[0]["id"]
    same = client.post(f"/review/correct/{down}", data=form | {"better_response": "answer "})
    assert (same.status_code, "\nanswer </textarea>" in same.text, 'id="better_response-error"' in same.text) == (
        400,
        True,
        True,
    )
    unticked = client.post("/review/mark", data=form | {"action": "exclude", "reason": "kept"})
    assert (unticked.status_code, 'value="kept"' in unticked.text, "tick one record" in unticked.text) == (
        400,
        True,
        True,
    )


def test_correction_keeps_the_earlier_turns(store, tmp_path):
    (tmp_path / "table.csv").write_text("system,prompt,response,vote\nBe brief.,p,r,down\n")
    store.import_file(tmp_path / "table.csv")
    correction = store.show(store.correct(store.list(Filter(log=2))[0]["id"], "b"))
    assert (correction.history, correction.feedback["status"]) == (
        [{"role": "system", "content": "Be brief."}],
        "eligible",
    )


def test_api_commits_before_it_answers_and_the_same_id_adds_nothing(client, store):
    first, again = (client.post("/api/feedback", json=GOOD | {"id": 7, "user": "u"}) for _ in range(2))
    assert (first.status_code, again.status_code, again.json()) == (201, 201, first.json())
    assert "6 x 7?" in cli("show", first.json()["id"], "--db", store.settings.db).stdout
    assert client.post("/api/feedback", json=GOOD | {"id": 7, "better_response": "43"}).status_code == 409
    store.erase(Filter(user="u"))
    assert client.post("/api/feedback", json=GOOD | {"id": 7}).json() == first.json()
    assert store.list(Filter(search="42", kind="rewrite")) == []


@pytest.mark.parametrize(
    ("body", "code", "field", "message"),
    [
        (GOOD | {"promt": "p"}, 400, "promt", "not permitted"),
        (GOOD | {"prompt": 7}, 400, "prompt", "should be a valid string"),
        (GOOD | {"time": "soon"}, 400, "time", "as a time"),
        (GOOD | {"value": "up"}, 400, "value", "goes with binary"),
        (GOOD | {"id": "x" * 201}, 400, "id", "1 to 200"),
        ({"kind": "binary", "prompt": "p", "response": "r", "value": 5}, 400, None, "should be up or down"),
        ([GOOD], 400, None, "should be an object"),
        (b"{", 400, None, "Invalid JSON"),
        (b"[" * 100_000, 400, None, "Invalid JSON"),
        (GOOD | {"prompt": "x" * 2**22}, 413, None, "4 MiB"),
    ],
    ids=range(10),
)
def test_api_says_what_is_wrong(client, store, body, code, field, message):
    content = (
        {"content": body, "headers": {"Content-Type": "application/json"}} if type(body) is bytes else {"json": body}
    )
    answer = client.post("/api/feedback", **content)
    assert (answer.status_code, answer.json()["field"], message in answer.json()["error"]) == (code, field, True)
    assert store.count(Filter(kind="rewrite")).number == 0
