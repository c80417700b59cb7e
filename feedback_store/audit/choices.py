"""Whether the rules, as `model` has them, would have chosen a step. Each function returns what is wrong."""

import math

from ..db.keys import id_of
from ..db.transaction import Transaction
from ..ingest import ordinary_chats
from ..pool.steps import Step
from ..rules import anchoring
from ..rules.anchoring import Chat
from ..rules.kinds import digest_of
from ..rules.statuses import RecordStatus
from ..rules.steps import StepKind
from ..rules.superseding import question_hash
from .model import Model

_TOWARDS_THE_MINIMUM = (RecordStatus.ELIGIBLE, RecordStatus.WAITING, RecordStatus.LEARNED, RecordStatus.CAPPED)


def of_record(model: Model, step: Step, index: int, model_changed: int) -> str | None:
    """For a replay or a test."""
    if model.records.items[index] != step.item:
        return "it does not match any record that the store had then"
    if step.actor:  # an operator chose it
        return None if step.kind is StepKind.TEST else "only the scheduler chooses a replay"
    status = model.status[index]
    if step.follows is not None and status in (RecordStatus.ELIGIBLE, RecordStatus.WAITING):
        return None
    if status is not (RecordStatus.LEARNED if step.draw is None else RecordStatus.ELIGIBLE):
        return f"the record was {status} then"
    if model.is_tested(index) != (step.kind is StepKind.TEST):
        return "the record was to be tested first" if model.is_tested(index) else "the record was not to be tested"
    if sum(model.totals[status] for status in _TOWARDS_THE_MINIMUM) < model.policy.replay_min_records:
        return "there were too few records"
    return (
        _of_recheck(model, step, index, model_changed) if step.draw is None else _of_pick(model, step, index, step.draw)
    )


def of_anchor(tx: Transaction, model: Model, step: Step) -> str | None:
    if step.follows is None and model.totals[RecordStatus.ELIGIBLE]:
        return "it is a settling step, but the pool was not empty"
    logged, names = step.pool_size or 0, (step.chats or "").split()
    last, following = (ordinary_chats.line_of(tx, number) for number in (logged, logged + 1))
    if (logged and not (last and last.seq < step.seq)) or (following and following.seq < step.seq):
        return f"the log did not have {logged} chats then"

    def usable(candidate: int | Chat) -> Chat | None:
        line = None if isinstance(candidate, Chat) else ordinary_chats.line_of(tx, candidate)
        if line and line.erased and line.erased > step.seq:  # its text is gone, so the step's word is taken
            return Chat(id_of(line.key), "", "") if id_of(line.key) in names else None
        chat = candidate if isinstance(candidate, Chat) else ordinary_chats.chat_in(line)
        return chat if chat and not model.has_objection(question_hash(chat.prompt)) else None

    chats = anchoring.choose(step.draw or 0, logged, model.policy.anchors, usable) if model.policy.anchors else []
    if [chat.name for chat in chats] != names:
        return f"its draw picks the chats {' '.join(chat.name for chat in chats) or 'none'}, not {step.chats}"
    if all(chat.prompt for chat in chats) and digest_of(anchoring.anchor_spec(chats)) != step.digest:
        return "its chats give another spec than it sent"
    return None


def _of_recheck(model: Model, step: Step, index: int, model_changed: int) -> str | None:
    if model.longest_untested() != index:
        return "another learned record had been tested longer ago"
    if (model.usage(index).passed or 0) > model_changed:
        return "the model cannot have changed since its last test"
    return "it was not due yet" if (model.due(index) or 0) > step.time else None


def _of_pick(model: Model, step: Step, index: int, draw: float) -> str | None:
    if step.pool_size != model.totals[RecordStatus.ELIGIBLE]:
        return f"the pool held {model.totals[RecordStatus.ELIGIBLE]} records, not {step.pool_size}"
    before, own = model.shares.span(index)
    if not before - model.rounding <= draw < before + own + model.rounding:
        return f"the draw {draw:.6f} picks another record; this one spans {before:.6f} to {before + own:.6f}"
    if not math.isclose(own, step.probability or 0, rel_tol=1000 * model.rounding, abs_tol=1e-300):
        return f"its probability was {own:.6g}, not {step.probability or 0:.6g}"
    return None
