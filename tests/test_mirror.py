"""Every line arrives once, under its true offset, however the file was saved."""

import gzip
import json
import os
import tracemalloc
from pathlib import Path

import pytest
from support import DATA, SAMPLE, T0, append, chat, column, encode, lines_of, mirrored, query, vote, votes, write

from feedback_store import InputError
from feedback_store.ingest import mirror
from feedback_store.lines import MAX_LINE_BYTES

MESSY = DATA / "messy"


def specs_and_times(store):
    return [(store.show(row["id"]).spec, row["time"]) for row in store.list()]


def test_real_log_is_mirrored_byte_for_byte_and_once(live_store):
    assert live_store.ingest(SAMPLE).lines == 186
    assert mirrored() == lines_of(SAMPLE.read_bytes())
    assert live_store.ingest(SAMPLE).lines == 0


@pytest.mark.parametrize(
    "name",
    """crlf.jsonl bom.jsonl blank-lines.jsonl no-final-newline.jsonl escaped-and-sorted.jsonl letter-case.jsonl
    other-verdicts.jsonl times.jsonl flat-kind.jsonl by-reference.jsonl nan-loss.jsonl clean.jsonl.gz
    title-line.jsonl""".split(),  # noqa: SIM905
)
def test_messy_file_reads_like_the_clean_one(open_store, name):
    clean, store = open_store("clean.db"), open_store()
    clean.ingest(MESSY / "clean.jsonl")
    assert store.ingest(MESSY / name).bad_lines == (name == "title-line.jsonl")
    assert specs_and_times(store) == specs_and_times(clean)
    assert store.status().by_status["eligible"] == 6
    data = (MESSY / name).read_bytes()
    assert mirrored() == lines_of(gzip.decompress(data) if name.endswith(".gz") else data)
    store.verify(MESSY / name)


@pytest.mark.parametrize(
    ("name", "records", "reason"), [("torn", 4, "not valid JSON"), ("latin1-line", 5, "not UTF-8")]
)
def test_bad_line_is_kept_with_its_reason(store, name, records, reason):
    result = store.ingest(MESSY / f"{name}.jsonl")
    assert (result.feedback, result.bad_lines) == (records, 1)
    [(error, _)] = query("SELECT error, raw FROM events WHERE error IS NOT NULL")
    assert reason in error


def test_unusable_feedback_names_the_field(store):
    store.ingest(MESSY / "unusable.jsonl")
    reasons = column("SELECT reason FROM feedback WHERE status = 'unreplayable'")
    fields = ["value", "value", "weight", "better_response", "prompt", "feedback_kind"]
    assert [reason.split()[0] for reason in reasons] == fields


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ((MESSY / "array.json").read_bytes(), "JSON array"),
        (json.dumps(votes(2)).encode(), "JSON array"),
        (b"[\n" + encode(votes(1)) + b"]\n", "JSON array"),
        ((MESSY / "utf16.jsonl").read_bytes(), "UTF-16"),
        (encode(votes(2)).decode().encode("utf-16-le"), "UTF-16"),
        ((MESSY / "table.csv").read_bytes(), "CSV"),
        (encode(votes(2)).replace(b"\n", b"\r"), "CR alone"),
        (json.dumps(vote(), indent=1).encode(), "several lines"),
        (b"PK\3\4\0\0", "binary"),
        (b'{"text": "a"}\n' * 100 + encode(votes(1)), "`kind`"),
        (gzip.compress(encode(votes(50)))[:-30], "gzip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_file_is_refused_and_nothing_is_stored(store, log, content, cause):
    log.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        store.ingest(log)
    assert not Path("feedback.db").exists()


def test_folder_pipe_and_missing_file_are_refused(store, tmp_path):
    os.mkfifo("pipe")
    for path, cause in ((tmp_path, "a folder"), ("pipe", "not a regular file"), ("absent", "No such file")):
        with pytest.raises(InputError, match=cause):
            store.ingest(path)


def test_line_cut_inside_a_character_waits_for_its_writer(store, log):
    line = encode([vote("猫")])
    cut = line.index("猫".encode()) + 1
    store.ingest(write(log, [line[:cut]]))
    assert (store.status().lines, store.status().waiting_bytes) == (0, cut)
    append(log, [line[cut:]])
    store.ingest(log)
    assert (column("SELECT prompt FROM feedback"), store.status().waiting_bytes) == (["猫"], 0)


def test_torn_line_with_the_next_glued_on_is_set_aside(store, log):
    store.ingest(write(log, [vote("a"), b'{"kind":"feedb']))
    append(log, [vote("glued"), vote("b")])
    assert store.ingest(log).bad_lines == 1
    assert column("SELECT prompt FROM feedback") == ["a", "b"]


def test_whole_last_line_is_taken_before_its_newline(store, log):
    assert store.ingest(write(log, [encode([vote("a")]).strip()])).lines == 1
    append(log, [b"\r\n", vote("b")])
    assert store.ingest(log).lines == 1
    assert mirrored() == lines_of(log.read_bytes())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_oversized_line_is_recorded_in_bounded_memory(store, log, pack):
    first, huge = encode([vote("a")]), b'{"kind":"' + b"x" * (6 * MAX_LINE_BYTES) + b'"}\n'
    write(log, [pack(first + huge + encode([vote("b")]))])
    store.upgrade()
    tracemalloc.start()
    result = store.ingest(log)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * MAX_LINE_BYTES
    assert result.first_bad_lines == ((len(first), "longer than 16 MiB; its bytes are not kept"),)
    assert column("SELECT prompt FROM feedback") == ["a", "b"]
    assert store.ingest(log).lines == 0
    store.verify(log)


@pytest.mark.parametrize(("extra", "records"), [(0, 2), (1, 1)])
def test_limit_is_exactly_16_mib(store, log, extra, records):
    padding = MAX_LINE_BYTES - len(encode([vote("")]).strip()) + extra
    assert store.ingest(write(log, [vote("x" * padding), vote("b")])).feedback == records


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        (rb'"prompt":"a\u0000b"', "a\0b"),
        (b'"prompt":"first","prompt":"last"', "last"),
        (b'"prompt" :"first","prompt":"last"', "last"),
        (rb'"\u0070rompt":"escaped"', "escaped"),
        (rb'"prompt":"first","promp\u0074":"last"', "last"),
        (b'"prompt":"p","extra":{"prompt":"inner"}', "p"),
        (b'"prompt":"p","extra":-Infinity', "p"),
        (b'"prompt":"p","extra":1e999,"critique":[1]', "p"),
        (b'"prompt":"p","response_id":9223372036854775808', "p"),
        (rb'"prompt":"\ud83c\udf1e\u00e9"', "🌞é"),
    ],
)
def test_view_shows_what_is_trained_where_sqlite_would_read_otherwise(store, log, fields, prompt):
    store.ingest(write(log, [b'{"kind":"binary","value":"up","response":"r",' + fields + b"}\n"]))
    assert query("SELECT prompt, critique, status FROM feedback") == [(prompt, None, "eligible")]
    assert store.show("1:0").spec["samples"][0]["prompt"] == prompt


