"""Parses a block of lines. It needs no store, so it holds no lock."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..hashes import checksum, exchange_hash, link_hash
from ..lines import (
    CHAT,
    EVAL_POINT,
    OUTCOME_KINDS,
    BadLineError,
    Line,
    is_ours,
    name_of,
    parse_line,
    time_of,
)
from ..rules.kinds import is_feedback
from .logfile import Block, Fingerprint

OVERSIZED = "longer than 16 MiB; its bytes are not kept"
new_tuple = tuple.__new__  # twice as quick as a named tuple's own constructor


class Parsed(NamedTuple):
    """One line, as db/schema.py describes it."""

    offset: int
    kind: str | None
    time: float
    ahead: float | None
    link: int | None
    size: int
    checksum: int
    error: str | None
    raw: bytes

    @property
    def stated(self) -> float:
        """Its time, even if that was ahead of the clock."""
        return self.ahead or self.time

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.offset, self.size, self.checksum, whole=self.error is None)


Reading = tuple[tuple[object, ...], tuple[str | None, ...] | None]
"""The fields of a record that follow its key and its name, and a copy of its texts if it needs one."""


@dataclass
class Batch:
    end: int = 0  # these two are the block's
    at_end: bool = True
    on_disk: int = 0  # how far into the file itself that is
    lines: list[Parsed] = field(default_factory=list)
    feedback: list[tuple[Parsed, Line]] = field(default_factory=list)
    readings: dict[int, Reading] = field(default_factory=dict)  # by offset, for some of the feedback
    chats: list[tuple[Parsed, int | None]] = field(default_factory=list)  # other than our own, with their exchanges
    outcomes: list[tuple[Parsed, Any, Any]] = field(default_factory=list)  # with batch_id and commit_token
    bad: list[tuple[int, str]] = field(default_factory=list)  # offset, reason
    blanked: int = 0  # once it is stored: the lines that repeated erased text
    own: int = 0  # the lines that our tests caused

    @property
    def has_visitors(self) -> bool:
        """Whether someone else has used the model. Nothing in a step's line says whose it is."""
        return len(self.lines) > self.own + len(self.outcomes)

    def add(self, offset: int, raw: bytes, stated: float, now: float) -> float:
        """`stated` is the time of the line before, which a line with none takes. Returns this line's."""
        error = link = None
        try:
            line = parse_line(raw)
        except BadLineError as bad:
            line, error = Line(), str(bad)
            self.bad.append((offset, error))
        if (own_time := time_of(line.get("ts"))) is not None:
            stated = own_time
        kind, feedback = name_of(line.get("kind")), False
        if kind == CHAT:
            link = link_hash("chat", line.get("response_id"))
        elif kind not in OUTCOME_KINDS and (feedback := is_feedback(line, kind)) and "import_id" in line:
            link = link_hash("import", line["import_id"])
        time, ahead = (stated, None) if stated <= now else (now, stated)
        parsed = new_tuple(Parsed, (offset, kind, time, ahead, link, len(raw), checksum(raw), error, raw))
        self.lines.append(parsed)
        if feedback:
            self.feedback.append((parsed, line))
        elif kind in OUTCOME_KINDS:
            self.outcomes.append((parsed, line.get("batch_id"), line.get("commit_token")))
        elif kind == EVAL_POINT or is_ours(line):
            self.own += 1
        elif kind == CHAT:
            self.chats.append((parsed, exchange_hash(line.get("prompt"), line.get("response"))))
        return stated


def parse(block: Block, stated_before: float | None, now: float) -> Batch:
    batch = Batch(block.end, block.at_end)
    stated = now if stated_before is None else stated_before
    if long := block.oversized:
        ahead = stated if stated > now else None
        batch.lines.append(
            Parsed(long.offset, None, min(stated, now), ahead, None, long.size, long.checksum, OVERSIZED, b"")
        )
        batch.bad.append((long.offset, OVERSIZED))
    for offset, raw in block.lines:
        stated = batch.add(offset, raw, stated, now)
    return batch
