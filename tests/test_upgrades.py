"""Migrations, backups, and stores that are not ours to open."""

import gzip
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import COMMAND, DATA, ROOT, T0, Anchored, cli, column, drain, feedback, query, vote, votes, wait_for, write

from feedback_store import Filter, StoreError
from feedback_store.upgrading import opening
from feedback_store.upgrading.formats import Formats

SCHEMA = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
NEXT_REVISION = """
import os, pathlib, time
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", {newest!r}

def upgrade():
    for name in ("fs_journal", "fs_lines", "fs_records", "fs_items", "fs_marks", "fs_skips", "fs_tree", "fs_files"):
        op.add_column(name, sa.Column("note", sa.Text))
    with op.batch_alter_table("fs_draws", recreate="always") as table:
        table.add_column(sa.Column("note", sa.Text))
    pathlib.Path("halfway").touch()
    time.sleep(float(os.environ.get("DAWDLE", 0)))
"""
UPGRADE = [
    sys.executable,
    "-c",
    "from pathlib import Path; from feedback_store.upgrading import opening, formats\n"
    "opening.database(Path('feedback.db'), formats.Formats(Path('next').absolute())).open()",
]


def contents(db="feedback.db", columns_as_in=None):
    model = columns_as_in or db
    tables = column(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'fs_*' AND name != 'fs_search'", model
    )
    names = {table: ", ".join(column(f"SELECT name FROM pragma_table_info('{table}')", model)) for table in tables}
    return {table: query(f"SELECT {names[table]} FROM {table}", db) for table in tables}


@pytest.fixture
def older(store, log):
    """A store in use, and beside it the migrations of a later version that rebuilds a table."""
    store.ingest(write(log, votes(5)))
    store.replay(4)
    shutil.copytree(ROOT / "migrations", "next")
    Path("next/versions/9999_next.py").write_text(NEXT_REVISION.format(newest=store.revision()[1]))
    return store


def upgrade():
    db = opening.database(Path("feedback.db"), Formats(Path("next").absolute()))
    db.open()
    db.close()


def test_there_is_a_saved_store_of_every_format():
    assert sorted({path.name[:4] for path in DATA.glob("stores/*.db.gz")}) == Formats().revisions


# What users can see of the facts.
FACTS = [
    "* FROM events",
    "id, time, kind, response_id, value, better_response, critique FROM feedback",
    "* FROM replays",
    "id, seq, feedback_id, time, trainer, state, score, error, draw, probability, pool_size, ended FROM tests",
    "* FROM decisions",
    "* FROM fs_journal WHERE action != 'rules'",
    "* FROM fs_tombstones",
    "* FROM fs_counters WHERE total != 0",
]
DISPUTED = "('day?', 'twice?', 'late?', 'ahead?', 'Is it prime?')"
DERIVED = "id, prompt, response, weight, objective, status, reason, replays FROM feedback"


def unpack(saved):
    for name in ("feedback.db", "original.db"):
        Path(name).write_bytes(gzip.decompress(saved.read_bytes()))


@pytest.mark.parametrize("saved", sorted(DATA.glob("stores/*.db.gz")), ids=lambda path: path.name)
def test_saved_store_opens_whole_with_the_schema_of_a_fresh_one_and_goes_on_replaying(saved, open_store, clock):
    unpack(saved)
    clock.wall = 1_799_100_000
    open_store("fresh.db").upgrade()
    store = open_store()
    before = store.verify()
    assert before.draws > 50
    assert query(SCHEMA) == query(SCHEMA, "fresh.db")
    for facts in FACTS:
        assert query(f"SELECT {facts}") == query(f"SELECT {facts}", "original.db"), facts
    undisputed = query(f"SELECT {DERIVED} WHERE coalesce(prompt, '') NOT IN {DISPUTED} AND status != 'waiting'")
    assert set(undisputed) <= set(query(f"SELECT {DERIVED}", "original.db"))
    store.resume()
    with store.replayer(trainer=Anchored()) as replayer:
        assert drain(replayer).outcome == "nothing_eligible"
    after = store.verify()
    assert (after.draws > before.draws + 50, after.earlier_draws) == (True, before.earlier_draws)


