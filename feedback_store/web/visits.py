"""What every request comes with: the store, the visitor's time zone, and whether it may write."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from typing import Annotated
from zoneinfo import ZoneInfo

from fastapi import Depends, Request

from ..store import FeedbackStore


@dataclass(frozen=True)
class Visit:
    request: Request
    store: FeedbackStore
    zone: tzinfo | None
    """The browser's, or None for the server's."""
    form_token: str | None
    """What our own forms send back. None if nothing may be written."""

    @classmethod
    def of(cls, request: Request) -> "Visit":
        state = request.app.state
        return cls(request, state.store, _zone(request.cookies.get("zone")), state.access.form_token)

    @property
    def here(self) -> str:
        query = self.request.url.query
        return self.request.url.path + (f"?{query}" if query else "")


async def _visit(request: Request) -> Visit:
    visit = Visit.of(request)
    visit.store.reopen_if_replaced()
    return visit


Visiting = Annotated[Visit, Depends(_visit)]


def _zone(name: str | None) -> tzinfo | None:
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name) if name else None
    return None
