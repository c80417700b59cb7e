"""Puts the application together, and turns errors into pages."""

from collections.abc import Iterable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from ..errors import FeedbackStoreError, NotFoundError, UsageError
from ..store import FeedbackStore
from . import routes
from .guard import Access, Guard
from .rendering import page

_EXPLANATIONS = {404: "there is no page at this address", 405: "the dashboard only reads: use GET"}


def create_app(store: FeedbackStore, *, host: str = "127.0.0.1", allowed_hosts: Iterable[str] = ()) -> FastAPI:
    """An ASGI application. `host` is the address that it will listen on, which decides who is answered."""
    access = Access(host, allowed_hosts, store.settings.web_token)
    store.status()  # a missing store fails now, not on each page
    app = FastAPI(openapi_url=None)
    app.state.store = store
    app.include_router(routes.router)
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    app.add_middleware(Guard, access=access)
    for kind in (FeedbackStoreError, HTTPException):
        app.add_exception_handler(kind, _error_page)
    return app


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code, message, headers = error.status_code, _EXPLANATIONS.get(error.status_code, error.detail), error.headers
    else:
        code = 400 if isinstance(error, UsageError) else 404 if isinstance(error, NotFoundError) else 503
        message, headers = str(error), None
    response = page("error", code=code, title=HTTPStatus(code).phrase, message=message)
    response.status_code = code
    response.headers.update(headers or {})
    return response
