"""The routes that read. They are plain functions, which FastAPI runs in threads, so a slow query holds up no other."""

from contextlib import suppress
from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse

from ..db.selection import Filter
from ..errors import NotFoundError, UsageError
from . import charts, metrics, pages
from .queries import AuditQuery, FeedbackQuery, FilterQuery
from .rendering import page
from .visits import Visit, Visiting

router = APIRouter()
_get = partial(router.api_route, methods=["GET", "HEAD"])


@_get("/")
def overview(visit: Visiting) -> Response:
    status, recent, trend = visit.store.status(), visit.store.overview(), visit.store.trend()
    return page(
        visit,
        "overview",
        status=status,
        recent=recent,
        time_labels=charts.time_labels(recent.since, recent.until, visit.zone),
        trend=trend,
        trend_labels=trend and charts.time_labels(trend.since, trend.until, visit.zone),
        per_day=charts.feedback_per_day(status.by_day),
        thumbs_up=charts.thumbs_up_share(status.by_day),
        loss=charts.loss_by_objective(recent.losses),
    )


@_get("/model")
def model(visit: Visiting) -> Response:
    store = visit.store
    return page(visit, "model", status=store.status(), diagnosis=store.diagnose(), points=store.restore_points())


@_get("/feedback")
def feedback(visit: Visiting) -> Response:
    query = FeedbackQuery.of(visit.request.url.query)
    if query.search and ":" in query.search:
        with suppress(UsageError, NotFoundError):  # then it is no id, and is searched for
            return RedirectResponse(f"/feedback/{visit.store.list(query.search)[0]['id']}", 303)
    return pages.feedback(visit, query, {})


@_get("/feedback/{record_id}")
def record(visit: Visiting, record_id: str, back: str | None = None) -> Response:
    return pages.record(visit, record_id, back, {})


@_get("/export")
def downloads(visit: Visiting) -> Response:
    query = FilterQuery.of(visit.request.url.query)
    where = _filter(visit)
    return page(visit, "downloads", query=query, total=visit.store.count(where), sizes=visit.store.export_sizes(where))


@_get("/export/{format}")
def export(visit: Visiting, format: str) -> Response:
    lines = visit.store.stream_export(format, _filter(visit))
    name = f"feedback.{lines.format}" + ("" if lines.format in ("csv", "jsonl") else ".jsonl")
    return StreamingResponse(
        lines if visit.request.method == "GET" else (),
        media_type="text/csv" if lines.format == "csv" else "application/x-ndjson",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


@_get("/audit")
def audit(visit: Visiting) -> Response:
    return pages.audit(visit, AuditQuery.of(visit.request.url.query))


@_get("/metrics")
def prometheus(visit: Visiting) -> Response:
    return Response(metrics.exposition(visit.store.status()), media_type=metrics.CONTENT_TYPE)


@_get("/healthz")
def health(visit: Visiting) -> Response:
    status = visit.store.status()
    return JSONResponse(
        {"healthy": status.healthy, "state": status.state, "summary": status.summary}, 200 if status.healthy else 503
    )


def _filter(visit: Visit) -> Filter:
    query = FilterQuery.of(visit.request.url.query)
    return query.where(query.window(visit.store.now(), visit.zone))