def test_upgrade_applies_the_new_rules_and_keeps_counts_exclusions_and_the_pause(open_store):
    """The first release wrote this store. Its rules were wrong about each of these questions."""
    unpack(DATA / "stores" / "0001-disputed.db.gz")
    store = open_store()
    assert store.status().paused
    assert query(f"SELECT prompt, status, replays FROM feedback WHERE prompt IN {DISPUTED}") == [
        ("day?", "superseded", 3), ("day?", "capped", 3),
        ("twice?", "superseded", 6), ("twice?", "capped", 6),  # one spec, so the two counts add up
        ("late?", "eligible", 0),
        ("ahead?", "capped", 3), ("ahead?", "superseded", 3),
        ("Is it prime?", "excluded", 3), ("Is it prime?", "excluded", 0),  # they shared one exclusion
    ]  # fmt: skip
    said = cli("verify").stdout
    assert "The rules changed at" in said and f"Of the {store.verify().draws} steps before that" in said
    query("DELETE FROM fs_journal WHERE action = 'release'")
    assert "paused or held" in cli("verify", status=1).stderr


def test_rebuild_repairs_derived_state_and_verify_still_works_every_draw_out(older):
    before = contents()
    for damage in ("DELETE FROM fs_records WHERE id % 2", "UPDATE fs_items SET replays = 9", "DELETE FROM fs_tree"):
        query(damage)
    assert cli("db", "rebuild").stdout == "rebuilt 5 records\n"
    assert (older.verify().earlier_draws, contents()["fs_records"]) == (0, before["fs_records"])


def test_rebuild_recovers_a_line_that_an_earlier_version_took_for_bad(older, log):
    older.ingest(write(log, [*votes(5), vote("recovered", ts=T0 + 99)]))
    last = "WHERE id = (SELECT max(id) FROM fs_lines)"
    query(f"DELETE FROM fs_records {last}")
    query(f"UPDATE fs_lines SET kind = NULL, time = {T0 + 4}, error = 'not valid JSON' {last}")
    query("INSERT INTO fs_counters VALUES ('lines', 'bad', 1)")
    older.rebuild()
    assert (older.list()[0]["prompt"], older.list()[0]["time"], older.status().bad_lines) == ("recovered", T0 + 99, 0)
    older.verify(log)


def run_changed(path, old, new, *arguments):
    """Runs a command with one file of the package changed."""
    shutil.copytree(ROOT / "feedback_store", "changed/feedback_store", dirs_exist_ok=True)
    shutil.copytree(ROOT / "migrations", "changed/migrations", dirs_exist_ok=True)
    source = Path("changed/feedback_store", path)
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    environment = os.environ | {"PYTHONPATH": "changed"}
    return subprocess.run([*COMMAND, *arguments], env=environment, capture_output=True, text=True, check=True).stdout


def test_reworded_reason_shows_at_once_and_leaves_verify_whole(older, log):
    older.ingest(write(log, [feedback(kind="rewrite")]))
    reworded = ("rules/reasons.py", '"%s is missing"', '"there is no %s"')
    assert "there is no better_response" in run_changed(*reworded, "show", "2:0")
    assert run_changed(*reworded, "verify") == "ok: 6 lines, 6 records, 4 steps\n"


def test_new_kind_takes_one_file_and_brings_old_records_to_life(older, log):
    older.ingest(
        write(
            log, [feedback(kind="edit", better_response="b"), {"kind": "edit", "prompt": "q", "better_response": "b"}]
        )
    )
    entry = '"edit": Kind("weighted_sft", Stance.CORRECTION, _rewritten), '
    added = ("rules/kinds.py", '"preferred":', entry + '"preferred":')
    assert run_changed(*added, "list", "--kind", "edit", "--status", "eligible").count(" edit ") == 2
    assert run_changed(*added, "verify").startswith("ok: 7 lines, 7 records")


