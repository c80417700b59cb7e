"""What an operator can ask of whichever process has the trainer, and the form in which that travels."""

import json
from dataclasses import asdict, dataclass
from typing import Any, get_args

from .. import errors
from ..errors import FeedbackStoreError, UsageError

MAX_PROMPT_CHARACTERS = 100_000


@dataclass(frozen=True)
class Ask:
    """Gives the answer."""

    prompt: str
    base: bool

    def __post_init__(self) -> None:
        if not self.prompt.strip() or len(self.prompt) > MAX_PROMPT_CHARACTERS:
            raise UsageError(f"the prompt should be from 1 to {MAX_PROMPT_CHARACTERS:,} characters long")


@dataclass(frozen=True)
class RunChecks:
    """Gives the number of the step."""


@dataclass(frozen=True)
class RunTests:
    """Gives the numbers of the steps."""

    keys: list[int]


@dataclass(frozen=True)
class Look:
    """Brings up to date what the store knows of others' training."""


@dataclass(frozen=True)
class Restore:
    point: int
    others: int | None
    """The steps of others that the operator has agreed to lose, or None for any number."""


Request = Ask | RunChecks | RunTests | Look | Restore
_BY_NAME = {kind.__name__: kind for kind in get_args(Request)}


class NotYetError(Exception):
    """A step is still in flight, or the log has more to tell."""


def encode(request: Request, actor: str) -> bytes:
    return json.dumps([type(request).__name__, asdict(request), actor]).encode()


def decode(content: bytes) -> tuple[Request, str]:
    name, fields, actor = json.loads(content)
    return _BY_NAME[name](**fields), actor


def encode_result(result: Any) -> bytes:
    return json.dumps({"result": result}).encode()


def encode_error(error: Exception) -> bytes:
    return json.dumps({"error": type(error).__name__, "message": errors.describe(error)}).encode()


def result_in(reply: bytes) -> Any:
    """Raises the error that the other process met."""
    fields = json.loads(reply)
    if "error" in fields:
        raise getattr(errors, fields["error"], FeedbackStoreError)(fields["message"])
    return fields["result"]
