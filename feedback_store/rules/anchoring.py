"""Which chats an anchor step is made of."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.resources import files
from itertools import count, islice
from typing import NamedTuple

from ..hashes import hash_of
from .kinds import Spec

OBJECTIVE = "kl_anchor"
_TRIES_PER_CHAT = 20
_PROMPT_CHARACTERS = 1000
_RESPONSE_CHARACTERS = 140  # about 28 tokens


class Chat(NamedTuple):
    name: str
    """The id of its line, or `built-in:N`."""
    prompt: str
    response: str


@cache
def built_in_chats() -> list[Chat]:
    """Model-written, and about nothing that a check asks."""
    rows = (files(__package__) / "anchor_chats.tsv").read_text(encoding="utf-8").splitlines()
    return [Chat(f"built-in:{number}", *row.split("\t")) for number, row in enumerate(rows, 1)]


def candidates(draw: float, logged: int, wanted: int) -> Iterator[int | Chat]:
    """The chats to try, in order: the number of a logged one, from 1, or a built-in one.

    Built-in chats fill a log that has fewer than there are of them, and stand in when few of its own can be used.
    """
    built_in = built_in_chats()
    numbers = (hash_of(repr(draw), str(attempt)) for attempt in count())
    for number in islice(numbers, _TRIES_PER_CHAT * wanted):
        place = number % max(logged, len(built_in))
        yield place + 1 if place < logged else built_in[place]
    first = next(numbers) % len(built_in)
    yield from built_in[first:] + built_in[:first]


def choose(draw: float, logged: int, wanted: int, usable: Callable[[int | Chat], Chat | None]) -> list[Chat]:
    chosen: list[Chat] = []
    for candidate in candidates(draw, logged, wanted):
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
