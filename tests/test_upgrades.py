"""Migrations, backups, and stores that are not ours to open."""

import gzip
import shutil
import sys
from pathlib import Path

import pytest
from support import DATA, ROOT, cli, column, query, votes, wait_for, write

from feedback_store import StoreError
from feedback_store.db.engine import Database

SCHEMA = "SELECT type, name, sql FROM sqlite_master ORDER BY name"
NEXT_REVISION = """
import os, pathlib, time
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", {newest!r}

def upgrade():
    views = op.get_bind().exec_driver_sql(
        "SELECT name, sql FROM sqlite_master WHERE name IN ('events', 'feedback', 'replays', 'tests', 'decisions')"
    ).all()
    for name, _ in views:
        op.execute(f"DROP VIEW {{name}}")
    with op.batch_alter_table("fs_draws", recreate="always") as table:
        table.add_column(sa.Column("note", sa.Text))
    pathlib.Path("halfway").touch()
    time.sleep(float(os.environ.get("DAWDLE", 0)))
    for _, sql in views:
        op.get_bind().exec_driver_sql(sql)
"""
UPGRADE = [
    sys.executable,
    "-c",
    "from pathlib import Path; from feedback_store.db.engine import Database as D\n"
    "D(Path('feedback.db'), migrations=Path('next').absolute()).open()",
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
    db = Database(Path("feedback.db"), migrations=Path("next").absolute())
    db.open()
    db.close()


def test_there_is_a_saved_store_of_every_format():
    assert sorted(path.name[:4] for path in DATA.glob("stores/*.db.gz")) == Database(Path("x")).revisions


@pytest.mark.parametrize("saved", sorted(DATA.glob("stores/*.db.gz")), ids=lambda path: path.name)
def test_saved_store_opens_whole_with_the_schema_of_a_fresh_one(saved, open_store):
    for name in ("feedback.db", "original.db"):
        Path(name).write_bytes(gzip.decompress(saved.read_bytes()))
    open_store("fresh.db").upgrade()
    assert open_store().verify().draws > 50
    assert query(SCHEMA) == query(SCHEMA, "fresh.db")
    assert contents(columns_as_in="original.db") == contents("original.db")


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
    assert "9 draws" in cli("verify", "--db", "copy.db").stdout
    for path in (name, "copy.db", "odd ?#%20 name.replays.jsonl"):
        assert Path(path).stat().st_mode & 0o777 == 0o600
