"""One run: an arm lives through a seed's scenario, and the model is then examined."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from feedback_store.trainers.local import LocalTrainer

from .arms import Arm
from .scenario import UNRELATED_PROMPT, UNRELATED_TEXTS, Fact, make_scenario
from .server import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IDLE_SLOT_S = 32.0
"""The default idle threshold and one poll."""


def run(arm: Arm, seed: int) -> dict[str, float]:
    scenario = make_scenario(seed)
    torch.manual_seed(seed)
    # On a CPU, plain attention is faster than the fused kernel for texts this short.
    with tempfile.TemporaryDirectory() as folder, sdpa_kernel(SDPBackend.MATH):
        trainer = LocalTrainer(MODEL, Path(folder, "adapter"), dtype=torch.bfloat16)
        loss_before = _unrelated_loss(trainer)
        server = Server(trainer, Path(folder, "trajectory.jsonl"), clock_counts_steps=arm.clock_counts_steps)
        busy_again = [lesson.time for lesson in scenario.lessons[1:]] + [scenario.end]
        with arm.start(server, seed) as use_slot:
            for lesson, idle_until in zip(scenario.lessons, busy_again, strict=True):
                server.elapsed = lesson.time
                server.teach(lesson)
                server.elapsed += IDLE_SLOT_S
                while server.elapsed < idle_until:
                    server.elapsed += max(use_slot(), IDLE_SLOT_S)
            server.elapsed = scenario.end
        return _examine(trainer, scenario.facts) | {
            "unrelated_loss_before": loss_before,
            "unrelated_loss": _unrelated_loss(trainer),
            "replays": server.replays,
            "scoring_passes": server.scoring_passes,
        }


def _examine(trainer: LocalTrainer, facts: list[Fact]) -> dict[str, float]:
    def known(pairs: Iterable[tuple[str, str]]) -> list[bool]:
        """A score of 1 means that greedy decoding gives exactly this answer, and stops."""
        return [trainer.score(question, answer) == 1 for question, answer in pairs]

    recalled = known((fact.question, fact.answer) for fact in facts)
    return {
        "recall": fmean(recalled),
        "older_half": fmean(recalled[: len(facts) // 2]),
        "several_words": fmean(hit for hit, fact in zip(recalled, facts, strict=True) if " " in fact.answer),
        "reworded": fmean(known((fact.reworded, fact.answer) for fact in facts)),
        "stale": fmean(known((fact.question, fact.stale_answer) for fact in facts if fact.stale_answer)),
    }


def _unrelated_loss(trainer: LocalTrainer) -> float:
    return -fmean(trainer.log_likelihood(UNRELATED_PROMPT, text) for text in UNRELATED_TEXTS)
