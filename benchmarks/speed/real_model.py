"""Teaches a real model from start to rest, and then has the plain loop make the same calls."""

import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

from feedback_store import FeedbackStore
from feedback_store.trainers.local import LocalTrainer

from ..retention.scenario import make_scenario
from .plain_loop import PlainLoop
from .timing import seconds, show

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SEED = 201
_WORK = {
    "score": "Tests, one at a time",
    "score_all": "Batches of rechecks",
    "train": "Replays",
    "anchor": "Anchor steps",
    "answer_all": "Rounds of checks",
}


def teach(folder: Path) -> Iterator[tuple[str, ...]]:
    calls, ours, theirs = [], Counter(), Counter()

    def noted(name: str, method):
        def call(*arguments):
            began = time.perf_counter()
            result = method(*arguments)
            ours[name] += time.perf_counter() - began
            calls.append((name, arguments))
            return result

        return call

    torch.manual_seed(_SEED)
    with FeedbackStore(folder / "taught.db", seed=_SEED) as store:
        facts = make_scenario(_SEED).facts
        for fact in facts:
            store.add_feedback("rewrite", prompt=fact.question, better_response=fact.answer)
        began = time.perf_counter()
        trainer = LocalTrainer(MODEL, folder / "adapter")
        for name in _WORK:
            setattr(trainer, name, noted(name, getattr(trainer, name)))
        store.replay(None, trainer=trainer)
        our_total = time.perf_counter() - began
        if (learned := store.status().corrections.learned) != len(facts):
            raise RuntimeError(f"only {learned} corrections were learned")

    torch.manual_seed(_SEED)
    began, peer = time.perf_counter(), PlainLoop(MODEL)
    for name, arguments in calls:
        theirs[name] += seconds(lambda: getattr(peer, name)(*arguments))  # noqa: B023
    their_total, made = time.perf_counter() - began, Counter(name for name, _ in calls)

    yield "Work", "Calls", "feedback-store", "The plain loop"
    for name, title in _WORK.items():
        yield title, f"{made[name]:,}", show(ours[name]), f"{theirs[name] / ours[name]:.2f}x"
    yield (
        "All of it, with loading the model and the store's work",
        "",
        show(our_total),
        f"{their_total / our_total:.2f}x",
    )
