from pathlib import Path

import pytest
from support import cli

from feedback_store import UsageError
from feedback_store.config import load_settings

FILE = Path("feedback-store.toml")


def test_flag_then_environment_then_file_then_default(monkeypatch):
    FILE.write_text("seed = 1\nreplay_min_records = 1\nreplay_max_per_record = 1\n")
    monkeypatch.setenv("FEEDBACK_STORE_SEED", "2")
    monkeypatch.setenv("FEEDBACK_STORE_REPLAY_MIN_RECORDS", "2")
    settings = load_settings(seed=3)
    found = settings.seed, settings.replay_min_records, settings.replay_max_per_record, settings.replay_half_life_h
    assert found == (3, 2, 1, 24)


@pytest.mark.parametrize(
    "content",
    [
        b'\xef\xbb\xbfidle_replay = true\r\n\r\nreplay_strategy = "spaced"\r\nreplay_half_life_h = inf',
        b'IDLE_REPLAY = "yes"\rreplay-strategy = " Spaced"\rreplay_half_life_h = "inf"  # uniform\r',
    ],
)
def test_file_as_people_save_it(content):
    FILE.write_bytes(content)
    settings = load_settings()
    assert (settings.idle_replay, settings.replay_strategy, settings.replay_half_life_h) == (
        True,
        "spaced",
        float("inf"),
    )


def test_tilde_that_names_no_user_is_a_plain_name(tmp_path):
    assert load_settings(db="~no-such-user").db == tmp_path / "~no-such-user"


def test_paths_in_a_file_are_relative_to_it(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/settings.toml").write_text('db = "store.db"')
    assert load_settings("etc/settings.toml").db == tmp_path / "etc/store.db"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"replay_half_life = 2", "replay_half_life in feedback-store.toml: did you mean replay_half_life_h"),
        (b"[replay]\nseed = 1", "unknown setting replay"),
        (b"replay_half_life_h = nan", "replay_half_life_h in feedback-store.toml should be"),
        (b"replay_max_per_record = true", "should be a number"),
        (b"replay_half_life_h = 1,5", "line 1"),
        (b'db = "a\\u0000b"', "setting db"),
        (b"seed = 1\nSEED = 2", "twice"),
        ("seed = 1".encode("utf-16"), "not UTF-8"),
        (b'trainer_url = "localhost:8000"', "should look like http://"),
        (b'trainer_url = "http://localhost:port"', "trainer_url"),
        (b'trainer_url = "http://me:hunter2@localhost"', "no user name or password"),
    ],
)
def test_wrong_file_is_named(content, message):
    FILE.write_bytes(content)
    with pytest.raises(UsageError, match=message) as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_wrong_flag_or_variable_is_one_line_and_exit_2(monkeypatch):
    assert cli("run", "log", "--half-life", 0, status=2).stderr.startswith(
        "error: setting replay_half_life_h (--half-life)"
    )
    assert "--trainer-url" in cli("run", "log", "--replay", "--trainer", "trainfer", status=2).stderr
    assert "No module named" in cli("run", "log", "--replay", "--trainer", "absent:Trainer", status=2).stderr
    monkeypatch.setenv("FEEDBACK_STORE_IDLE_REPLY", "1")
    assert "FEEDBACK_STORE_IDLE_REPLY: did you mean idle_replay?" in cli("status", status=2).stderr
    assert list(Path().iterdir()) == []
