"""Imports an Open WebUI feedback export. Each rating becomes a `binary` record."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError
from sqlalchemy import select

from ..config import first_problem
from ..db import journal, logs
from ..db.engine import Database
from ..db.journal import Action
from ..db.query import among, parameter, rows, values
from ..db.schema import lines, records
from ..db.transaction import Transaction
from ..errors import InputError
from ..hashes import checksum, link_hash
from ..lines import MAX_LINE_BYTES, encode_line, parse_line
from ..pieces import pieces
from ..pool import marks
from ..rules.fields import verdict_of
from ..rules.kinds import VERDICT_KIND
from . import own_log

MAX_EXPORT_BYTES = 2**30
_RATINGS_PER_COMMIT = 1000
_HOW = "export the feedback as JSON from Open WebUI's admin panel, under Evaluations"


class _Revision(NamedTuple):
    key: int
    item: int | None
    superseded_by: int | None
    raw: bytes


_KNOWN = values(int, select(lines.c.link).distinct().where(among(lines.c.link, "links")))
_REVISIONS = rows(
    _Revision,
    select(records.c.id, records.c.item, records.c.superseded_by, lines.c.raw)
    .join(lines, lines.c.id == records.c.id)
    .where(records.c.id.between(parameter("first"), parameter("last")))
    .where(lines.c.link.is_not(None), lines.c.erased.is_(None))
    .order_by(records.c.said, records.c.id),
)


@dataclass
class Imported:
    ratings: int = 0
    added: int = 0
    without_conversation: int = 0  # of those added: kept, but there is nothing to train on


class _Model(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _Message(_Model):
    parent: str | None = Field(None, validation_alias="parentId")
    role: str | None = None
    content: Any = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):  # text beside images
            return "\n".join(str(part["text"]) for part in self.content if isinstance(part, dict) and "text" in part)
        text = self.content if isinstance(self.content, str) else ""
        return _without_reasoning(text) if self.role == "assistant" else text


class _Data(_Model):
    rating: str | int | float | bool | None = None
    comment: str | None = None
    reason: str | None = None
    model_id: str | None = None


class _Rating(_Model):
    id: str
    user_id: str | None = None
    data: _Data | None
    created_at: float | str | None = None
    updated_at: float | str | None = None
    message_id: str | None = Field(None, validation_alias=AliasPath("meta", "message_id"))
    system: Any = Field(None, validation_alias=AliasPath("snapshot", "chat", "chat", "params", "system"))
    messages: dict[str, _Message] | None = Field(
        None, validation_alias=AliasPath("snapshot", "chat", "chat", "history", "messages")
    )

    def line(self) -> dict[str, Any]:
        data, ts = self.data or _Data(), self.updated_at or self.created_at
        value = verdict_of(data.rating) or data.rating
        turns = self._turns()
        # Rows are edited in place, within the same second too, so the id alone names no revision.
        revision = checksum(encode_line({"revision": [ts, value, data.comment or None]}))
        line: dict[str, Any] = {
            "kind": "feedback",
            "ts": ts,
            "feedback_kind": VERDICT_KIND,
            "import_id": f"open-webui:{self.id}:{revision:x}",
            "response_id": self.message_id,
            "value": value,
            "critique": data.comment,
            "reason": data.reason,
            "model": data.model_id,
            "user": self.user_id,
        }
        if [turn["role"] for turn in turns[-2:]] == ["user", "assistant"]:
            line |= {"prompt": turns[-2]["content"], "response": turns[-1]["content"], "history": turns[:-2]}
        return line

    def _turns(self) -> list[dict[str, str]]:
        """The path from the root to the rated message, which need not be the chat's last."""
        unvisited, turns, next_id = dict(self.messages or {}), [], self.message_id
        while message := unvisited.pop(next_id or "", None):
            turns.append({"role": message.role or "user", "content": message.text.encode(errors="replace").decode()})
            next_id = message.parent
        if isinstance(self.system, str) and self.system.strip():
            turns.append({"role": "system", "content": self.system.encode(errors="replace").decode()})
        return turns[::-1]


def _read_export(path: Path) -> list[dict[str, Any]]:
    """Log lines for the ratings, oldest first. The whole file is checked before any of it is stored."""
    try:
        if path.stat().st_size > MAX_EXPORT_BYTES:
            raise InputError(f"{path} is larger than 1 GiB: split the array into several files")
        items = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not one JSON array ({error}): {_HOW}, or use `ingest` for a log") from None
    if not isinstance(items, list):
        raise InputError(f"{path} is not a JSON array: {_HOW}")
    ratings = []
    for number, row in enumerate(items, 1):
        try:
            ratings.append(_Rating.model_validate(row).line())
        except ValidationError as error:
            name, problem = first_problem(error)
            raise InputError(f"{path}, item {number}, is no rating ({name or 'it'}: {problem}): {_HOW}") from None
        if len(encode_line(ratings[-1])) > MAX_LINE_BYTES:
            raise InputError(f"{path}, item {number}, has a conversation longer than 16 MiB: remove that item")
    if items and not any("snapshot" in row for row in items):
        raise InputError(f"{path} lists ratings without their conversations (no `snapshot`): {_HOW}")
    return ratings[::-1]


def import_export(db: Database, path: Path) -> Imported:
    ratings = _read_export(path)
    db.open(create=True)
    result = Imported(ratings=len(ratings))
    for some in pieces(ratings, _RATINGS_PER_COMMIT):
        new = {link_hash("import", line["import_id"]): line for line in some}
        with db.write() as tx:
            for known in tx.all(_KNOWN, links=new):
                del new[known]
            if new:
                own_log.append(tx, [encode_line(line) for line in new.values()])
        result.added += len(new)
        result.without_conversation += sum("prompt" not in line for line in new.values())
    with db.write() as tx:
        _retire_outdated(tx)
    return result


def _retire_outdated(tx: Transaction) -> None:
    """A later revision supersedes an earlier one by itself, unless it withdraws the rating or edits the answer."""
    own = logs.own(tx)
    if own is None:
        return
    latest: dict[str, int | None] = {}  # each rating's item
    standing: dict[int, int | None] = {}
    for key, item, superseded_by, raw in tx.stream(_REVISIONS, first=own.first_key, last=own.tail):
        latest[parse_line(raw)["import_id"].rpartition(":")[0]] = item
        if superseded_by is None:
            standing[key] = item
    current = set(latest.values())
    outdated = marks.affected(tx, Action.EXCLUDE, [key for key, item in standing.items() if item not in current])
    marks.apply(tx, Action.EXCLUDE, outdated, "the rating was changed in Open WebUI", journal.OURSELVES)


def _without_reasoning(text: str) -> str:
    """Open WebUI keeps a model's reasoning in front of its answer. The answer is what was rated."""
    for opening, closing in (('<details type="reasoning"', "</details>"), ("<think>", "</think>")):
        if text.lstrip().startswith(opening) and closing in text:
            return text.partition(closing)[2].lstrip()
    return text
