"""SIGKILL at random moments. KILLS=1000 runs the long version."""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from support import EAGER, append, chat, cli, column, lines_of, mirrored, votes, wait_for, write

from feedback_store import FeedbackStore, Filter, StoreError

KILLS = int(os.environ.get("KILLS", "30"))
KILLS_PER_STORE = 30


def last_change():
    with suppress(FileNotFoundError):
        return Path("feedback.db-wal").stat().st_mtime_ns
    return None


def test_nothing_is_lost_or_repeated(start, tmp_path, monkeypatch):
    random = Random(KILLS)
    for first in range(0, KILLS, KILLS_PER_STORE):
        folder = tmp_path / str(first)
        folder.mkdir()
        monkeypatch.chdir(folder)
        log = write(folder / "log", votes(20))
        for kill in range(min(KILLS_PER_STORE, KILLS - first)):
            ingesting = random.random() < 0.4
            append(
                log, votes(10, f"{kill}-") + [chat(f"{kill}-{n}", "x" * 500) for n in range(3000 if ingesting else 5)]
            )
            before = last_change()
            process = start("ingest", log) if ingesting else start("run", log, *EAGER[:-1], "0.001")
            # Start-up is most of a process's life, so aim at the time when it writes.
            wait_for(lambda: last_change() != before or process.poll() is not None)  # noqa: B023
            time.sleep(random.uniform(0, 0.04 if ingesting else 0.2))
            process.kill()
            assert "error" not in "".join(process.communicate())
            with suppress(StoreError), FeedbackStore() as store:  # killed before the store existed
                store.resume()  # five kills in a row in mid-replay pause it
        cli("run", log, *EAGER[:-1], "0.001", "--until-done")
        check(log)


def check(log):
    assert mirrored() == lines_of(log.read_bytes())
    counts = Counter(column("SELECT feedback_id FROM replays WHERE state != 'refused'"))
    assert counts == dict.fromkeys(column("SELECT id FROM feedback"), 3)
    written = [json.loads(line)["replay_id"] for line in Path("feedback.replays.jsonl").read_text().splitlines()]
    assert len(written) == len(set(written))
    assert set(column("SELECT id FROM replays WHERE state = 'enqueued'")) <= set(written)
    assert set(written) <= set(column("SELECT id FROM replays WHERE state IN ('enqueued', 'unknown')"))
    cli("verify", log)


def test_kill_in_the_middle_of_a_send_wastes_that_replay_and_hides_nothing(start, log, live_store):
    Path("slow.py").write_text(
        "import time\nfrom feedback_store import Activity\n"
        "class Slow:\n  def activity(self): return Activity()\n  def train(self, replay): time.sleep(60)\n"
    )
    live_store.ingest(write(log, votes(3)))
    process = start("run", log, *EAGER, "--trainer", "slow:Slow", "--trainer-name", "file")
    wait_for(lambda: column("SELECT state FROM replays"))
    process.kill()
    process.wait()
    assert (live_store.status().state, live_store.status().healthy) == ("died", False)
    cli("run", log, *EAGER, "--until-done")
    assert column("SELECT state FROM replays") == ["unknown"] + ["enqueued"] * 8
    assert "died" in live_store.audit(outcome="stopped")[0].detail
    assert len(live_store.list(Filter(status="capped"))) == 3


def test_of_four_schedulers_one_runs_and_a_later_one_takes_over(start, log):
    arguments = ("run", write(log, votes(1)), *EAGER, "--min-records", 1)
    processes = [start(*arguments, "--poll-interval", 0.3) for _ in range(4)]
    wait_for(lambda: sum(process.poll() == 1 for process in processes) == 3)
    [active] = [process for process in processes if process.poll() is None]
    assert all(f"process {active.pid} " in process.stderr.read() for process in processes if process is not active)
    active.kill()
    active.wait()
    cli(*arguments, "--until-done")
    assert column("SELECT count(*) FROM replays") == [3]
