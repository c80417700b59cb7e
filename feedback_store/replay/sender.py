"""Draws a record, writes that down, hands it to the trainer, and writes down the answer."""

from random import Random

from ..db.engine import Database
from ..db.filters import STATUS_TESTS, pool_moment
from ..db.transaction import Transaction
from ..db.vocabulary import record_id
from ..errors import TrainerError, TrainerUnavailableError, describe
from ..ingest.outcomes import MAX_ERROR_CHARACTERS, settle_from_log
from ..pool import draws, tree
from ..pool.draws import Draw
from ..records import number_of
from ..routing import route, wanted_answer
from ..trainers.protocol import Outcome, Replay, Reporter, Scorer, Trainer
from . import holds
from .decisions import Decision

_ANSWERS = ("enqueued", "trained", "failed", "refused", "unknown")


class Sender:
    def __init__(self, db: Database, trainer: Trainer, random: Random) -> None:
        self._db = db
        self._trainer = trainer
        self._reporter = trainer if isinstance(trainer, Reporter) else None
        self._random = random
        self._unrecorded: tuple[int, Outcome] | None = None

    def reserve(self, tx: Transaction, top: list[tree.Node]) -> Draw:
        seed = tx.policy.seed
        u = self._random.random() if seed is None else draws.seeded_draw(seed, tx.state.draws + 1)
        pick = tree.pick(tx, top, u)
        fields = tx.one(
            "SELECT kind, prompt, response, value, better_response, critique, weight FROM feedback WHERE key = ?",
            (pick.key,),
        )._asdict()
        spec = route(fields["kind"], fields)
        test_first = tx.policy.replay_strategy == "forgotten" and wanted_answer(spec) is not None
        return draws.reserve(tx, "test" if test_first else "replay", pick, u, spec)

    def send(self, draw: Draw) -> Decision:
        return self._test(draw) if draw.kind == "test" else self._replay(draw)

    def catch_up(self, ask_trainer: bool) -> None:
        """Records an answer that the store could not take when it came, or one that the trainer has only now."""
        if self._unrecorded:
            self._record(*self._unrecorded)
        if ask_trainer and self._reporter:
            with self._db.read() as tx:
                draw = draws.in_flight(tx)
                ours = draw and draw.batch_id and draw.trainer == tx.policy.counted_as
            if ours and (outcome := self._reporter.outcome(draw.batch_id)) and outcome.state in ("trained", "failed"):
                self._record(draw.number, outcome)

    def _replay(self, draw: Draw) -> Decision:
        feedback_id = record_id(draw.pick.key)
        try:
            outcome = self._trainer.train(Replay(draw.uuid, feedback_id, **draw.spec))
            if not isinstance(outcome, Outcome) or outcome.state not in _ANSWERS:
                raise TrainerError(f"the trainer's `train` should return an Outcome, not {type(outcome).__name__}")
        except TrainerUnavailableError as error:
            outcome = Outcome("refused", error=str(error))
        except Exception as error:
            outcome = Outcome("unknown", error=describe(error))
        self._record(draw.number, outcome)
        detail = f"{feedback_id} {draw.spec['objective']} {outcome.state}"
        detail += f", loss {loss:.4g}" if (loss := _number(outcome.loss)) is not None else ""
        detail += f": {outcome.error}" if outcome.error else ""
        return Decision("replayed", detail, replay_id=draw.uuid, state=outcome.state)

    def _record(self, number: int, outcome: Outcome) -> None:
        self._unrecorded = (number, outcome)
        with self._db.write() as tx:
            batch_id = _storable(outcome.batch_id)
            draws.settle(
                tx, number, outcome.state, batch_id=batch_id, loss=_number(outcome.loss), error=_storable(outcome.error)
            )
            if batch_id:
                settle_from_log(tx)
        self._unrecorded = None

    def _test(self, draw: Draw) -> Decision:
        assert isinstance(self._trainer, Scorer)  # checked at start-up
        score = error = None
        try:
            score = _number(self._trainer.score(draw.spec["samples"][0]["prompt"], wanted_answer(draw.spec) or ""))
            if score is None:
                raise TrainerError("the trainer's `score` should return a number from 0 to 1")
            state = "remembered" if score >= 1 else "forgotten"
        except Exception as failure:
            state = "refused" if isinstance(failure, TrainerUnavailableError) else "failed"
            error = _storable(describe(failure))
        replay = None
        with self._db.write() as tx:
            draws.settle(tx, draw.number, state, score=score, error=error)
            # A hold, an exclusion or newer feedback may have come during the test.
            if state == "forgotten" and not holds.release_dead(tx, self._db.locks) and _is_eligible(tx, draw.pick.key):
                replay = draws.reserve(tx, "replay", draw.pick, draw.draw, draw.spec, test=draw.number)
            tx.count(("ticks", "replayed" if replay else "tested", 1))
        if replay:
            return self._replay(replay)
        return Decision("tested", f"{record_id(draw.pick.key)} {state}" + (f": {error}" if error else ""), state=state)


def _is_eligible(tx: Transaction, key: int) -> bool:
    sql = f"SELECT 1 FROM fs_records AS r WHERE id = :key AND {STATUS_TESTS['eligible']}"
    return tx.value(sql, pool_moment(tx, tx.now) | {"key": key}) is not None


def _number(value: object) -> float | None:
    """Also from a tensor or a NumPy number."""
    return number_of(float(value)) if hasattr(value, "__float__") else None


def _storable(text: object) -> str | None:
    return str(text)[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode() if text else None
