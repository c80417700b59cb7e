"""Takes one value after another from a JSON text that does not fit in memory."""

import json
import re
from io import TextIOWrapper
from typing import Any

MAX_ROW_CHARACTERS = 2**26
TOO_LONG = f"it is longer than {MAX_ROW_CHARACTERS:,} characters"
_CHUNK = 2**18
_SPACE = re.compile(r"\s*")
# ijson would stream for us, but it misreads half an emoji and refuses NaN, and real exports have both.
_decode = json.JSONDecoder().raw_decode


class JsonWindow:
    """The unread start of a JSON text."""

    def __init__(self, text: TextIOWrapper) -> None:
        self._text, self._held, self._at = text, "", 0

    def take(self, mark: str) -> bool:
        """Steps over that character if it comes next. The empty one is the end of the text."""
        self._skip_space()
        found = self._held[self._at : self._at + 1] == mark
        self._at += found
        return found

    def value(self) -> Any:
        self._skip_space()
        while True:
            try:
                value, self._at = _decode(self._held, self._at)
                return value
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._held) - len(
                    "-Infinity\\u0000"
                )
                if not (cut_short and self._read_more()):
                    raise

    def _skip_space(self) -> None:
        while (space := _SPACE.match(self._held, self._at)) and space.end() == len(self._held):
            self._at = len(self._held)
            if not self._read_more():
                return
        self._at = space.end() if space else self._at

    def _read_more(self) -> bool:
        rest = self._held[self._at :]
        if len(rest) >= MAX_ROW_CHARACTERS:
            raise ValueError(TOO_LONG)
        more = self._text.read(max(_CHUNK, len(rest)))
        self._held, self._at = rest + more, 0
        return bool(more)
