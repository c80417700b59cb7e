"""serve."""

from typing import Annotated

import typer

from ..errors import FeedbackStoreError
from ..store import FeedbackStore
from . import output
from .app import command


@command("serve")
def serve(
    store: FeedbackStore,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs FEEDBACK_STORE_WEB_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Another name that it is reached by. May be repeated.")
    ] = None,
    allow_write: Annotated[
        bool, typer.Option("--allow-write", help="Take reviews and POST /api/feedback. It needs the token.")
    ] = False,
) -> None:
    """Serve a dashboard and Prometheus metrics, read-only by default. Safe beside `run`."""
    try:
        from .. import web
    except ModuleNotFoundError as error:
        raise FeedbackStoreError(
            f"serve needs the web extra ({error.name} is missing): run `pip install '.[web]'` in the checkout"
        ) from None
    app = web.create_app(store, host=host, allowed_hosts=allow_host or (), allow_write=allow_write)
    with web.listen(host, port) as listener:
        web.serve(app, listener, lambda url: output.tell(f"serving {store.settings.db} at {url} until Ctrl-C"))
