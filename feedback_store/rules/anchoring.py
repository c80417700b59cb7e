"""Which chats an anchor step is made of."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.resources import files
from itertools import count, islice
from typing import Literal, NamedTuple

from ..hashes import hash_of
from .kinds import Spec

OBJECTIVE = "kl_anchor"
SETTLING_STEPS = 20
"""Anchor steps of their own, once new corrections have been taught. The last few replays are otherwise never offset."""
_TRIES_PER_CHAT = 20
_PROMPT_CHARACTERS = 1000
_RESPONSE_CHARACTERS = 140  # about 28 tokens


class Chat(NamedTuple):
    name: str
    """The id of its line, or a name such as `built-in-chats:7`."""
    prompt: str
    response: str


@cache
def built_in(name: Literal["chats", "questions"]) -> list[Chat]:
    """Model-written: chats of all sorts, or short questions of fact."""
    rows = (files(__package__) / f"anchor_{name}.tsv").read_text(encoding="utf-8").splitlines()
    return [Chat(f"built-in-{name}:{number}", *row.split("\t")) for number, row in enumerate(rows, 1)]


def choose(draw: float, logged: int, wanted: int, usable: Callable[[int | Chat], Chat | None]) -> list[Chat]:
    """`usable` takes a built-in chat or the number of a logged one, from 1.

    Corrections are mostly short answers to short questions, and that is where the model comes to harm. Ordinary chats
    seldom reach there, so half of the places go to built-in questions.
    """
    numbers = (hash_of(repr(draw), str(attempt)) for attempt in count())
    questions = _first_usable(_from(built_in("questions"), next(numbers)), wanted // 2, usable)
    return questions + _first_usable(_chats(numbers, logged, wanted), wanted - len(questions), usable)


def _chats(numbers: Iterator[int], logged: int, wanted: int) -> Iterator[int | Chat]:
    """Built-in chats fill a log that has fewer than there are of them, and stand in when few of its own can be used."""
    ours = built_in("chats")
    for number in islice(numbers, _TRIES_PER_CHAT * wanted):
        place = number % max(logged, len(ours))
        yield place + 1 if place < logged else ours[place]
    yield from _from(ours, next(numbers))


def _from(chats: list[Chat], number: int) -> list[Chat]:
    return chats[number % len(chats) :] + chats[: number % len(chats)]


def _first_usable(
    candidates: Iterable[int | Chat], wanted: int, usable: Callable[[int | Chat], Chat | None]
) -> list[Chat]:
    chosen: list[Chat] = []
    for candidate in candidates if wanted else ():
        if (chat := usable(candidate)) and chat not in chosen:
            chosen.append(chat)
        if len(chosen) == wanted:
            break
    return chosen


def anchor_spec(chats: list[Chat]) -> Spec:
    """A logged response only supplies the positions at which predictions are compared, so its start is enough."""
    samples = [
        {"prompt": _start(chat.prompt, _PROMPT_CHARACTERS), "response": _start(chat.response, _RESPONSE_CHARACTERS)}
        for chat in chats
    ]
    return {"objective": OBJECTIVE, "samples": samples}


def _start(text: str, characters: int) -> str:
    """Cut at a space where there is one, as half a word is a token that the model would not have made."""
    if len(text) <= characters:
        return text
    space = text.rfind(" ", characters // 2, characters + 1)
    return text[: space if space > 0 else characters]
