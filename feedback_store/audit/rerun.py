"""Goes through all facts in their order, and works each draw out again."""

import heapq
import math
from collections import namedtuple
from collections.abc import Callable, Iterator
from typing import Any

from ..db.transaction import Transaction, parse_policy
from ..db.vocabulary import record_id
from ..errors import MismatchError
from ..pool.draws import seeded_draw
from .model import Model, Used

_Fact = tuple[int, Callable[[Any], None], Any]
# Plain tuples: reading a field of one is many times quicker than from a result row.
_Record = namedtuple("_Record", "id time category chat item seq erased")
_Draw = namedtuple(
    "_Draw", "number seq uuid kind record item trainer policy time draw probability pool_size test state answered"
)


class Rerun:
    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.model = Model(
            [
                _Record(*row)
                for row in tx.stream(
                    """SELECT id, r.time, category, chat, item, seq, erased
                    FROM fs_records AS r JOIN fs_lines USING (id) ORDER BY id"""
                )
            ]
        )
        self._index = {record.id: index for index, record in enumerate(self.model.records)}
        self.policy_seq: int | None = None
        self.paused: int | None = None
        self.holds: set[int] = set()
        self._last: Any = None
        self._undo: Used | None = None  # the last draw's item before it; None once a reset has made that moot

    def run(self) -> None:
        model, tx = self.model, self._tx
        indexes = range(len(model.records))
        arrivals = sorted(((model.records[index].seq, model.arrive, index) for index in indexes), key=_seq)
        erasures = sorted(((seq, model.erase, i) for i in indexes if (seq := model.records[i].erased)), key=_seq)
        journal = ((row.seq, self._action, row) for row in tx.stream("SELECT * FROM fs_journal ORDER BY seq"))
        marks = (
            (row.seq, self._mark, row)
            for row in tx.stream("SELECT * FROM fs_marks JOIN fs_journal USING (seq) ORDER BY seq")
        )
        for _, apply, fact in heapq.merge(arrivals, erasures, journal, marks, self._draws(), key=_seq):
            apply(fact)
        if (found := self._last.number if self._last else 0) != tx.state.draws:
            raise MismatchError(f"draw {found + 1} of {tx.state.draws} is missing")

    def _draws(self) -> Iterator[_Fact]:
        for row in self._tx.stream(f"SELECT {', '.join(_Draw._fields)} FROM fs_draws ORDER BY number"):
            draw = _Draw(*row)
            yield draw.seq, self._reserve, draw
            if draw.answered is not None:
                yield draw.answered, self._answer, draw

    def _action(self, row: Any) -> None:
        if row.action == "policy":
            self.policy_seq = row.seq
            self.model.adopt(parse_policy(row.detail))
        elif row.action in ("pause", "resume"):
            self.paused = row.seq if row.action == "pause" else None
        elif row.action == "hold":
            self.holds.add(row.seq)
        elif row.action == "release":
            self.holds.discard(int(row.detail))

    def _mark(self, row: Any) -> None:
        if row.action != "reset":
            self.model.exclude(row.item, row.seq if row.action == "exclude" else None)
            return
        self.model.use(row.trainer, row.item, Used())
        if self._last and (self._last.trainer, self._last.item) == (row.trainer, row.item):
            self._undo = None

    def _reserve(self, draw: Any) -> None:
        expected = self._last.number + 1 if self._last else 1
        if draw.number != expected:
            raise MismatchError(f"draw {expected} is missing")
        if problem := self._problem(draw):
            raise MismatchError(f"{draw.kind} {draw.number} ({draw.uuid}) of {record_id(draw.record)}: {problem}")
        self._last, self._undo = draw, self.model.usage(draw.item)
        if draw.kind == "replay":
            self.model.use(draw.trainer, draw.item, Used(self._undo.replays + 1, draw.time))

    def _answer(self, draw: Any) -> None:
        if (before := self._undo) is None:
            return
        if draw.state == "refused":
            self.model.use(draw.trainer, draw.item, before)
        elif draw.kind == "test" and draw.state != "forgotten":
            self.model.use(draw.trainer, draw.item, before._replace(passes=before.passes + 1, passed_at=draw.time))

    def _problem(self, draw: Any) -> str | None:
        model, last = self.model, self._last
        policy, index = model.policy, self._index.get(draw.record)
        model.settle(draw.time)
        if self.paused or self.holds:
            return "replay was paused or held then"
        if last and not (last.answered and last.answered < draw.seq):
            return "the draw before it had not been answered"
        if (draw.policy, draw.trainer) != (self.policy_seq, policy.counted_as):
            return "another policy was in force"
        if index is None or model.status[index] is None or model.records[index].item != draw.item:
            return "it does not match any record that the store had then"
        if model.status[index] != "eligible":
            return f"the record was {model.status[index]} then"
        if draw.test is None:
            return self._problem_with_pick(draw, index)
        followed = last and (last.number, last.state, last.record, last.draw)
        return None if followed == (draw.test, "forgotten", draw.record, draw.draw) else "no test asked for it"

    def _problem_with_pick(self, draw: Any, index: int) -> str | None:
        model = self.model
        if model.policy.seed is not None and draw.draw != seeded_draw(model.policy.seed, draw.number):
            return "its draw does not follow from the seed"
        if sum(model.totals[status] for status in ("eligible", "waiting", "capped")) < model.policy.replay_min_records:
            return "there were too few records"
        if draw.pool_size != model.totals["eligible"]:
            return f"the pool held {model.totals['eligible']} records, not {draw.pool_size}"
        before, own = model.shares.span(index)
        if not before - model.rounding <= draw.draw < before + own + model.rounding:
            return f"the draw {draw.draw:.6f} picks another record; this one spans {before:.6f} to {before + own:.6f}"
        if not math.isclose(own, draw.probability, rel_tol=1000 * model.rounding, abs_tol=1e-300):
            return f"its probability was {own:.6g}, not {draw.probability:.6g}"
        return None


def _seq(fact: _Fact) -> int:
    return fact[0]
