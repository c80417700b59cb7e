"""The log that exists only inside the store, for feedback that `add` and `import` bring."""

from collections.abc import Sequence
from typing import Any

from ..db import logs
from ..db.engine import Database
from ..db.keys import id_of, line_key
from ..db.query import parameter
from ..db.schema import lines
from ..db.transaction import Transaction
from ..errors import ConflictError, UsageError
from ..formats import either
from ..hashes import link_hash
from ..lines import MAX_LINE_BYTES, TEXT_FIELDS, Line, encode_line, name_of, parse_line
from ..rules.fields import UnroutableError, verdict_of
from ..rules.kinds import KINDS, route
from ..times import Moment, parse_moment
from . import batch, stored_lines, storing
from .logfile import Block

_MAX_ID_CHARACTERS = 200
_ANY_TIME = Line(ts=None)
_LINKED = stored_lines.query(stored_lines.LINES.where(lines.c.link == parameter("link")).limit(1))


def append(tx: Transaction, raws: Sequence[bytes], may_be_copies: bool = True) -> list[int]:
    """Returns the new records' keys."""
    if own := logs.own(tx):
        [tail] = stored_lines.at(tx, [own.tail])
        log, offset = own.id, tail.parsed.fingerprint.end + 1
    else:
        log, offset = logs.start_own(tx), 0
    block = Block()
    for raw in raws:
        block.lines.append((offset, raw))
        offset += len(raw) + 1
    storing.store(tx, log, batch.parse(block, None, tx.now), may_be_copies)
    return [line_key(log, offset) for offset, _ in block.lines]


def add(db: Database, kind: str, time: Moment | None, fields: dict[str, Any], own_id: str | None) -> str:
    if own_id is not None:
        if not 0 < len(own_id := str(own_id)) <= _MAX_ID_CHARACTERS or not _is_unicode(own_id):
            raise UsageError(
                f"cannot add this feedback: id should be 1 to {_MAX_ID_CHARACTERS} characters of text", "id"
            )
        fields = fields | {"import_id": f"added:{own_id}"}
    now = db.clock.time()
    raw = _checked_line(kind, now if time is None else parse_moment(time, now, field="time"), fields)
    db.open(create=True)
    with db.write() as tx:
        earlier = None if own_id is None else tx.first(_LINKED, link=link_hash("import", fields["import_id"]))
        if earlier is None:
            return id_of(append(tx, [raw], may_be_copies=False)[0])
    if not earlier.erased and earlier.fields() | _ANY_TIME != parse_line(raw) | _ANY_TIME:
        raise ConflictError(f"the id {own_id!r} was used for other feedback, which is {id_of(earlier.key)}", "id")
    return id_of(earlier.key)


def add_within(tx: Transaction, kind: str, fields: dict[str, Any]) -> int:
    return append(tx, [_checked_line(kind, tx.now, fields)], may_be_copies=False)[0]


def _checked_line(kind: str, time: float, fields: dict[str, Any]) -> bytes:
    """The line for one piece of feedback, which must be replayable."""
    given = {name: value for name, value in fields.items() if value is not None}
    kind = name_of(kind) or ""
    try:
        route(kind, given)
    except UnroutableError as error:
        raise UsageError(f"cannot add this feedback: {error}") from None
    for name, value in given.items():
        if name in (*TEXT_FIELDS, "response_id", "model", "user") and not (type(value) is str and _is_unicode(value)):
            raise UsageError(f"cannot add this feedback: {name} is not valid text", name)
        takers = [other for other in KINDS if name in KINDS[other].takes]
        if takers and kind not in takers:
            raise UsageError(f"cannot add this feedback: {name} goes with {either(takers)}, not {kind}", name)
    if "value" in given:
        given["value"] = verdict_of(given["value"])
    raw = encode_line({"kind": "feedback", "ts": time, "feedback_kind": kind, **given})
    if len(raw) > MAX_LINE_BYTES:
        raise UsageError("cannot add this feedback: it is longer than 16 MiB")
    return raw


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
