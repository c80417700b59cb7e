"""The tutorial's commands, in order, on the real model."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, SAMPLE, column

pytest.importorskip("peft")


def test_tutorial_goes_as_it_says(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TZ", "UTC")
    shutil.copy(SAMPLE, "trajectory.jsonl")
    page = (ROOT / "docs" / "tutorial.md").read_text()
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    done = subprocess.run(["bash", "-ec", commands], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    for start in (
        "trajectory.jsonl (log 1)",
        "1:52172",
        "saved  restore point",
        "Biscuit.",
        "corrections  the model gave",
    ):
        assert next(line for line in page.splitlines() if line.startswith(start)) + "\n" in done.stdout
    assert column("SELECT status FROM feedback WHERE log = 2 ORDER BY key") == ["eligible", "excluded", "eligible"]
