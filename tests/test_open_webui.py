"""Importing both of Open WebUI's exports."""

import json
from pathlib import Path

import pytest
from support import (
    DATA,
    T0,
    assistant,
    cli,
    column,
    exported,
    query,
    statuses,
    user,
)

from feedback_store import Filter, InputError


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
        ("id,user_id,chat_id,model_id,sibling_model_ids,rating\n1,u,c,m,,1\n", "without their conversations"),
        ('{"kind":"a","ts":1}\n{"kind":"b"}\n', "use `ingest`"),
        ("[" * 100_000, "nested too deeply"),
        (json.dumps([rating(), {"snapshot": None}]), "item 2: it is no rating"),
        (json.dumps([rating(), 7]), "item 2"),
        (json.dumps([rating(), rating()])[:-50], "item 2: it is not valid JSON"),
        (json.dumps([{"id": "f", "data": {"rating": 1}, "user": {}}]), "without their conversations"),
    ],
    ids=range(7),
)
def test_lookalike_is_refused_and_nothing_is_stored(store, content, cause):
    Path("file").write_text(content)
    with pytest.raises(InputError, match=cause):
        store.import_open_webui("file")
    assert not Path("feedback.db").exists()


@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("output", [("up", "And at six?", "Low tide.", None), ("up", "Boiling point of water?", "100 C.", None)]),
        ("tool-calls", [("up", "Tide at six?", "Low tide.", None), ("up", "Tide at noon?", "High tide.", None)]),
        ("edited", [("down", "6 x 7?", "41", None), (None, "6 x 7?", "41", "42")]),
        ("all-chats", [("down", "Name a metal.", "Wood.", None)]),
    ],
)
def test_answer_is_read_as_the_user_saw_it(store, name, records):
    first, again = (store.import_file(DATA / f"owui-{name}.json") for _ in range(2))
    assert (first.added, first.usable, again.added) == (len(records), len(records), 0)
    assert query("SELECT value, prompt, response, better_response FROM feedback WHERE status = 'eligible'") == records
    assert [raw for raw in column("SELECT raw FROM events") if "THOUGHT" in raw or "RAW TOOL" in raw] == []
    store.verify()


def test_rating_that_depends_on_an_image_is_kept_and_not_trained_on(store):
    reason = "it depends on an image or a file, which the store cannot keep"
    assert f"1: {reason}" in cli("import", DATA / "owui-image.json").stdout
    assert query("SELECT prompt, status, reason FROM feedback") == [("What bird is this?", "unreplayable", reason)]


def test_pair_gives_a_dpo_row_and_its_model_and_reason_are_shown_and_found(store):
    store.import_file(DATA / "owui-pair.json")
    [row], counts = exported(store, "dpo")
    assert (row["chosen"], row["rejected"], counts.left_out) == ([assistant("Jupiter.")], [assistant("Mars.")], {})
    for where in (Filter(model="beta"), Filter(search="factually")):
        [found] = store.list(where)
        assert found["response"] == "Mars."
    shown = cli("show", found["id"]).stdout
    assert ("beta" in shown, "not_factually_correct" in shown) == (True, True)


def test_rating_that_is_withdrawn_and_given_again_stands(store):
    for step, value in enumerate((1, None, 1)):
        store.import_file(export_of(rating(value=value, updated=T0 + step)))
    assert statuses(store) == ["superseded", "unreplayable", "eligible"]
    store.verify()


def test_operators_word_on_a_withdrawn_rating_stays(store):
    store.import_file(export_of(rating()))
    store.import_file(export_of(rating(value=None, updated=T0 + 1)))
    store.include(Filter(status="excluded"))
    for withdrawn in (rating(value=None, updated=T0 + 1), rating(value=None, updated=T0 + 2, comment="hm")):
        store.import_file(export_of(withdrawn, rating("another", turns=("a", "b"))))
    assert statuses(store)[0] == "eligible"
    store.exclude("1:0")
    store.import_file(export_of(rating(updated=T0 + 3)))
    assert statuses(store)[-1] == "excluded"


def test_withdrawal_takes_nothing_from_someone_who_said_the_same(store):
    store.import_file(export_of(rating("theirs", updated=T0 - 1), rating()))
    store.import_file(export_of(rating(value=None, updated=T0 + 1)))
    assert statuses(store).count("eligible") == 1


def test_line_that_was_stored_from_content_alone_is_replaced(store):
    [edited] = json.loads((DATA / "owui-edited.json").read_text())
    store.import_file(export_of(json.loads(json.dumps(edited).replace("originalContent", "unread"))))
    store.import_file(export_of(edited))
    assert query("SELECT response, status FROM feedback WHERE value = 'down'") == [
        ("42", "superseded"),
        ("41", "eligible"),
    ]
