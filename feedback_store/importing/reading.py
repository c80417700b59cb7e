"""What a reader is, and what it gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..errors import UsageError
from ..rules.fields import Turn
from ..rules.kinds import VERDICT_KIND

Cells = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """What the user says about a table."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """By field. An empty name leaves that field out."""
    up: Sequence[str] = ()
    down: Sequence[str] = ()
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.up, str) or isinstance(self.down, str):
            raise UsageError("up and down should be lists of values, such as ['4', '5']")
        if both := {str(one).strip().casefold() for one in self.up} & {
            str(one).strip().casefold() for one in self.down
        }:
            raise UsageError(f"{min(both)} is listed as both up and down: remove one")


class Entry(NamedTuple):
    """One piece of feedback."""

    line: dict[str, Any]
    """The fields of its line. Without an `import_id`, it is known again by all that it says."""
    excluded: str | None = None
    """Why, if the file says that it is."""
    superseded: bool = False


class Reader(NamedTuple):
    read: Callable[[Cells], Iterable[Entry | str]]
    """Gives a row's feedback, or in words why it has none. It raises BadRowError."""
    columns: Mapping[str, str] = {}
    """By field, for a table."""
    newest_first: bool = False


class BadRowError(ValueError):
    """The message says what is wrong with the row, and what to do."""


def depends_on(what: str | None) -> str | None:
    return what and f"it depends on {what}, which the store cannot keep"


def feedback(turns: Sequence[Turn], **fields: Any) -> dict[str, Any]:
    """A line for a question, which is `turns` up to the prompt. What is said of the answer decides its kind."""
    given = {name: value for name, value in fields.items() if value is not None}
    if "better_response" in given:
        kind = "nl_critique_with_rewrite" if "critique" in given else "rewrite"
        given.pop("value", None)
    else:
        kind = "nl_critique" if "critique" in given and "value" not in given else VERDICT_KIND
    line = {"kind": "feedback", "feedback_kind": kind}
    if turns and turns[-1]["role"] == "user":
        return line | {"prompt": turns[-1]["content"]} | ({"history": turns[:-1]} if turns[:-1] else {}) | given
    return line | given
