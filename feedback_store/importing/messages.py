"""Reads a conversation in the shape that chat APIs have: a list of messages, each with a role and content."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from ..rules.fields import Turn
from .reading import BadRowError

_ROLES = {"developer": "system", "human": "user", "gpt": "assistant"}
_TEXT_PARTS = ("text", "input_text", "output_text")


class Conversation(NamedTuple):
    turns: list[Turn]
    needs: str | None = None
    """What bears on it besides its text, such as `an image`."""

    @property
    def is_answered(self) -> bool:
        return bool(self.turns) and self.turns[-1]["role"] == "assistant"

    @property
    def answer(self) -> str | None:
        return self.turns[-1]["content"] if self.is_answered else None


def messages_in(cell: Any) -> list[dict[str, Any]] | None:
    """None unless it is a list of messages, or the JSON for one, as a CSV file has it."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if isinstance(cell, dict):
        cell = cell.get("messages", [cell])
    is_list = isinstance(cell, list) and cell and all(isinstance(one, dict) and "role" in one for one in cell)
    return cell if is_list else None


def conversation(messages: list[dict[str, Any]]) -> Conversation:
    turns, needs = [], None
    for message in messages:
        role = str(message["role"]).strip().lower()
        text, other = text_in(message.get("content"))
        if message.get("tool_calls") or message.get("function_call") or role in ("tool", "function"):
            other = "a tool's call or result"
        needs = needs or other
        turns.append(Turn(role=_ROLES.get(role, role), content=text))
    return Conversation(turns, needs)


def text_in(content: Any) -> tuple[str, str | None]:
    """The text of a message's content, and what else it holds."""
    if content is None or type(content) in (str, int, float):
        return "" if content is None else str(content), None
    if not isinstance(content, list | dict):
        raise BadRowError("a message's content is neither text nor a list of parts")
    parts = [
        {"text": part} if isinstance(part, str) else part
        for part in (content if isinstance(content, list) else [content])
    ]
    texts = [
        str(part["text"])
        for part in parts
        if isinstance(part, dict) and "text" in part and part.get("type", "text") in _TEXT_PARTS
    ]
    return "\n".join(texts), "an image or a file" if len(texts) < len(parts) else None
