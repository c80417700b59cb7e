"""Chooses what each kind of step is about, and reserves it."""

from collections.abc import Sequence
from itertools import takewhile
from random import Random
from typing import NamedTuple

from sqlalchemy import or_, select

from ..db.query import parameter, values
from ..db.schema import records
from ..db.statuses import HAS_STATUS, moment
from ..db.transaction import Transaction
from ..ingest import ordinary_chats, specs
from ..ingest.specs import Trainable
from ..pool import steps, tree, usage
from ..pool.steps import Step
from ..rules import anchoring
from ..rules.kinds import Spec
from ..rules.statuses import SLOW_TO_STICK, RecordStatus, tested_cap
from ..rules.steps import StepKind, StepState


class Order(NamedTuple):
    """A step that is written down, and what to send for it."""

    step: Step
    spec: Spec
    reason_once_done: str | None = None
    """For the guard's restore: what its pause should say if that succeeds."""
    wants_answer: bool = False
    """For a test by score: whether to ask what the model says, if it fails."""
    alongside: Sequence[tuple[int, Trainable]] = ()
    """For a recheck: the records behind it in the queue, by key, to be scored in the same call."""


_r, _key = records.c, parameter("key")
# The test itself may have started a wait, which is not meant for the replay that it calls for.
_in_play = or_(HAS_STATUS[RecordStatus.ELIGIBLE], HAS_STATUS[RecordStatus.WAITING])
_IF_IN_PLAY = values(int, select(_r.item).where(_r.id == _key, _in_play))


def draw(tx: Transaction, top: list[tree.Node], random: Random) -> Order:
    """From the pool: a test of a testable record, or else a blind replay."""
    u = _uniform(tx, random)
    key, probability, pool_size = tree.pick(tx, top, u)
    item, spec, testable, replays = specs.read(tx, key)
    tx.state.draws_since_recheck += 1
    kind = StepKind.TEST if testable else StepKind.REPLAY
    step = steps.reserve(tx, kind, spec, key, item=item, draw=u, probability=probability, pool_size=pool_size)
    # An answer costs many times what a score does, so it is asked for only now and then, and after the last replay.
    is_slow = replays > 0 and replays % SLOW_TO_STICK == 0
    return Order(step, spec, wants_answer=is_slow or replays >= tested_cap(tx.policy))


def recheck(tx: Transaction, keys: Sequence[int]) -> Order:
    """One that would be capped if it failed is tested alone, so that the model can be asked."""
    (key, first), *others = [(key, specs.read(tx, key)) for key in keys]
    tx.state.draws_since_recheck, cap = 0, tested_cap(tx.policy)
    step = steps.reserve(tx, StepKind.TEST, first.spec, key, item=first.item)
    if first.replays >= cap:
        return Order(step, first.spec, wants_answer=True)
    return Order(step, first.spec, alongside=list(takewhile(lambda other: other[1].replays < cap, others)))


def test_on_request(tx: Transaction, key: int, actor: str) -> Order | None:
    if found := specs.to_test(tx, key):
        return Order(
            steps.reserve(tx, StepKind.TEST, found.spec, key, item=found.item, actor=actor),
            found.spec,
            wants_answer=True,
        )
    return None


def replay_after(tx: Transaction, test: Step, spec: Spec) -> Order | None:
    """None if the model passed, or the record has left the pool meanwhile. A recheck only puts a record back there."""
    if test.state is not StepState.FORGOTTEN or test.draw is None:
        return None
    if tx.first(_IF_IN_PLAY, key=test.record, **moment(tx, tx.now)) != test.item:
        return None
    if tx.policy.anchors and not usage.read(tx, [test.item or 0])[test.item or 0].usage.replays:
        tx.state.settling = anchoring.SETTLING_STEPS
    same = {name: getattr(test, name) for name in ("item", "draw", "probability", "pool_size")}
    return Order(steps.reserve(tx, StepKind.REPLAY, spec, test.record, follows=test.number, **same), spec)


def unanchored_replay(tx: Transaction) -> Step | None:
    """The last step, if it is a replay whose anchor step is still owed."""
    last = steps.last_taken(tx) if tx.policy.anchors else None
    if last is None or last.kind is not StepKind.REPLAY or last.policy != tx.state.policy_seq:
        return None
    return last if last.ended is not None and last.state in (StepState.TRAINED, StepState.ENQUEUED) else None


def anchor(tx: Transaction, replay: Step | None, random: Random) -> Order:
    """After a replay, or else a settling step."""
    if replay is None:
        tx.state.settling -= 1
    u, logged = _uniform(tx, random), ordinary_chats.count(tx)
    chats = anchoring.choose(u, logged, tx.policy.anchors, lambda candidate: ordinary_chats.usable(tx, candidate))
    spec, names = anchoring.anchor_spec(chats), " ".join(chat.name for chat in chats)
    return Order(
        steps.reserve(
            tx, StepKind.ANCHOR, spec, follows=replay and replay.number, draw=u, pool_size=logged, chats=names
        ),
        spec,
    )


def _uniform(tx: Transaction, random: Random) -> float:
    seed = tx.policy.seed
    return random.random() if seed is None else steps.seeded_draw(seed, tx.state.steps + 1)
