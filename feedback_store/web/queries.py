"""The parameters of each page, from a URL and back into one. They stay text, so that a form can show what was typed."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import tzinfo
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, urlencode

from pydantic import BaseModel

from ..db.selection import Filter
from ..errors import UsageError
from ..times import parse_window, show_time

Errors = dict[str | None, str]
"""By the field of the form. One that belongs to none is under None."""
_OWN_PAGE = re.compile(r"/(?:feedback(?:/[0-9:]+)?|model|audit)?(?:\?[!-~]*)?")


class Window(NamedTuple):
    since: float | None = None
    until: float | None = None


class Query(BaseModel):
    since: str | None = None
    until: str | None = None

    @classmethod
    def of(cls, query: str) -> Self:
        """An empty field is no filter. An unknown one is refused, or a slip would export everything."""
        given: dict[str, str] = {}
        for name, value in parse_qsl(query, keep_blank_values=True):
            if name not in cls.model_fields:
                raise UsageError(f"unknown parameter {name!r}: this page takes {', '.join(cls.model_fields)}")
            if name in given:
                raise UsageError(f"{name} is given twice: remove one")
            if value.strip():
                given[name] = value.strip()
        return cls.model_validate(given)

    def window(self, now: float, zone: tzinfo | None) -> Window:
        return Window(*(None if math.isinf(end) else end for end in parse_window(self.since, self.until, now, zone)))

    def fixed(self, window: Window, zone: tzinfo | None) -> Self:
        """For links, so that an age such as `5m` means the same on the next page."""
        since = None if window.since is None else show_time(math.floor(window.since), zone)
        until = None if window.until is None else show_time(math.ceil(window.until), zone)
        return self.model_copy(update={"since": since, "until": until})

    def link(self, path: str, **changes: object) -> str:
        return link(path, **self.model_dump() | changes)


class FilterQuery(Query):
    search: str | None = None
    kind: str | None = None
    status: str | None = None
    value: str | None = None
    model: str | None = None
    user: str | None = None
    log: str | None = None
    id: str | None = None

    def where(self, window: Window) -> Filter:
        if self.log and not re.fullmatch(r"[0-9]{1,30}", self.log):
            raise UsageError(f"log is {self.log!r}, and should be a log's number, as in the id 1:48213", "log")
        words = self.model_dump(include={"search", "kind", "status", "value", "model", "user"})
        return Filter(ids=self.id, log=int(self.log) if self.log else None, **words, **window._asdict())


class FeedbackQuery(FilterQuery):
    after: str | None = None
    """The last id of each page before this one, with commas between."""


class AuditQuery(Query):
    outcome: str | None = None
    step: str | None = None
    before: str | None = None
    """Where each page before this one ended. It is apart from `until`, which the form keeps."""


class Trail(NamedTuple):
    """Pages have no numbers of their own, so the way back is the way that was taken."""

    marks: list[str]

    @classmethod
    def of(cls, given: str | None) -> "Trail":
        return cls(given.split(",") if given else [])

    @property
    def last(self) -> str | None:
        return self.marks[-1] if self.marks else None

    @property
    def back(self) -> str | None:
        return ",".join(self.marks[:-1]) or None

    def on_to(self, mark: object) -> str:
        return ",".join([*self.marks, str(mark)])


@contextmanager
def noting_errors(errors: Errors) -> Iterator[None]:
    """A form with a wrong field is shown again as it was typed, with the message at that field."""
    try:
        yield
    except UsageError as error:
        errors[error.field] = str(error)


def own_page(address: str | None, otherwise: str) -> str:
    """Where a link or a form leads back to, which must not be another site."""
    return address if address and _OWN_PAGE.fullmatch(address) else otherwise


def link(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, safe=":,")
    return f"{path}?{query}" if query else path