def test_commands_work_once_a_migration_has_added_columns(older, log):
    upgrade()
    query(f"UPDATE alembic_version SET version_num = '{Formats().newest}'")
    older.ingest(write(log, votes(2, "more")))
    older.exclude(Filter(search="more0"))
    assert len(older.replay(None)) == 14
    older.pause()
    older.verify()


def test_users_view_keeps_a_name_that_we_took_later_and_a_misfit_stops_the_upgrade(open_store):
    unpack(DATA / "stores" / "0001.db.gz")
    query("CREATE VIEW anchors AS SELECT 'mine'")
    query("CREATE INDEX mine ON fs_records (slot)")
    assert "your index mine" in cli("status", status=1).stderr
    assert column("SELECT * FROM alembic_version") == ["0001"]
    query("DROP INDEX mine")
    open_store().verify()
    assert column("SELECT * FROM anchors") == ["mine"]


def test_upgrade_backs_up_first_and_keeps_what_the_user_made(older):
    own = [
        "CREATE TABLE notes (n)",
        'CREATE VIEW "my ""view" AS SELECT count(*) FROM replays',
        "CREATE INDEX mine ON fs_draws (loss DESC, abs(draw))\nWHERE loss > 0\nAND draw > 0",
        "CREATE TRIGGER noting AFTER INSERT ON fs_draws BEGIN INSERT INTO notes VALUES (new.number); END",
    ]
    for sql in own:
        query(sql)
    before, revision = contents(), older.revision()[0]
    upgrade()
    backup = f"feedback.db.{revision}.bak"
    assert contents(columns_as_in=backup) == contents(backup) == before
    assert set(own) <= set(column("SELECT sql FROM sqlite_master"))
    assert column('SELECT * FROM "my ""view"') == [4]
    assert Path(backup).stat().st_mode & 0o777 == 0o600


def test_killed_upgrade_leaves_the_old_store_whole(older, start, monkeypatch):
    before = query(SCHEMA), contents()
    with monkeypatch.context() as patch:
        patch.setenv("DAWDLE", "60")
        process = start(command=UPGRADE)
    wait_for(Path("halfway").exists)
    process.kill()
    process.wait()
    assert (query(SCHEMA), contents()) == before
    upgrade()
    assert column("SELECT * FROM alembic_version") == ["9999"]


def test_two_upgrades_at_once(older, start, monkeypatch):
    monkeypatch.setenv("DAWDLE", "0.5")
    processes = [start(command=UPGRADE) for _ in range(2)]
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 2
    assert column("SELECT count(*) FROM replays") == [4]


def test_upgrade_is_refused_while_an_older_scheduler_runs(older, log):
    with older.replayer(log), pytest.raises(StoreError, match="older scheduler"):
        upgrade()


def test_newer_store_and_another_programs_are_refused_untouched(log):
    cli("ingest", write(log, votes(1)), "--db", "newer.db")
    query("UPDATE alembic_version SET version_num = '9999'", "newer.db")
    query("CREATE TABLE alembic_version (version_num)", "other.db")
    for name, cause in (("newer.db", "upgrade feedback-store"), ("other.db", "another program's")):
        before = Path(name).read_bytes()
        assert cause in cli("ingest", log, "--db", name, status=1).stderr
        assert Path(name).read_bytes() == before


def test_db_commands_and_private_files(log):
    name = "odd ?#%20 name.db"
    Path(name).touch(0o644)
    assert "up to date" in cli("db", "upgrade", "--db", name).stdout
    cli(
        "run",
        write(log, votes(3)),
        "--replay",
        "--idle-threshold",
        0,
        "--poll-interval",
        0.01,
        "--until-done",
        "--db",
        name,
    )
    cli("db", "backup", "copy.db", "--db", name)
    assert "exists" in cli("db", "backup", "copy.db", "--db", name, status=2).stderr
    assert "9 steps" in cli("verify", "--db", "copy.db").stdout
    for path in (name, "copy.db", "odd ?#%20 name.replays.jsonl"):
        assert Path(path).stat().st_mode & 0o777 == 0o600
