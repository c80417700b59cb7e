"""Makes the call that a step stands for. Whatever the trainer does, the result is one that can be stored."""

from typing import Any, cast

from ..errors import SampleTooLongError, TrainerError, TrainerUnavailableError, describe
from ..pool.steps import Result
from ..rules.fields import answer_of
from ..rules.steps import Cause, StepKind, StepState
from ..trainers.protocol import Activity, Anchorer, Answerer, BriefAnswerer, Outcome, Replay, Scorer, Trainer, offers
from .choosing import Order

_ANSWERS = [state.value for state in StepKind.REPLAY.states if state is not StepState.RESERVED]
_SPARE_TOKENS = 16


def can_test(trainer: Trainer, activity: Activity) -> bool:
    return offers(trainer, Answerer) or (offers(trainer, Scorer) and activity.can_score)


def call(trainer: Trainer, activity: Activity, order: Order) -> Result:
    step, spec = order
    try:
        if step.kind is StepKind.TEST:
            return _test(trainer, activity, spec["samples"][0]["prompt"], spec["samples"][0]["response"])
        take = cast(Anchorer, trainer).anchor if step.kind is StepKind.ANCHOR else trainer.train
        return result_of(take(Replay(step.uuid, step.record_name or "", **spec)))
    except TrainerUnavailableError as error:
        return Result(StepState.REFUSED, error=str(error))
    except SampleTooLongError as error:
        return Result(StepState.FAILED, cause=Cause.TOO_LONG, error=str(error))
    except Exception as error:
        return Result(StepState.UNKNOWN if step.kind.trains else StepState.FAILED, error=describe(error))


def result_of(outcome: object) -> Result:
    if not isinstance(outcome, Outcome) or outcome.state not in _ANSWERS:
        raise TrainerError(f"the trainer should return an Outcome, not {type(outcome).__name__}")
    loss = _number(outcome.loss)
    if loss is None and outcome.loss is not None:
        error = f"the loss in the trainer's Outcome should be one number, not {type(outcome.loss).__name__}"
        return Result(StepState.FAILED, error=error)
    return Result(StepState(outcome.state), outcome.batch_id, loss, error=outcome.error)


def _test(trainer: Trainer, activity: Activity, prompt: str, wanted: str) -> Result:
    if offers(trainer, Scorer) and activity.can_score:
        score = _number(given := trainer.score(prompt, wanted))
        if score is None or not 0 <= score <= 1:
            found = type(given).__name__ if score is None else f"{score:g}"
            raise TrainerError(f"the trainer's `score` should return a number from 0 to 1, not {found}")
        return Result(_verdict(score == 1), score=score)
    if offers(trainer, BriefAnswerer):
        # A token has a byte at least, so an answer that is cut there is longer than the one wanted.
        said: object = trainer.answer_briefly(prompt, len(answer_of(wanted).encode()) + _SPARE_TOKENS)
    elif offers(trainer, Answerer):
        said = trainer.answer(prompt)
    else:
        raise TrainerUnavailableError("the trainer says that it cannot score now, and it has no `answer`")
    if not isinstance(said, str):
        raise TrainerError(f"the trainer's `answer` should return text, not {type(said).__name__}")
    return Result(_verdict(answer_of(said) == answer_of(wanted)), answer=answer_of(said))


def _verdict(passed: bool) -> StepState:
    return StepState.REMEMBERED if passed else StepState.FORGOTTEN


def _number(value: Any) -> float | None:
    """Also from a tensor or a NumPy number."""
    try:
        return float(value) if hasattr(value, "__float__") else None
    except (TypeError, ValueError, RuntimeError, OverflowError):  # such as for a vector
        return None
