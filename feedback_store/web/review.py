"""The forms that write. Each makes one call of the library, and leads back to the page that it came from."""

import hmac
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import parse_qsl, quote, urlsplit

from fastapi import APIRouter, Depends, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from ..db.journal import acting_as
from ..errors import UsageError
from ..formats import counted
from . import bodies, pages
from .guard import user_in
from .queries import Errors, FeedbackQuery, noting_errors, own_page
from .rendering import DONE_COOKIE
from .visits import Visit, Visiting

_MAX_FIELDS = 1000
_MAX_REASON_CHARACTERS = 1000
router = APIRouter()


class _Fields(FormData):
    def text(self, name: str) -> str:
        return str(self.get(name, "")).replace("\r\n", "\n")

    def reason(self) -> str | None:
        return self.text("reason").strip()[:_MAX_REASON_CHARACTERS] or None


async def _form(visit: Visiting) -> _Fields:
    body = await bodies.read(visit, "application/x-www-form-urlencoded")
    try:
        fields = _Fields([*parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)])
    except ValueError:
        raise HTTPException(400, "the form cannot be read") from None
    # A browser sends the password with any site's form, but only our pages hold this.
    if not hmac.compare_digest(fields.text("token").encode(), str(visit.form_token).encode()):
        raise HTTPException(403, "this form is not from one of our pages: reload the page, and try again")
    return fields


Form = Annotated[_Fields, Depends(_form)]


@router.post("/review/mark")
def mark(visit: Visiting, form: Form) -> Response:
    errors: Errors = {}
    ids, action, back = (
        list(map(str, form.getlist("id"))),
        form.text("action"),
        own_page(form.text("back"), "/feedback"),
    )
    with _acting(visit, errors):
        if not ids or action not in ("exclude", "include"):
            raise UsageError("tick one record or more, and then choose Exclude or Include", "reason")
        changed = (visit.store.exclude if action == "exclude" else visit.store.include)(ids, reason=form.reason())
        rest = changed.matched - len(changed.ids)
        unchanged = f" {counted(rest, 'record')} had nothing to {action}." if rest else ""
        return _done(back + f"#at-{ids[-1]}", f"{action.title()}d {counted(len(changed.ids), 'record')}.{unchanged}")
    return pages.feedback(visit, FeedbackQuery.of(urlsplit(back).query), errors, reason=form.text("reason"))


@router.post("/review/correct/{record_id}")
def correct(visit: Visiting, record_id: str, form: Form) -> Response:
    errors: Errors = {}
    better, back = form.text("better_response"), own_page(form.text("back"), "/feedback")
    with _acting(visit, errors):
        return _done(
            f"{back}#at-{quote(record_id, ':')}",
            f"Added the correction {visit.store.correct(record_id, better.strip())}.",
        )
    return pages.record(visit, record_id, back, errors, better_response=better)


@router.post("/review/pause")
def pause(visit: Visiting, form: Form) -> Response:
    with acting_as(_reviewer(visit)):
        visit.store.pause(form.reason(), wait=False)
    return _done("/", "Replay is paused. A step that was under way will still finish.")


@router.post("/review/resume")
def resume(visit: Visiting, form: Form) -> Response:
    with acting_as(_reviewer(visit)):
        return _done("/", "Replay is no longer paused." if visit.store.resume() else "Replay was not paused.")


@contextmanager
def _acting(visit: Visit, errors: Errors) -> Iterator[None]:
    with acting_as(_reviewer(visit)), noting_errors(errors):
        yield


def _reviewer(visit: Visit) -> str:
    return f"{user_in(visit.request.headers) or 'someone'} on the web"


def _done(address: str, message: str) -> Response:
    response = RedirectResponse(address, 303)
    response.set_cookie(DONE_COOKIE, quote(message), max_age=60, httponly=True, samesite="strict")
    return response
