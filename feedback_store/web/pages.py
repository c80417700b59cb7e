"""The pages that have a form. Each is shown on a visit, and again when its form was wrong."""

from typing import Any

from fastapi import Response

from ..audit.timeline import Entry
from ..db.selection import Filter
from ..errors import UsageError
from .diff import compare
from .queries import AuditQuery, Errors, FeedbackQuery, Trail, link, noting_errors, own_page
from .rendering import page
from .visits import Visit

RECORDS_PER_PAGE = 50
ENTRIES_PER_PAGE = 100


def feedback(visit: Visit, query: FeedbackQuery, errors: Errors, **typed: Any) -> Response:
    store, trail = visit.store, Trail.of(query.after)
    found: dict[str, Any] = {}
    with noting_errors(errors):
        window = query.window(store.now(), visit.zone)
        where = query.where(window)
        rows = store.list(where, limit=RECORDS_PER_PAGE + 1, after=trail.last)
        fixed = query.fixed(window, visit.zone)
        found = {
            "window": window,
            "fixed": fixed,
            "filtered": where != Filter(),
            "rows": rows[:RECORDS_PER_PAGE],
            "more": len(rows) > RECORDS_PER_PAGE,
            "first": len(trail.marks) * RECORDS_PER_PAGE + 1,
            "total": store.count(where),
            "back": fixed.link("/feedback"),
        }
    return page(visit, "feedback", errors, query=query, trail=trail, found=found, typed=typed)


def record(visit: Visit, record_id: str, back: str | None, errors: Errors, **typed: Any) -> Response:
    shown = visit.store.show(record_id)
    response, better = shown.feedback["response"], shown.feedback["better_response"]
    back = own_page(back, "/feedback")
    here = link(f"/feedback/{shown.feedback['id']}", back=None if back == "/feedback" else back)
    diff = compare(response, better) if response and better else None
    return page(visit, "record", errors, record=shown, diff=diff, back=back, here=here, typed=typed)


def audit(visit: Visit, query: AuditQuery) -> Response:
    errors: Errors = {}
    trail = Trail.of(query.before)
    found: dict[str, Any] = {}
    with noting_errors(errors):
        window = query.window(visit.store.now(), visit.zone)
        until = window.until if trail.last is None else _seconds(trail.last)
        entries = visit.store.audit(
            window.since, until, outcome=query.outcome, step=query.step, limit=ENTRIES_PER_PAGE + 1
        )
        more = len(entries) > ENTRIES_PER_PAGE
        shown = (_whole_moments(entries) if more else entries)[::-1]
        found = {"window": window, "fixed": query.fixed(window, visit.zone), "entries": shown, "more": more}
    return page(visit, "audit", errors, query=query, trail=trail, found=found)


def _seconds(mark: str) -> float:
    try:
        return float(mark)
    except ValueError:
        raise UsageError(f"cannot read {mark!r} as a time: start again from the newest page") from None


def _whole_moments(entries: list[Entry]) -> list[Entry]:
    """The next page ends at a time, so entries that share the oldest one all go there."""
    return [entry for entry in entries if entry.time > entries[0].time] or entries