def test_no_stored_line_breaks_a_view_or_a_command(store, log):
    odd = [None, True, [], {"a": 1}, 10**400, -1e308, "", "\0", "NaN"]
    names = ["kind", "ts", "feedback_kind", "prompt", "response", "value", "response_id", "weight", "history"]
    lines = [vote(f"{name}{value}") | {name: value} for name in names for value in odd]
    deep = b'{"kind":"x","a":' + b"[" * 5000 + b"]" * 5000 + b"}\n"
    store.ingest(write(log, [vote(), *lines, deep, rb'{"kind":"\ud800"}' b"\n", b"\xff\0\n", b"null\n", b"{}\0\n"]))
    assert "nested deeper than 200 levels" in column("SELECT error FROM events")
    assert len(query("SELECT * FROM events")) == len(lines) + 6
    for row in store.list(limit=1000):
        store.show(row["id"])
    for format in ("kto", "sft", "dpo", "jsonl", "csv"):
        store.export(format, "out")
    assert {row["state"] for row in store.replay(None)} == {"enqueued"}
    store.verify(log)


def test_times(store, log, clock):
    stamps = [None, T0, "soon", float("nan"), T0 * 1e3 + 1000, T0 * 1e9, "2026-09-21t14:13:25z", T0 + 1e6, -5]
    store.ingest(write(log, [vote(str(ts), ts=ts) for ts in stamps]))
    now = clock.time()
    assert column("SELECT time FROM feedback") == [now, T0, T0, T0, T0 + 1, T0, T0 + 5, now, now]


def test_feedback_borrows_from_the_last_chat_before_it_or_else_the_nearest(store, log, tmp_path):
    by_reference = {"kind": "binary", "ts": T0, "value": "up", "response_id": "r_1"}
    store.ingest(write(tmp_path / "old.jsonl", [by_reference, chat("rotated away", ts=T0 + 1)]))
    store.ingest(write(log, [by_reference | {"ts": T0 + 1}, chat("newer", ts=T0 + 9), by_reference]))
    assert column("SELECT prompt FROM feedback") == ["rotated away", "rotated away", "newer"]
    store.verify()


def test_many_short_lines_cross_batches_and_gzip_is_not_reread_for_each(open_store, log, monkeypatch):
    seeks, seek = [], gzip.GzipFile.seek
    monkeypatch.setattr(mirror, "_BULK_BYTES_PER_COMMIT", 2**21)
    store = open_store(progress=lambda *_: monkeypatch.setattr(gzip.GzipFile, "seek", note_seek))

    def note_seek(file, offset):
        seeks.append(offset)
        return seek(file, offset)

    write(log, [gzip.compress(encode([{"kind": "eval_point", "n": number} for number in range(220_000)]))])
    result = store.ingest(log)
    assert (result.lines, result.waiting_bytes) == (220_000, 0)
    assert len(seeks) <= 2  # once back to the first line, and on again
    assert mirrored() == lines_of(gzip.decompress(log.read_bytes()))


@pytest.mark.parametrize(
    ("escaped", "text"),
    [(r"a\ud83d", "a\ufffd"), (r"\uDE00\ud83d\ude00", "\ufffd😀"), (r"\\ud83d \ud83dx", "\\ud83d \ufffdx")],
)
def test_half_an_emoji_does_not_cost_the_line(store, log, escaped, text):
    store.ingest(write(log, [encode([vote("HERE"), vote("other", note="HERE")]).replace(b"HERE", escaped.encode())]))
    assert query("SELECT prompt, status FROM feedback") == [(text, "eligible"), ("other", "eligible")]
    store.verify(log)


def test_votes_that_name_one_long_chat_do_not_copy_it(store, log):
    by_reference = {"kind": "binary", "ts": T0, "value": "up", "response_id": "r_1"}
    store.ingest(write(log, [chat(response="NaN, " * 4000), *[by_reference] * 2000]))
    store.close()
    assert Path("feedback.db").stat().st_size < 2e6
    assert len(store.list(limit=1)[0]["response"]) == 20_000
