"""The manual is true: its `sh`, `python`, `sql` and `toml` examples run, and it names all there is.

`bash` examples install something or need a daemon, so they are not run here. The tutorial has a test of its own.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import ROOT, SAMPLE, Trainer, column

from feedback_store import FeedbackStore
from feedback_store.audit.timeline import OUTCOMES
from feedback_store.cli import app
from feedback_store.config import Settings, load_settings

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXT = {name: path.read_text() for name, path in PAGES.items()}


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXT[page], re.DOTALL | re.MULTILINE)


@pytest.fixture
def sample_store(live_store):
    live_store.ingest(shutil.copy(SAMPLE, "trajectory.jsonl"))
    live_store.replay(30, trainer=Trainer())
    with FeedbackStore(trainer="file") as store:
        store.replay()
    return live_store


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "(?:sh|python|toml)") and page != "tutorial.md"]
)
def test_examples_run(sample_store, page, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for language, command in (("sh", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        for example in examples(page, language):
            done = subprocess.run([*command, example], capture_output=True, text=True, timeout=100)
            assert done.returncode == 0, example + done.stderr
    for example in examples(page, "toml"):
        Path("example.toml").write_text(example)
        assert load_settings("example.toml").model_fields_set


@pytest.mark.parametrize("sql", examples("queries.md", "sql"), ids=range(12))
def test_query_finds_something_here_and_in_stock_sqlite(sample_store, sql):
    assert len(sample_store.sql(sql)) == len(column(sql)) > 0


def test_every_command_setting_method_outcome_and_column_is_documented(sample_store):
    views = column("SELECT name FROM sqlite_master WHERE type = 'view'")
    expected = {
        "commands.md": typer.main.get_command(app).commands,
        "settings.md": Settings.model_fields,
        "python.md": [name for name in vars(FeedbackStore) if not name.startswith("_")],
        "queries.md": [name for view in views for name in column(f"SELECT name FROM pragma_table_info('{view}')")],
    }
    assert [name for page, names in expected.items() for name in names if f"`{name}" not in TEXT[page]] == []
    assert [name for name in OUTCOMES if f"`{name}`" not in TEXT["commands.md"] + TEXT["rules.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXT[page]):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            assert anchor in [
                re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
                for title in re.findall(r"(?m)^#+ (.*)", path.read_text())
            ]
