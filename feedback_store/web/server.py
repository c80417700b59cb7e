"""Runs the application under uvicorn."""

import errno
import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from ..errors import FeedbackStoreError, UsageError

_SHUTDOWN_WAIT_S = 3


def listen(host: str, port: int) -> socket.socket:
    """We bind, not uvicorn, so that a failure is one line that says what to do."""
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError):
        raise UsageError(f"--host {host!r} is neither an address nor a known name: try 127.0.0.1") from None
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        problem = {
            errno.EADDRINUSE: "it is in use, so choose another --port",
            errno.EACCES: "it needs privileges, so choose a --port above 1023",
            errno.EADDRNOTAVAIL: "this machine has no such address, so choose another --host",
        }.get(error.errno or 0, error.strerror)
        raise FeedbackStoreError(f"cannot listen on port {port} of {host}: {problem}") from None
    # asyncio sets this only on sockets of its own. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def new_server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(
            app,
            access_log=False,  # URLs hold what people search for
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=_SHUTDOWN_WAIT_S,
        )
    )


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(app: FastAPI, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Returns after SIGINT or SIGTERM."""
    server = new_server(app)
    # uvicorn raises the signal again once it has stopped, which by default would end us with a failure.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    announce(url_of(listener))
    server.run([listener])
