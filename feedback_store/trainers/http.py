"""One HTTP exchange with a deadline for the whole of it."""

import socket
import threading
from contextlib import suppress
from typing import Any, Self

import httpx

_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class NeverSentError(Exception):
    """The server cannot have got the request. After any other error it may have."""


class Client:
    def __init__(self) -> None:
        # No httpx.Client: it would log every poll to a host's logger, and send conversations through HTTP_PROXY.
        # No kept connections: with a stale one, a request that was never sent looks like a lost reply.
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))

    def close(self) -> None:
        self._transport.close()

    def exchange(
        self, method: str, url: str, headers: dict[str, str], body: Any, timeout_s: float
    ) -> tuple[int, bytes]:
        with _Deadline(timeout_s) as deadline:
            extensions = {"timeout": httpx.Timeout(timeout_s).as_dict(), "trace": deadline.trace}
            request = httpx.Request(method, url, headers=headers, json=body, extensions=extensions)
            try:
                response = self._transport.handle_request(request)
            except _NEVER_SENT as error:
                raise NeverSentError(error) from error
            try:
                return response.status_code, response.read()
            finally:
                response.close()


class _Deadline:
    """httpx's timeout is for each read, which a trickle never reaches. This one cuts the connection."""

    def __init__(self, seconds: float) -> None:
        self._timer = threading.Timer(seconds, self._cut)
        self._socket: socket.socket | None = None
        self._passed = False

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._socket:
            self._socket.close()
        if self._passed and isinstance(error, httpx.TransportError):
            raise httpx.ReadTimeout("timed out")

    def trace(self, event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            self._socket = info["return_value"].get_extra_info("socket").dup()  # TLS would take the original over
            if self._passed:
                self._cut()

    def _cut(self) -> None:
        self._passed = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
