"""Who is answered: the Host check, the token, and the headers that go on every answer."""

import base64
import hashlib
import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable

from pydantic import SecretStr
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..errors import UsageError

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",  # or erased text would live on in a browser's cache
}
_MAX_USER_CHARACTERS = 50
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]*)?")


class Access:
    """The rules for a server that listens on `host`."""

    def __init__(self, host: str, allowed_hosts: Iterable[str], token: SecretStr | None, allow_write: bool) -> None:
        secret = token.get_secret_value().strip() if token else ""
        self._digest = _digest(secret.encode(errors="surrogateescape")) if secret else None
        if allow_write and not secret:
            raise UsageError("--allow-write needs a token: set one in FEEDBACK_STORE_WEB_TOKEN")
        self.form_token = hmac.digest(self._digest, b"form", "sha256").hex() if allow_write and self._digest else None
        host = host.strip("[]").lower()
        self._exposed = not _is_loopback(host)
        if self._exposed and not secret:
            raise UsageError(
                f"--host {host!r} would show users' conversations to other machines: "
                "set a token in FEEDBACK_STORE_WEB_TOKEN, or listen on 127.0.0.1"
            )
        self._names = {host, socket.gethostname().lower()} if self._exposed else set()
        for given in allowed_hosts:
            if (name := _name_in(given)) is None:
                raise UsageError(f"--allow-host is {given!r}, and should be a name such as feedback.example.org")
            self._names.add(name)

    def refusal(self, method: str, headers: Headers) -> Response | None:
        # The Host comes first, so that a foreign site is never the one that asks for the token.
        if not self._is_ours(_name_in(headers.get("host", ""))):
            return PlainTextResponse("This server does not go by that name. `serve --allow-host NAME` adds one.\n", 400)
        if method not in ("GET", "HEAD") and headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            return PlainTextResponse("Another site may not write here.\n", 403)
        if self._digest and not hmac.compare_digest(_digest(_credentials(headers)[1]), self._digest):
            return PlainTextResponse(
                "This needs the token: as the password, with any user name, or as a bearer token.\n",
                401,
                {"WWW-Authenticate": 'Basic realm="feedback-store", charset="UTF-8"'},
            )
        return None

    def _is_ours(self, name: str | None) -> bool:
        """DNS rebinding needs a name, so a bare address is safe. Behind NAT we cannot know which are ours."""
        if name is None:
            return False
        return _is_loopback(name) or name in self._names or (self._exposed and _address(name) is not None)


class Guard:
    """Middleware, so that no route, static file or error page can be left out."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = (
            None
            if scope["type"] == "lifespan"
            else self._access.refusal(scope.get("method", "GET"), Headers(scope=scope))
        )
        await (refusal or self._app)(scope, receive, send_with_headers)


def _name_in(host_header: str) -> str | None:
    """Any port will do: a tunnel or a container changes it."""
    parts = _HOST.fullmatch(host_header.lower())
    return parts and (parts[1] or parts[2]).removesuffix(".")


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name == "localhost"


def user_in(headers: Headers) -> str:
    """The name that was typed beside the token. Nothing vouches for it."""
    return _credentials(headers)[0].decode(errors="replace").strip()[:_MAX_USER_CHARACTERS]


def _credentials(headers: Headers) -> tuple[bytes, bytes]:
    """The user's name, and the token."""
    scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[::2]
        except ValueError:
            return b"", b""
    return b"", credentials.strip() if scheme.lower() == b"bearer" else b""


def _digest(token: bytes) -> bytes:
    """Digests are compared, so that not even the token's length shows in the timing."""
    return hashlib.sha256(token).digest()
