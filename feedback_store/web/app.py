"""Puts the application together, and turns errors into pages."""

from collections.abc import Iterable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..errors import ConflictError, FeedbackStoreError, NotFoundError, UsageError
from ..store import FeedbackStore
from . import api, review, routes
from .guard import Access, Guard
from .rendering import page
from .visits import Visit

_EXPLANATIONS = {
    "Not Found": "there is no page at this address",
    "Method Not Allowed": "this address takes no such request",
}
_CODES = ((ConflictError, 409), (UsageError, 400), (NotFoundError, 404), (ClientDisconnect, 400), (Exception, 503))


def create_app(
    store: FeedbackStore, *, host: str = "127.0.0.1", allowed_hosts: Iterable[str] = (), allow_write: bool = False
) -> FastAPI:
    """An ASGI application. `host` is the address that it will listen on, which decides who is answered."""
    access = Access(host, allowed_hosts, store.settings.web_token, allow_write)
    store.status()  # a missing store fails now, not on each page
    app = FastAPI(openapi_url=None)
    app.state.store, app.state.access = store, access
    for module in (api, routes, review):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.add_middleware(Guard, access=access)
    for kind in (FeedbackStoreError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _error_page)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, _EXPLANATIONS.get(error.detail, error.detail), error.headers
    else:
        code, message, headers = next(code for kind, code in _CODES if isinstance(error, kind)), str(error), None
    response: Response
    if request.url.path.startswith(api.PREFIX):
        response = JSONResponse({"error": message, "field": getattr(error, "field", None)})
    else:
        response = page(Visit.of(request), "error", code=code, title=HTTPStatus(code).phrase, message=message)
    response.status_code = code
    response.headers.update(headers or {})
    return response
