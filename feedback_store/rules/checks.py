"""A check is a prompt, and a text that a right answer contains."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

from .fields import answer_of

_BUILT_IN = "built-in-"
_BUILT_IN_TOKENS = 24
_OWNERS_TOKENS = 256


class Check(NamedTuple):
    id: str
    """A number for one of the owner's, or a name such as `built-in-7`."""
    prompt: str
    expect: str

    @property
    def tokens(self) -> int:
        """How much of the answer is read. Checks are run often, so ours are kept short."""
        return _OWNERS_TOKENS if is_owners(self.id) else _BUILT_IN_TOKENS

    def is_met_by(self, response: str) -> bool:
        return _plain(self.expect) in _plain(answer_of(response))


def is_owners(check: str) -> bool:
    return not check.startswith(_BUILT_IN)


@cache
def built_in() -> list[Check]:
    """Model-written, and apart from the chats of anchor steps. Stores know them by their line, so only ever append."""
    rows = (files(__package__) / "checks.tsv").read_text(encoding="utf-8").splitlines()
    return [Check(f"{_BUILT_IN}{number}", *row.split("\t")) for number, row in enumerate(rows, 1)]


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
