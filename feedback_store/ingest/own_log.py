"""The log that exists only inside the store, for feedback that `add` and `import` bring."""

import json
from collections.abc import Sequence
from typing import Any

from ..db.engine import Database
from ..db.transaction import Transaction, json_list
from ..db.vocabulary import OFFSET_BITS, line_key, offset_of, record_id
from ..errors import UsageError
from ..records import MAX_LINE_BYTES, TEXT_FIELDS, name_of, parse_line
from ..routing import UnroutableError, route, verdict_of
from ..times import Moment, parse_moment
from . import batch
from .logfile import Block

_USED_BY = {
    "value": ("binary",),
    "better_response": ("rewrite", "preferred", "nl_critique_with_rewrite"),
    "weight": ("rewrite", "preferred"),
}


def encode(line: dict[str, Any]) -> bytes:
    # Browsers export half an emoji as a lone surrogate, which UTF-8 cannot hold.
    return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def append(tx: Transaction, raws: Sequence[bytes]) -> list[str]:
    """Returns the new records' ids."""
    own = tx.one(
        "SELECT fs_logs.id, tail + size + 1 FROM fs_logs JOIN fs_lines ON fs_lines.id = tail WHERE path IS NULL"
    )
    log, offset = (own[0], offset_of(own[1])) if own else (batch.start_log(tx, None), 0)
    block = Block()
    for raw in raws:
        block.lines.append((offset, raw))
        offset += len(raw) + 1
    batch.store(tx, log, batch.parse(block, None, tx.now))
    return [record_id(line_key(log, offset)) for offset, _ in block.lines]


def earlier_turns(tx: Transaction, keys: Sequence[int]) -> dict[int, list[dict[str, str]]]:
    """The conversation before the prompt, for those of these records that were imported with one."""
    rows = tx.all(
        f"""SELECT line.id, raw FROM json_each(?) AS k
        CROSS JOIN fs_logs AS l ON l.id = k.value >> {OFFSET_BITS} AND l.path IS NULL
        CROSS JOIN fs_lines AS line ON line.id = k.value AND line.erased IS NULL""",
        (json_list(keys),),
    )
    return {key: turns for key, raw in rows if (turns := parse_line(raw).get("history"))}


def add(db: Database, kind: str, time: Moment | None, fields: dict[str, Any]) -> str:
    now = db.clock.time()
    raw = _checked_line(kind, now if time is None else parse_moment(time, now), fields)
    db.open(create=True)
    with db.write() as tx:
        return append(tx, [raw])[0]


def _checked_line(kind: str, time: float, fields: dict[str, Any]) -> bytes:
    """The line for one piece of feedback, which must be replayable."""
    given = {name: value for name, value in fields.items() if value is not None}
    kind = name_of(kind) or ""
    try:
        route(kind, given)
    except UnroutableError as error:
        raise UsageError(f"cannot add this feedback: {error}") from None
    for name, value in given.items():
        if name in (*TEXT_FIELDS, "response_id") and not (type(value) is str and _is_unicode(value)):
            raise UsageError(f"cannot add this feedback: {name} is not valid text")
        if kind not in _USED_BY.get(name, (kind,)):
            raise UsageError(f"cannot add this feedback: {name} goes with {' or '.join(_USED_BY[name])}, not {kind}")
    if "value" in given:
        given["value"] = verdict_of(given["value"])
    raw = encode({"kind": "feedback", "ts": time, "feedback_kind": kind, **given})
    if len(raw) > MAX_LINE_BYTES:
        raise UsageError("cannot add this feedback: it is longer than 16 MiB")
    return raw


def _is_unicode(text: str) -> bool:
    return text.encode(errors="ignore").decode() == text
