"""Makes the call that a step stands for. Whatever the trainer does, the result is one that can be stored."""

from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

from ..errors import RestoreFailedError, SampleTooLongError, TrainerError, TrainerUnavailableError, UsageError, describe
from ..pieces import pieces
from ..pool.steps import Result
from ..rules.checks import Check
from ..rules.fields import answer_of
from ..rules.kinds import Spec
from ..rules.steps import Cause, StepKind, StepState
from ..trainers.protocol import (
    Activity,
    Anchorer,
    Answerer,
    BaseAnswerer,
    BatchAnswerer,
    BatchScorer,
    BriefAnswerer,
    Outcome,
    Replay,
    Scorer,
    Trainer,
    offers,
)
from .choosing import Order

_ANSWERS = [state.value for state in StepKind.REPLAY.states if state is not StepState.RESERVED]
_SPARE_TOKENS = 16
_PROMPTS_PER_BATCH = 50


def can_test(trainer: object, activity: Activity) -> bool:
    return offers(trainer, Answerer) or (offers(trainer, Scorer) and activity.can_score)


def can_score_all(trainer: object, activity: Activity) -> bool:
    return offers(trainer, Scorer) and offers(trainer, BatchScorer) and activity.can_score


def call(trainer: Trainer, activity: Activity, order: Order) -> Result:
    step, spec = order.step, order.spec
    try:
        if step.kind is StepKind.TEST:
            return _test_all(trainer, order) or _test(trainer, activity, *_pair(spec), order.wants_answer)
        if step.kind is StepKind.CHECK:
            return Result(StepState.DONE, responses=_answer_checks(trainer, [Check(**one) for one in spec["samples"]]))
        if step.kind in (StepKind.SAVE, StepKind.RESTORE):
            getattr(trainer, step.kind)(spec["samples"][0]["name"])
            return Result(StepState.DONE)
        take = cast(Anchorer, trainer).anchor if step.kind is StepKind.ANCHOR else trainer.train
        return result_of(take(Replay(step.uuid, step.record_name or "", **spec)))
    except TrainerUnavailableError as error:
        return Result(StepState.REFUSED, error=str(error))
    except SampleTooLongError as error:
        return Result(StepState.FAILED, cause=Cause.TOO_LONG, error=str(error))
    except RestoreFailedError as error:
        return Result(StepState.FAILED, error=str(error))
    except Exception as error:
        return Result(StepState.UNKNOWN if step.kind.trains else StepState.FAILED, error=describe(error))


def require_answers(trainer: Trainer, name: str) -> None:
    if not offers(trainer, Answerer):
        raise UsageError(
            f"the trainer {name} cannot answer a prompt: give --trainer-url, or --trainer local and --model"
        )


def ask(trainer: Trainer, name: str, prompt: str, base: bool) -> str:
    require_answers(trainer, name)
    if base and not offers(trainer, BaseAnswerer):
        raise UsageError(f"the trainer {name} cannot answer as the untrained model: leave out --base")
    try:
        answer = cast(BaseAnswerer, trainer).answer_untrained if base else cast(Answerer, trainer).answer
        return answer_of(_text(answer(prompt)))
    except Exception as error:
        raise TrainerError(describe(error)) from error


def result_of(outcome: object) -> Result:
    if not isinstance(outcome, Outcome) or outcome.state not in _ANSWERS:
        raise TrainerError(f"the trainer should return an Outcome, not {type(outcome).__name__}")
    loss = _number(outcome.loss)
    if loss is None and outcome.loss is not None:
        error = f"the loss in the trainer's Outcome should be one number, not {type(outcome.loss).__name__}"
        return Result(StepState.FAILED, error=error)
    return Result(StepState(outcome.state), outcome.batch_id, loss, error=outcome.error)


def _pair(spec: Spec) -> tuple[str, str]:
    return spec["samples"][0]["prompt"], spec["samples"][0]["response"]


def _test_all(trainer: Trainer, order: Order) -> Result | None:
    """None for a lone test, and if the batch fails, as the fault may lie with any of its records."""
    if order.alongside:
        pairs = [_pair(order.spec), *(_pair(other.spec) for _, other in order.alongside)]
        with suppress(Exception):
            scores = cast(BatchScorer, trainer).score_all(pairs)
            first, *others = (_scored(score) for _, score in zip(pairs, scores, strict=True))
            return replace(first, alongside=others)
    return None


def _scored(given: object) -> Result:
    score = _number(given)
    if score is None or not 0 <= score <= 1:
        found = type(given).__name__ if score is None else f"{score:g}"
        raise TrainerError(f"the trainer's `score` should return a number from 0 to 1, not {found}")
    return Result(_verdict(score == 1), score=score)


def _test(trainer: Trainer, activity: Activity, prompt: str, wanted: str, wants_answer: bool) -> Result:
    if offers(trainer, Scorer) and activity.can_score:
        result = _scored(trainer.score(prompt, wanted))
        if result.state is StepState.FORGOTTEN and wants_answer and offers(trainer, Answerer):
            with suppress(Exception):  # the score stands without it
                return replace(_asked(trainer, prompt, wanted), score=result.score)
        return result
    if not offers(trainer, Answerer):
        raise TrainerUnavailableError("the trainer says that it cannot score now, and it has no `answer`")
    return _asked(trainer, prompt, wanted)


def _asked(trainer: object, prompt: str, wanted: str) -> Result:
    """What the model says has the last word, as a score may ask for more."""
    # A token has a byte at least, so an answer that is cut there is longer than the one wanted.
    said = answer_of(_answer_briefly(trainer, prompt, len(answer_of(wanted).encode()) + _SPARE_TOKENS))
    return Result(_verdict(said == answer_of(wanted)), answer=said)


def _answer_checks(trainer: Trainer, checks: list[Check]) -> list[str]:
    if not offers(trainer, BatchAnswerer):
        return [_answer_briefly(trainer, check.prompt, check.tokens) for check in checks]
    responses: list[str] = []
    for tokens, alike in groupby(checks, lambda check: check.tokens):
        for some in pieces(alike, _PROMPTS_PER_BATCH):
            responses += map(_text, trainer.answer_all([check.prompt for check in some], tokens))
    if len(responses) != len(checks):
        raise TrainerError(f"the trainer's `answer_all` gave {len(responses)} answers to {len(checks)} prompts")
    return responses


def _answer_briefly(trainer: object, prompt: str, tokens: int) -> str:
    if offers(trainer, BriefAnswerer):
        return _text(trainer.answer_briefly(prompt, tokens))
    return _text(cast(Answerer, trainer).answer(prompt))


def _text(said: object) -> str:
    if not isinstance(said, str):
        raise TrainerError(f"the trainer's `answer` should return text, not {type(said).__name__}")
    return said


def _verdict(passed: bool) -> StepState:
    return StepState.REMEMBERED if passed else StepState.FORGOTTEN


def _number(value: Any) -> float | None:
    """Also from a tensor or a NumPy number."""
    try:
        return float(value) if hasattr(value, "__float__") else None
    except (TypeError, ValueError, RuntimeError, OverflowError):  # such as for a vector
        return None
