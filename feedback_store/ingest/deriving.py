"""Derives a record from a feedback line."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ..db import schema
from ..db.keys import id_of
from ..db.transaction import Transaction
from ..hashes import exchange_hash, hash_of, link_hash
from ..lines import REVISED_IMPORTS, TEXT_FIELDS, Line, MendedLine, identifier_of, text_of
from ..pool.record import Record
from ..rules.fields import UnroutableError, turns_of
from ..rules.kinds import OTHER, category_of, feedback_kind, route
from ..rules.reasons import Reason
from ..rules.superseding import claim_of
from . import stored_lines
from .batch import Batch, Parsed, Reading, new_tuple

Texts = tuple[str | None, ...]
NO_TEXTS: Texts = (None,) * len(TEXT_FIELDS)

_GO_WITH_THE_TEXT = ("response_id", "weight", "model", "user", "rating_reason", "origin", "chat", "awaits", "detail")
_NO_CLAIM = (None,) * 4
_TEXT_OR_NULL = {str, type(None)}
_ESCAPED_NUL_OR_LETTER = re.compile(rb"\\u00(?:00|[567])").search


class Derived(NamedTuple):
    record: Record
    texts: Texts | None
    """A copy, unless the view can read them from the raw lines."""


class Completed(NamedTuple):
    """A feedback line, with what it lacked taken from its chat."""

    fields: Line
    chat: int | None = None
    awaits: int | None = None
    chat_is_plain: bool = True


def derive(tx: Transaction, key: int, parsed: Parsed, line: Line, reading: Reading | None = None) -> Derived:
    """`reading` is what `read_ahead` made of the line, if anything."""
    fields, texts = reading or _read(parsed, line, *complete(tx, key, parsed, line))
    return new_tuple(Derived, (new_tuple(Record, (key, id_of(key), *fields)), texts))


def read_ahead(batch: Batch) -> None:
    """Does the part of `derive` that needs no store, so that it needs no lock and may run in another thread."""
    batch.readings = {parsed.offset: _read(parsed, line, line) for parsed, line in batch.feedback if _is_whole(line)}


def _read(
    parsed: Parsed,
    line: Line,
    full: Line,
    chat: int | None = None,
    awaits: int | None = None,
    chat_is_plain: bool = True,
) -> Reading:
    kind = feedback_kind(line)
    claim: tuple[object, ...] = _NO_CLAIM
    weight = problem = detail = None
    try:
        spec = route(kind, full)
    except UnroutableError as error:
        problem, detail = error.reason, error.detail
    else:
        claim, weight = claim_of(kind or "", full, spec), spec["samples"][0].get("weight")
    fields = (
        parsed.time,
        _microseconds(parsed),
        category_of(kind, line.get("value")),
        kind,
        identifier_of(line.get("response_id")),
        weight,
        text_of(line["model"]) if "model" in line else None,
        identifier_of(line["user"]) if "user" in line else None,
        text_of(line["reason"]) if "reason" in line else None,
        _origin(line["import_id"]) if "import_id" in line else None,
        len(turns_of(line["history"])) if "history" in line else 0,
        chat,
        awaits,
        exchange_hash(full.get("prompt"), full.get("response")),
        *claim,
        problem,
        detail,
    )
    if chat_is_plain and _sqlite_reads_alike(parsed.raw, line):
        return fields, None
    return fields, tuple(text_of(full.get(name)) for name in TEXT_FIELDS)


def derive_erased(key: int, parsed: Parsed, line: Line) -> Derived:
    """For a copy of a line that was erased."""
    kind = feedback_kind(line)
    record = Record(key, id_of(key), parsed.time, _microseconds(parsed), category_of(kind, line.get("value")), kind)
    return Derived(without_text(record), NO_TEXTS)


def complete(tx: Transaction, key: int, parsed: Parsed, line: Line) -> Completed:
    if _is_whole(line):
        return Completed(line)
    response_id = line.get("response_id")
    found, final = stored_lines.chat_for(tx, key, parsed.stated, response_id)
    awaits = None if final else link_hash("chat", response_id)
    if found is None or found.erased:
        return Completed(line, None, awaits)
    chat = found.fields()
    lent = Line(prompt=line.get("prompt") or chat.get("prompt"), response=line.get("response") or chat.get("response"))
    return Completed(line | lent, found.key, awaits, _sqlite_reads_alike(found.parsed.raw, chat))


def without_text(record: Record) -> Record:
    """What an erasure leaves. The claim stays, so that erasing a record revives nothing that it superseded."""
    return record._replace(
        **dict.fromkeys(_GO_WITH_THE_TEXT),  # type: ignore[arg-type]
        kind=None if record.category == OTHER else record.kind,
        turns=0,
        problem=Reason.ERASED,
    )


def store_texts(tx: Transaction, derived: Iterable[Derived]) -> None:
    copies = [(record.id, *texts) for record, texts in derived if texts]
    tx.insert_rows(schema.texts, ("id", *TEXT_FIELDS), copies)


def _origin(import_id: object) -> int | None:
    is_revised = isinstance(import_id, str) and import_id.startswith(REVISED_IMPORTS)
    return hash_of(str(import_id).rpartition(":")[0]) if is_revised else None


def _is_whole(line: Line) -> bool:
    return bool(line.get("prompt") and line.get("response"))


def _microseconds(parsed: Parsed) -> int:
    return round((parsed.ahead or parsed.time) * 1e6)


def _sqlite_reads_alike(raw: bytes, line: Line) -> bool:
    """SQLite cuts text at NUL and misses escaped keys. A false alarm only costs a second copy of the texts."""
    if isinstance(line, MendedLine) or _ESCAPED_NUL_OR_LETTER(raw):
        return False
    return _TEXT_OR_NULL.issuperset(map(type, map(line.get, TEXT_FIELDS)))
