"""What the tests share: log lines, a clock, a trainer and the real command."""

import json
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import forked

from feedback_store import Activity, Outcome
from feedback_store.rules.checks import built_in

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SAMPLE = ROOT / "examples" / "trajectory.jsonl"
COMMAND = [sys.executable, "-m", "feedback_store"]
EAGER = ["--replay", "--idle-threshold", "0", "--poll-interval", "0.01"]
T0 = 1_790_000_000.0
HOUR = 3600


class Clock:
    def __init__(self, now=T0 + 10 * HOUR):
        self.wall, self.elapsed = now, 0.0

    def time(self):
        return self.wall

    def monotonic(self):
        return self.elapsed

    def advance(self, seconds):
        self.wall += seconds
        self.elapsed += seconds


class Trainer:
    """Answers with `outcome`, which may be an exception, and remembers what it was sent."""

    def __init__(self, outcome=None):
        self.reply = outcome or Outcome("trained", loss=0.5)
        self.doing = Activity()
        self.sent = []

    def activity(self):
        return self.doing

    def train(self, replay):
        self.sent.append(replay)
        if isinstance(self.reply, Exception):
            raise self.reply
        return self.reply


class Learner(Trainer):
    """Gives an answer once it has been trained on it `needs` times. It is tested by its score."""

    def __init__(self, needs=1):
        super().__init__()
        self.needs, self.lessons, self.known, self.scored = needs, Counter(), {}, []

    def train(self, replay):
        outcome = super().train(replay)
        if outcome.state == "trained" and replay.objective == "weighted_sft":
            lesson = replay.samples[0]["prompt"], replay.samples[0]["response"]
            self.lessons[lesson] += 1
            if self.lessons[lesson] >= self.needs:
                self.known[lesson[0]] = lesson[1]
        return outcome

    def score(self, prompt, response):
        self.scored.append((prompt, response))
        return 1.0 if self.known.get(prompt) == response else 0.5


class Anchored(Learner):
    def __init__(self, needs=1):
        super().__init__(needs)
        self.anchored = []

    def anchor(self, replay):
        self.anchored.append(replay)
        return Outcome("trained", loss=0.01)


class Ruinable(Anchored):
    """It passes the built-in checks at first. Each replay of a response in `spoils` costs it that many."""

    def __init__(self, needs=1, spoils=None):
        super().__init__(needs)
        self.known = {check.prompt: f"It is {check.expect.upper()}." for check in built_in()}
        self.spoils, self.steps, self.points, self.asked = spoils or {}, 0, {}, []

    def activity(self):
        return replace(self.doing, steps=self.steps)

    def train(self, replay):
        self.steps += 1
        self.forget(self.spoils.get(replay.samples[0].get("response"), 0))
        return super().train(replay)

    def forget(self, checks):
        for prompt in [check.prompt for check in built_in() if check.prompt in self.known][:checks]:
            del self.known[prompt]

    def train_by_others(self, steps=1, forgetting=0):
        self.steps += steps
        self.forget(forgetting)

    def answer(self, prompt):
        self.asked.append(prompt)
        return self.known.get(prompt, "Hmm.")

    def save(self, name):
        self.points[name] = dict(self.known), Counter(self.lessons)

    def restore(self, name):
        self.known, self.lessons = dict(self.points[name][0]), Counter(self.points[name][1])


def feedback(prompt="p", kind="binary", ts=T0, response="r", **fields):
    return {"kind": "feedback", "ts": ts, "feedback_kind": kind, "prompt": prompt, "response": response} | fields


def vote(prompt="p", value="up", **fields):
    return feedback(prompt, value=value, **fields)


def rewrite(prompt="p", better="b", **fields):
    return feedback(prompt, "rewrite", better_response=better, **fields)


def critique(prompt="p", text="c", **fields):
    return feedback(prompt, "nl_critique", critique=text, **fields)


def chat(prompt="p", response="r", response_id="r_1", ts=T0):
    return {"kind": "inference", "ts": ts, "response_id": response_id, "prompt": prompt, "response": response}


def votes(count, name="q", start=T0):
    return [vote(f"{name}{number}", ts=start + number) for number in range(count)]


def encode(lines):
    return b"".join(
        line if isinstance(line, bytes) else json.dumps(line, ensure_ascii=False).encode() + b"\n" for line in lines
    )


def write(path, lines):
    path.write_bytes(encode(lines))
    return path


def append(path, lines):
    with path.open("ab") as file:
        file.write(encode(lines))


def lines_of(data):
    """Each non-blank line's offset and bytes, found without the product."""
    found, offset = [], 0
    for piece in data.split(b"\n"):
        if piece.strip():
            found.append((offset, piece.rstrip(b"\r")))
        offset += len(piece) + 1
    return found


def query(sql, db="feedback.db"):
    """Through stock SQLite, with nothing of ours."""
    with closing(sqlite3.connect(db, timeout=30)) as connection, connection:
        return connection.execute(sql).fetchall()


def column(sql, db="feedback.db"):
    return [row[0] for row in query(sql, db)]


def mirrored(log=1):
    return query(f"SELECT byte_offset, CAST(raw AS BLOB) FROM events WHERE log = {log} ORDER BY byte_offset")


def holds_a_secret():
    # Closing a descriptor here would drop this process's locks on the store, so another process reads it.
    found = subprocess.run("cat feedback.db feedback.db-wal | grep -aci secret", shell=True, capture_output=True)
    return found.stdout != b"0\n"


def statuses(store):
    return [row["status"] for row in sorted(store.list(limit=1000), key=lambda row: (row["log"], row["byte_offset"]))]


def cli(*arguments, status=0, **options):
    if "preexec_fn" in options:  # a limit, which is meant for start-up too
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
    else:
        done = forked.run(list(map(str, arguments)), **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def drain(replayer):
    """Ticks until nothing more can be done now. Returns the last decision."""
    for _ in range(100_000):
        decision = replayer.tick()
        assert decision.outcome != "error", decision.detail
        if decision.outcome not in ("replayed", "tested", "anchored", "checked", "saved", "restored", "busy"):
            return decision
    raise AssertionError("replay did not end")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def exported(store, format, where=None):
    counts = store.export(format, "out", where)
    return [json.loads(line) for line in Path("out").read_text().splitlines()], counts
