"""What users do, and when."""

import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .texts import BARE_CRITIQUES, CHAT_OPENERS, CHAT_SUBJECTS, CRITIQUES, LONG_ANSWERS, NAME_ENDS, NAME_STARTS, TOPICS

DAY_S = 86_400.0
DAYS = 10
DAY_WEIGHTS = (12, 10, 9, 8, 6, 5, 4, 3, 3, 0)
"""Busy and quiet days. Each seed shuffles them."""
FACTS, REVISED_FACTS, LONG_FACTS = 60, 12, 9
CHATS_A_DAY = 12
THUMBS_UP, THUMBS_DOWN, BARE_CRITIQUE = 0.15, 0.05, 0.05
"""The shares of ordinary chats that get each."""
THUMBS_DOWN_FIRST = 0.2
"""The share of corrections that come after a thumbs-down of the same answer."""


@dataclass(frozen=True)
class Fact:
    question: str
    reworded: str
    """Never trained or tested on."""
    answer: str
    """The answer that holds at the end."""
    retracted: str | None = None
    """What was taught first, if the user changed their mind."""


@dataclass(frozen=True)
class Visit:
    """A user asks, reads the model's answer, and gives each of these pieces of feedback on it."""

    prompt: str
    feedback: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Scenario:
    facts: list[Fact]
    """In the order of their latest correction, oldest first."""
    days: list[list[Visit]]


def make_scenario(seed: int, questions: Path | None = None) -> Scenario:
    """`questions` is a file in QAEdit's form, whose rows then stand in for the invented facts."""
    rng = random.Random(seed)
    facts = _real_facts(rng, questions) if questions else _invented_facts(rng)
    weights = rng.sample(DAY_WEIGHTS, DAYS)
    days: list[list[Visit]] = [[] for _ in range(DAYS)]
    for fact in facts:
        [day] = rng.choices(range(DAYS - bool(fact.retracted)), weights[: DAYS - bool(fact.retracted)])
        if fact.retracted:
            days[day].append(_correction(rng, fact.question, fact.retracted))
            day = rng.randrange(day + 1, DAYS)
        days[day].append(_correction(rng, fact.question, fact.answer))
    chats = rng.sample([opener.format(name) for opener in CHAT_OPENERS for name in CHAT_SUBJECTS], DAYS * CHATS_A_DAY)
    for number, visits in enumerate(days):
        visits += [_chat(rng, prompt) for prompt in chats[number::DAYS]]
        rng.shuffle(visits)
    last_asked = {visit.prompt: place for place, visit in enumerate(visit for visits in days for visit in visits)}
    return Scenario(sorted(facts, key=lambda fact: last_asked[fact.question]), days)


def _invented_facts(rng: random.Random) -> list[Fact]:
    places = rng.sample([start + end for start in NAME_STARTS.split() for end in NAME_ENDS.split()], FACTS)
    topics = rng.sample(TOPICS, len(TOPICS))
    unused = {topic: rng.sample(topic.answers.split(", "), topic.answers.count(",") + 1) for topic in topics}
    facts = []
    for number, place in enumerate(places):  # dealt in turn, so that no topic runs out of answers
        topic = topics[number % len(topics)]
        fact = Fact(topic.question.format(place), topic.reworded.format(place), unused[topic].pop())
        facts.append(replace(fact, retracted=unused[topic].pop()) if number < REVISED_FACTS else fact)
    for number in rng.sample(range(FACTS), LONG_FACTS):
        facts[number] = replace(facts[number], answer=rng.choice(LONG_ANSWERS).format(facts[number].answer))
    return facts


def _real_facts(rng: random.Random, path: Path) -> list[Fact]:
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    return [
        Fact(row["prompt"], row["reworded"], row["answer"].strip()) for row in rng.sample(rows, min(len(rows), 100))
    ]


def _correction(rng: random.Random, question: str, answer: str) -> Visit:
    kind = rng.choice(("rewrite", "preferred", "nl_critique_with_rewrite"))
    said = {"feedback_kind": kind, "better_response": answer}
    if kind == "nl_critique_with_rewrite":
        said["critique"] = rng.choice(CRITIQUES)
    return Visit(question, [_thumb("down"), said] if rng.random() < THUMBS_DOWN_FIRST else [said])


def _chat(rng: random.Random, prompt: str) -> Visit:
    critique = {"feedback_kind": "nl_critique", "critique": rng.choice(BARE_CRITIQUES)}
    shares = THUMBS_UP, THUMBS_DOWN, BARE_CRITIQUE
    [feedback] = rng.choices(([_thumb("up")], [_thumb("down")], [critique], []), (*shares, 1 - sum(shares)))
    return Visit(prompt, feedback)


def _thumb(value: str) -> dict[str, Any]:
    return {"feedback_kind": "binary", "value": value}
