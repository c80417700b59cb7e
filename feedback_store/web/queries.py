"""The parameters of each page, from a URL and back into one."""

from typing import Self
from urllib.parse import urlencode

from fastapi import Request
from pydantic import BaseModel, ValidationError

from ..config import first_problem
from ..db.selection import Filter
from ..errors import UsageError


class Query(BaseModel):
    since: str | None = None
    until: str | None = None

    @classmethod
    def of(cls, request: Request) -> Self:
        """An empty field is no filter. An unknown one is refused, or a slip would export everything."""
        given: dict[str, str] = {}
        for name, value in request.query_params.multi_items():
            if name not in cls.model_fields:
                raise UsageError(f"unknown parameter {name!r}: this page takes {', '.join(cls.model_fields)}")
            if name in given:
                raise UsageError(f"{name} is given twice: remove one")
            if value.strip():
                given[name] = value.strip()
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UsageError(" ".join(first_problem(error))) from None

    def link(self, path: str, **changes: object) -> str:
        return link(path, **self.model_dump() | changes)


class FilterQuery(Query):
    search: str | None = None
    kind: str | None = None
    status: str | None = None
    value: str | None = None
    log: int | None = None
    id: str | None = None

    def where(self) -> Filter:
        return Filter(ids=self.id, **self.model_dump(include=FilterQuery.model_fields.keys() - {"id"}))


class FeedbackQuery(FilterQuery):
    after: str | None = None


class AuditQuery(Query):
    outcome: str | None = None
    before: float | None = None
    """Where the page ends. It is apart from `until`, so that the form keeps what was typed."""


def link(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, safe=":")
    return f"{path}?{query}" if query else path
