"""Reads the fields of a piece of feedback. Where a guess could train the model the wrong way, it refuses."""

import reprlib
from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypedDict

from ..lines import name_of, number_of
from .reasons import WORDING, Reason

DEFAULT_WEIGHT = 3.0
ERASED_TURN = "[erased]"

Fields = Mapping[str, Any]
"""A feedback line, or a row of the `feedback` view."""


class Verdict(StrEnum):
    UP = "up"
    DOWN = "down"


class Turn(TypedDict):
    role: str
    content: str


class UnroutableError(ValueError):
    """The feedback cannot be trained on."""

    def __init__(self, reason: Reason, detail: str | None = None) -> None:
        super().__init__(WORDING[reason].replace("%s", detail or ""))
        self.reason, self.detail = reason, detail


_VERDICTS: dict[object, Verdict] = {
    **dict.fromkeys(("up", "true", 1), Verdict.UP),
    **dict.fromkeys(("down", "false", -1), Verdict.DOWN),
}
_ABSENT: tuple[object, ...] = (None, "", [], {})


def verdict_of(value: Any) -> Verdict | None:
    if isinstance(value, str) and value in _VERDICTS:  # nearly always
        return _VERDICTS[value]
    if isinstance(value, bool):
        return Verdict.UP if value else Verdict.DOWN
    return _VERDICTS.get(name_of(value)) or _VERDICTS.get(number_of(value))


def answer_of(response: str) -> str:
    """A response without its reasoning and its outer spaces. A chat template often supplies the opening tag."""
    return response.rpartition("</think>")[2].strip()


def turns_of(history: Any) -> list[Turn]:
    """The turns before the prompt, or none if they cannot be read."""
    readable = type(history) is list and all(
        type(turn) is dict and type(turn.get("role")) is str and type(turn.get("content")) is str for turn in history
    )
    return [Turn(role=turn["role"], content=turn["content"]) for turn in history] if readable else []


def text(fields: Fields, name: str, required: bool = True) -> str:
    value = fields.get(name)
    if type(value) is str and value:
        return value
    if value not in _ABSENT:
        raise UnroutableError(Reason.NOT_TEXT, name)
    if required:
        raise UnroutableError(Reason.MISSING_FIELD, name)
    return ""


def verdict(fields: Fields) -> Verdict:
    value = fields.get("value")
    if found := verdict_of(value):
        return found
    raise UnroutableError(Reason.BAD_VERDICT, shown(value))


def weight(fields: Fields) -> float:
    value = fields.get("weight")
    if value in (None, ""):
        return DEFAULT_WEIGHT
    number = number_of(value)
    if number is None or number <= 0:
        raise UnroutableError(Reason.BAD_WEIGHT, shown(value))
    return number


def history(fields: Fields) -> list[Turn]:
    value = fields.get("history")
    if value in _ABSENT:
        return []
    turns = turns_of(value)
    if not turns:
        raise UnroutableError(Reason.BAD_HISTORY)
    if any(turn["content"] == ERASED_TURN for turn in turns):
        raise UnroutableError(Reason.TURN_ERASED)
    return turns


def shown(value: Any) -> str:
    return "missing" if value in (None, "") else reprlib.repr(value)
