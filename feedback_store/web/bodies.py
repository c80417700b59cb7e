"""Reads the body of a request that writes."""

from starlette.exceptions import HTTPException

from .visits import Visit

MAX_BYTES = 4 * 2**20


async def read(visit: Visit, media_type: str) -> bytes:
    request = visit.request
    if visit.form_token is None:
        raise HTTPException(405, "this server only reads: start it with `serve --allow-write`", {"Allow": "GET, HEAD"})
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != media_type:
        raise HTTPException(415, f"the Content-Type should be {media_type}")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BYTES:
            raise HTTPException(413, "the request is larger than 4 MiB")
    return bytes(body)
