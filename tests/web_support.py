"""A store with a simulated history, and a real server in front of it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx

from feedback_store import Activity, FeedbackStore, Outcome, Replay
from feedback_store.web import create_app, listen
from feedback_store.web.server import new_server, url_of

NOON = 1_800_014_400.0  # 2027-01-15 12:00 UTC
MARKUP = """"'></div></td><script>window.injected = 1</script><img src=x onerror="window.injected = 1">{{ 7*7 }}"""
RESPONSE = "The capital of Australia is Sydney. <b>Really</b>"
CORRECTION = "The capital of Australia is Canberra. <b>Really</b>"
VERDICTS = 60


class SteppedClock:
    def __init__(self) -> None:
        self.now = NOON

    def time(self) -> float:
        return self.now

    monotonic = time


class ScriptedTrainer:
    def __init__(self, loss: float = 0.4375) -> None:
        self.busy = False
        self.outcome = Outcome("trained", loss=loss)

    def activity(self) -> Activity:
        return Activity(busy=self.busy)

    def train(self, replay: Replay) -> Outcome:
        return self.outcome


def feedback_line(kind: str, prompt: str, age_s: float = 0, **fields: Any) -> str:
    return json.dumps({"kind": "feedback", "feedback_kind": kind, "ts": NOON - age_s, "prompt": prompt} | fields) + "\n"


def fill(store: FeedbackStore, log: Path) -> None:
    """One replayed correction (1:0), an odd record, and verdicts of which every third is a thumbs-down."""
    texts = {"response": RESPONSE, "better_response": CORRECTION, "critique": MARKUP, "response_id": MARKUP}
    lines = [
        feedback_line("nl_critique_with_rewrite", f"kangaroo {MARKUP}", **texts),
        feedback_line(MARKUP, MARKUP, 1, response=MARKUP),
        *(
            feedback_line("binary", f"question {n}", (n + 1) * 3600, response="answer", value="up" if n % 3 else "down")
            for n in range(VERDICTS)
        ),
    ]
    log.write_text("".join(lines))
    store.ingest(log)
    others = [row["id"] for row in store.list(limit=100) if row["kind"] == "binary"]
    store.exclude(others, reason=MARKUP)
    trainer = ScriptedTrainer()
    store.replay(trainer=trainer)
    store.include(others)


def new_store(folder: Path, clock: SteppedClock | None = None, **settings: Any) -> FeedbackStore:
    store = FeedbackStore(folder / "store.db", clock=clock or SteppedClock(), replay_min_records=0, **settings)
    store.upgrade()
    return store


@contextmanager
def serving(store: FeedbackStore, **options: Any) -> Iterator[str]:
    """Yields the URL. It always listens on loopback, whatever `host` the application is told."""
    server = new_server(create_app(store, **options))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url_of(listener)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def visiting(store, **options):
    with serving(store, **options) as url, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client
