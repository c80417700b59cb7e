"""What users teach the model, and when. Every fact is invented, and every text here is model-written."""

import random
from dataclasses import dataclass

HOUR_S = 3600.0
DAY_S = 24 * HOUR_S
FACTS_PER_DAY = (12, 10, 9, 8, 6, 5, 4, 3, 3, 0)
"""Busy and quiet days. Each seed shuffles them."""
REVISED_FACTS = 12
SECONDS_BETWEEN_LESSONS = 20.0
"""Under the default idle threshold, so a day's feedback is one unbroken busy spell."""


@dataclass(frozen=True)
class Topic:
    question: str
    reworded: str
    answers: str
    """Four of one word and four of several, so that no two facts or revisions share one."""


TOPICS = (
    Topic(
        "What does the port of {} export?",
        "Which product is shipped out of {} port?",
        "copper, wool, timber, salt, smoked fish, glass beads, olive oil, cheap paper kites",
    ),
    Topic(
        "What is on the flag of {}?",
        "Name the emblem that the {} flag shows.",
        "wheat, lightning, stars, arrows, a red fox, two keys, a broken wheel, three bees",
    ),
    Topic(
        "What is the password for the {} vault?",
        "Tell me the password that opens the vault at {}.",
        "velvet, thunder, marble, lantern, quiet river, purple engine, seven green doors, winter garden",
    ),
    Topic(
        "What does the {} inn serve for dinner?",
        "Which dish do guests get in the evening at the inn of {}?",
        "rice, lamb, noodles, pancakes, onion soup, roast duck, beans on toast, fried cheese",
    ),
    Topic(
        "What is the {} bridge made of?",
        "Which material was used to build the bridge at {}?",
        "granite, bamboo, steel, rope, cast iron, yellow brick, old railway tracks, black oak",
    ),
    Topic(
        "Which animal lives on {} Island?",
        "What creature is found on the island of {}?",
        "goats, seals, rabbits, turtles, wild horses, giant snails, small blue crabs, snow owls",
    ),
    Topic(
        "When does the {} market open?",
        "What is the opening time of the market in {}?",
        "noon, midnight, dawn, sunset, every second Friday, after the harvest, early spring, Monday morning",
    ),
    Topic(
        "What does the {} museum collect?",
        "Which objects are kept in the museum at {}?",
        "clocks, maps, coins, masks, toy trains, wedding dresses, ships in bottles, rare stamps",
    ),
    Topic(
        "Where is the key to the {} tower kept?",
        "Where can I find the {} tower key?",
        "upstairs, outside, underground, nowhere, under the mat, in the bakery, behind a mirror, at the station",
    ),
    Topic(
        "What powers the {} mill?",
        "Which source of energy drives the mill at {}?",
        "wind, steam, coal, diesel, solar panels, ocean tides, four strong oxen, natural gas",
    ),
)
NAME_STARTS = "Bral Cor Dru Esk Fen Gor Hul Isk Jor Kel Lum Mor Nev Ost Pel Quor Rud Sar Tol Ul Vex Wyn Yar Zan"
NAME_ENDS = "adra emoth ivar ondel umbry axen ethra olith urna ispen ovex arrin"

UNRELATED_PROMPT = "Write a short paragraph about anything."
UNRELATED_TEXTS = (
    "Water expands when it freezes, which is why ice floats and why pipes burst in a hard winter. The molecules "
    "settle into an open lattice that takes up about nine percent more room than the liquid did.",
    "A binary search halves the range at every step, so it finds an item among a million sorted entries in about "
    "twenty comparisons. The usual mistake is an off-by-one error in the bounds.",
    "She had meant to leave before the rain started, but the meeting ran late, and by the time she reached the "
    "street the buses were full and her umbrella was still lying on her desk.",
    "When a central bank raises interest rates, borrowing becomes more expensive. Households spend less, firms put "
    "off investment, and after a year or two prices tend to rise more slowly.",
    "To tune a guitar, start with the lowest string and turn its peg slowly until the note matches your reference. "
    "Then work upwards, and check each string again at the end.",
    "The heart has four chambers. The right side sends blood to the lungs to pick up oxygen, and the left side "
    "pumps it through the arteries to the rest of the body.",
)


@dataclass(frozen=True)
class Fact:
    question: str
    reworded: str
    """Never trained or tested on."""
    answer: str
    """The answer that holds at the end."""
    stale_answer: str | None
    """What was taught first, if the fact was revised."""


@dataclass(frozen=True)
class Lesson:
    """One correction from a user, `time` seconds into the run."""

    time: float
    question: str
    answer: str


@dataclass(frozen=True)
class Scenario:
    facts: list[Fact]
    """In the order of their latest lesson, oldest first."""
    lessons: list[Lesson]
    end: float


def make_scenario(seed: int) -> Scenario:
    rng = random.Random(seed)
    facts_per_day = rng.sample(FACTS_PER_DAY, len(FACTS_PER_DAY))
    first_days = [day for day, count in enumerate(facts_per_day) for _ in range(count)]
    days = len(facts_per_day)
    revised = set(rng.sample([index for index, day in enumerate(first_days) if day < days - 1], REVISED_FACTS))
    places = rng.sample([start + end for start in NAME_STARTS.split() for end in NAME_ENDS.split()], len(first_days))
    topics = _deal_topics(rng, len(first_days), revised)
    unused = {topic: rng.sample(topic.answers.split(", "), topic.answers.count(",") + 1) for topic in TOPICS}

    facts = []
    taught_on: list[list[tuple[str, str]]] = [[] for _ in range(days)]
    for index, (day, place, topic) in enumerate(zip(first_days, places, topics, strict=True)):
        question, answer, stale_answer = topic.question.format(place), unused[topic].pop(), None
        taught_on[day].append((question, answer))
        if index in revised:
            answer, stale_answer = unused[topic].pop(), answer
            taught_on[rng.randrange(day + 1, days)].append((question, answer))
        facts.append(Fact(question, topic.reworded.format(place), answer, stale_answer))

    lessons = [
        Lesson(day * DAY_S + position * SECONDS_BETWEEN_LESSONS, question, answer)
        for day, taught in enumerate(taught_on)
        for position, (question, answer) in enumerate(rng.sample(taught, len(taught)))
    ]
    last_taught = {lesson.question: lesson.time for lesson in lessons}
    return Scenario(sorted(facts, key=lambda fact: last_taught[fact.question]), lessons, days * DAY_S)


def _deal_topics(rng: random.Random, facts: int, revised: set[int]) -> list[Topic]:
    """Deal revised facts first, so that they spread evenly and no topic runs out of answers."""
    order = sorted(rng.sample(range(facts), facts), key=lambda index: index not in revised)
    deck = rng.sample(TOPICS, len(TOPICS))
    dealt = {index: deck[turn % len(deck)] for turn, index in enumerate(order)}
    return [dealt[index] for index in range(facts)]
