"""The routes. They are plain functions, which FastAPI runs in threads, so a slow query holds up no other."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from ..audit.timeline import Entry
from ..db.selection import Filter
from ..store import FeedbackStore
from . import charts, metrics
from .diff import compare
from .queries import AuditQuery, FeedbackQuery, FilterQuery
from .rendering import page

RECORDS_PER_PAGE = 50
ENTRIES_PER_PAGE = 100


async def _store(request: Request) -> FeedbackStore:
    store: FeedbackStore = request.app.state.store
    return store


Store = Annotated[FeedbackStore, Depends(_store)]
router = APIRouter()
_get = partial(router.api_route, methods=["GET", "HEAD"])


@_get("/")
def overview(store: Store) -> Response:
    status, recent = store.status(), store.overview()
    return page(
        "overview",
        status=status,
        recent=recent,
        time_labels=charts.time_labels(recent.since, recent.until),
        per_day=charts.feedback_per_day(status.by_day),
        thumbs_up=charts.thumbs_up_share(status.by_day),
        loss=charts.loss_by_objective(recent.losses),
    )


@_get("/feedback")
def feedback(store: Store, request: Request) -> Response:
    query = FeedbackQuery.of(request)
    where = query.where()
    rows = store.list(where, limit=RECORDS_PER_PAGE + 1, after=query.after)
    return page(
        "feedback",
        query=query,
        where=where,
        filtered=where != Filter(),
        rows=rows[:RECORDS_PER_PAGE],
        more=len(rows) > RECORDS_PER_PAGE,
    )


@_get("/feedback/{record_id}")
def record(store: Store, record_id: str) -> Response:
    shown = store.show(record_id)
    response, better = shown.feedback["response"], shown.feedback["better_response"]
    return page("record", record=shown, diff=compare(response, better) if response and better else None)


@_get("/export/{format}")
def export(store: Store, request: Request, format: str) -> Response:
    lines = store.stream_export(format, FilterQuery.of(request).where())
    name = f"feedback.{lines.format}" + ("" if lines.format in ("csv", "jsonl") else ".jsonl")
    return StreamingResponse(
        lines if request.method == "GET" else (),
        media_type="text/csv" if lines.format == "csv" else "application/x-ndjson",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


@_get("/audit")
def audit(store: Store, request: Request) -> Response:
    query = AuditQuery.of(request)
    until = query.until if query.before is None else query.before
    entries = store.audit(query.since, until, outcome=query.outcome, limit=ENTRIES_PER_PAGE + 1)
    more = len(entries) > ENTRIES_PER_PAGE
    return page("audit", query=query, entries=(_whole_moments(entries) if more else entries)[::-1], more=more)


def _whole_moments(entries: list[Entry]) -> list[Entry]:
    """The next page ends at a time, so entries that share the oldest one all go there."""
    return [entry for entry in entries if entry.time > entries[0].time] or entries


@_get("/metrics")
def prometheus(store: Store) -> Response:
    return Response(metrics.exposition(store.status()), media_type=metrics.CONTENT_TYPE)


@_get("/healthz")
def health(store: Store) -> Response:
    status = store.status()
    return JSONResponse(
        {"healthy": status.healthy, "state": status.state, "summary": status.summary}, 200 if status.healthy else 503
    )
