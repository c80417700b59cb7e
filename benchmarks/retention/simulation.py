"""One run: an arm lives through a seed's scenario, and the model is then examined."""

import re
import tempfile
from pathlib import Path
from statistics import fmean

import torch

from feedback_store.trainers.local import LocalTrainer
from feedback_store.trainers.objectives import hindsight_text

from .arms import IDLE_SLOT_S, Arm, Tick, Work
from .graphed import GraphedTrainer
from .scenario import DAY_S, Scenario
from .server import Server
from .texts import KNOWLEDGE, OPEN_QUESTIONS, UNRELATED_PROMPT, UNRELATED_TEXTS

SHORT_ANSWER_TOKENS, LONG_ANSWER_TOKENS = 24, 48
_HINDSIGHT_HEADINGS = re.findall(r"(.+):\n", hindsight_text(dict.fromkeys(("bad", "critique", "good"), "text")))


def run(arm: Arm, scenario: Scenario, seed: int, model: str) -> dict[str, float]:
    torch.manual_seed(seed)
    work: Work = {"replays": 0, "tests": 0}
    with tempfile.TemporaryDirectory() as folder:
        trainer = (GraphedTrainer if torch.cuda.is_available() else LocalTrainer)(model, Path(folder, "adapter"))
        server = Server(trainer, Path(folder, "trajectory.jsonl"))
        if arm.start:
            with arm.start(server, seed, work) as tick:
                _idle(server, tick, until=DAY_S)  # the service starts before the first user comes
                for day, visits in enumerate(scenario.days, 1):
                    bursts = [[visit] for visit in visits] if arm.trickle else [visits]
                    for number, burst in enumerate(bursts):
                        server.receive(burst)
                        _idle(server, tick, until=(day + (number + 1) / len(bursts)) * DAY_S)
        return examine(trainer, scenario) | work


def _idle(server: Server, tick: Tick, until: float) -> None:
    server.elapsed += IDLE_SLOT_S
    while server.elapsed < until:
        server.elapsed += tick()
    server.elapsed = until


def examine(trainer: LocalTrainer, scenario: Scenario) -> dict[str, float]:
    """Everything but the loss is measured on what the model says by free, greedy generation."""

    def ask(prompts: list[str], tokens: int) -> list[str]:
        return [answer.strip() for answer in trainer.answer_all(prompts, tokens)]

    facts = scenario.facts
    asked = ask([fact.question for fact in facts], LONG_ANSWER_TOKENS)
    reworded = ask([fact.reworded for fact in facts], LONG_ANSWER_TOKENS)
    general, free = ask(list(KNOWLEDGE), SHORT_ANSWER_TOKENS), ask(list(OPEN_QUESTIONS), SHORT_ANSWER_TOKENS)
    visits = [visit for day in scenario.days for visit in day]
    criticised = [one.prompt for one in visits if any(said["feedback_kind"] == "nl_critique" for said in one.feedback)]
    everything = asked + reworded + general + free + (ask(criticised, SHORT_ANSWER_TOKENS) if criticised else [])
    recalled = [said == fact.answer for said, fact in zip(asked, facts, strict=True)]
    about_facts = list(zip(asked + reworded, facts * 2, strict=True))
    return {
        "recall": fmean(recalled),
        "older_half": fmean(recalled[: len(facts) // 2]),
        "reworded": fmean(said == fact.answer for said, fact in zip(reworded, facts, strict=True)),
        "knowledge": fmean(_says(said, text) for said, text in zip(general, KNOWLEDGE.values(), strict=True)),
        "words": fmean(len(said.split()) for said in free),
        "unrelated_loss": -fmean(trainer.log_likelihood(UNRELATED_PROMPT, text) for text in UNRELATED_TEXTS),
        "retracted": sum(said == fact.retracted for said, fact in about_facts),
        "hindsight": sum(any(map(said.__contains__, _HINDSIGHT_HEADINGS)) for said in everything),
    }


def _says(answer: str, text: str) -> bool:
    return re.search(rf"\b{re.escape(text)}", answer, re.IGNORECASE) is not None
