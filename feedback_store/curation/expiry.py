"""Erases text that is past its time, a little on each tick."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import delete, func, insert, literal_column, select, update

from ..db import journal, logs, schema
from ..db.engine import Database
from ..db.query import among, is_one_of, pairs, parameter, quoted, values
from ..db.schema import answers, expiry, records, steps
from ..db.transaction import Transaction
from ..ingest import stored_lines, tombstones
from ..ingest.stored_lines import StoredLine
from ..lines import CHAT, ERASED, TRAIN_STEP, is_ours
from ..rules.steps import BROKEN, StepKind, StepState
from ..times import DAY, HOUR
from . import blanking
from .scrubbing import scrub

_SPAN_BITS = 19  # half a MiB of a log
_SECONDS_PER_TICK = 0.2
_REST_S = 60
_BETWEEN_SCRUBS_S = HOUR

_DUE = values(int, select(expiry.c.span).where(expiry.c.due <= parameter("now")).order_by(expiry.c.due).limit(1))
_NOTE = insert(expiry).prefix_with("OR REPLACE")
_FORGET = delete(expiry).where(expiry.c.span == parameter("span"))
_logs = schema.logs.c
_UNSWEPT = values(int, select(_logs.id).where(_logs.tail > func.coalesce(_logs.swept, -1)).limit(1))
_SWEPT = update(schema.logs).where(_logs.id == parameter("log"))
_NEXT_LINE = values(int, select(func.min(schema.lines.c.id)).where(schema.lines.c.id >= parameter("first")))
_LAST_BORROWED = pairs(
    select(records.c.chat, func.max(records.c.time)).where(among(records.c.chat, "keys")).group_by(records.c.chat)
)
_BLANK_ANCHOR_ERRORS = (
    update(steps)
    .where(is_one_of(steps.c.kind, StepKind.ANCHOR), is_one_of(steps.c.state, *BROKEN, StepState.REFUSED))
    .where(steps.c.time < parameter("before"), steps.c.error != ERASED)
    .values(error=ERASED)
)
_kept = answers.c.answer != literal_column(quoted(ERASED))  # written out, or SQLite would not use the partial index
_BLANK_ANSWERS = update(answers).where(_kept, answers.c.time < parameter("before")).values(answer=ERASED)


@dataclass(frozen=True)
class Keeping:
    chats_days: float = math.inf
    feedback_days: float = math.inf

    def deadline(self, line: StoredLine) -> float:
        fields, kind = line.fields(), line.parsed.kind
        if kind == CHAT and not is_ours(fields):
            days = self.chats_days
        elif tombstones.is_feedback_line(line.parsed, fields):
            days = self.feedback_days
        else:  # a training step quotes nothing, but a test, an error or a torn line may quote either
            days = (max if kind == TRAIN_STEP else min)(self.chats_days, self.feedback_days)
        return line.parsed.time + days * DAY


class Expirer:
    def __init__(self, db: Database, keeping: Keeping) -> None:
        self._db = db
        self._keeping = keeping
        self._scrubbing: Iterator[bool] | None = None
        self._next_look = self._next_scrub = -math.inf
        self.behind = False

    def work(self) -> None:
        """For a fraction of a second at most. It also finishes the scrubbing of an `erase` that was cut short."""
        now = self._db.clock.monotonic()
        if now < self._next_look and not self.behind:
            return
        self._next_look, self.behind = now + _REST_S, True
        deadline = time.monotonic() + _SECONDS_PER_TICK
        while self.behind and time.monotonic() < deadline:
            self.behind = self._scrub_some() if self._scrubbing else self._expire_some() or self._start_scrubbing(now)

    def _expire_some(self) -> bool:
        if self._keeping == Keeping():
            return False
        with self._db.write() as tx:
            if tx.state.keeping != repr(self._keeping):
                tx.state.keeping = repr(self._keeping)
                tx.run(delete(expiry))
                tx.run(update(schema.logs).values(swept=None))
            span = tx.first(_DUE, now=tx.now)
            if span is None and (span := _next_unswept(tx)) is None:
                return False
            self._sweep(tx, span)
        return True

    def _sweep(self, tx: Transaction, span: int) -> None:
        lines = stored_lines.between(tx, span << _SPAN_BITS, ((span + 1) << _SPAN_BITS) - 1)
        deadlines = {line.key: self._keeping.deadline(line) for line in lines if not line.erased}
        for chat, borrowed_at in tx.all(_LAST_BORROWED, keys=deadlines):  # its text is that feedback's too
            deadlines[chat] = max(deadlines[chat], borrowed_at + self._keeping.feedback_days * DAY)
        if past := [key for key, deadline in deadlines.items() if deadline <= tx.now]:
            seq = journal.write(tx, journal.Action.EXPIRE, journal.name_records(past, "line"), actor=journal.OURSELVES)
            blanking.blank(tx, past, seq)
            tx.run(_BLANK_ANCHOR_ERRORS, before=tx.now - self._keeping.chats_days * DAY)
            tx.run(_BLANK_ANSWERS, before=tx.now - self._keeping.feedback_days * DAY)  # they may recite a correction
        due = min((deadline for deadline in deadlines.values() if deadline > tx.now), default=math.inf)
        if due < math.inf:
            tx.run(_NOTE, span=span, due=due)
        else:
            tx.run(_FORGET, span=span)

    def _start_scrubbing(self, now: float) -> bool:
        if now < self._next_scrub:
            return False
        with self._db.read() as tx:
            if tx.state.unscrubbed is None:
                return False
        self._scrubbing, self._next_scrub = scrub(self._db), now + _BETWEEN_SCRUBS_S
        return True

    def _scrub_some(self) -> bool:
        """A reader that is in the way puts it off, and must not put off expiry too."""
        scrubbing, self._scrubbing = self._scrubbing, None
        progressed = next(scrubbing, None) if scrubbing else None
        if progressed:
            self._scrubbing = scrubbing
        elif progressed is False:
            self._next_scrub = self._next_look
        return progressed is not False


def _next_unswept(tx: Transaction) -> int | None:
    """The first span with lines that no sweep has seen. It counts as seen from now on."""
    number = tx.first(_UNSWEPT)
    if number is None:
        return None
    log = logs.one(tx, number)
    span = tx.one(_NEXT_LINE, first=log.first_key if log.swept is None else log.swept + 1) >> _SPAN_BITS
    tx.run(_SWEPT, log=number, swept=min(((span + 1) << _SPAN_BITS) - 1, log.tail))
    return span
