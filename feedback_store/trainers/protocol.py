"""What the scheduler needs of a trainer. It makes one call at a time, never inside a transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeGuard, TypeVar, runtime_checkable

_Optional = TypeVar("_Optional")


@dataclass(frozen=True)
class Activity:
    """What a trainer is doing now."""

    busy: bool = False
    steps: int | None = None
    """Rises with work done. A fall means that the trainer restarted."""
    conflict: bool = False
    """The trainer replays feedback by itself, so we must not."""
    can_score: bool = True
    """False if `score` exists but this version of the trainer cannot serve it."""
    keeps_weights: bool | None = None
    """Whether what it has learned outlives a restart. If False, every count starts again after one."""
    weights: str | None = None
    """Names the model that it trains, such as one adapter, through all steps. With a new name, counts start again."""


@dataclass(frozen=True)
class Replay:
    """One training step to take. `objective` and `samples` are the spec. An anchor step has no `feedback_id`."""

    replay_id: str
    feedback_id: str
    objective: str
    samples: list[dict[str, Any]]


@dataclass(frozen=True)
class Outcome:
    """What became of a replay.

    `enqueued` with a `batch_id` stays in flight until the log, or the trainer's `outcome`, settles it.
    Without one it is final.
    """

    state: Literal["enqueued", "trained", "failed", "refused", "unknown"]
    batch_id: str | None = None
    loss: float | None = None
    error: str | None = None


@runtime_checkable
class Trainer(Protocol):
    def activity(self) -> Activity:
        """Called on each tick. Raise TrainerUnavailableError if the trainer is down."""

    def train(self, replay: Replay, /) -> Outcome:
        """Take one replay. TrainerUnavailableError counts as `refused`, any other exception as `unknown`."""


@runtime_checkable
class Reporter(Protocol):
    """Optional, for a trainer that finishes later and writes no `train_step` line."""

    def outcome(self, batch_id: str, /) -> Outcome | None:
        """`trained` or `failed`, or None while the batch is still running."""


@runtime_checkable
class Scorer(Protocol):
    """Optional, for tests."""

    def score(self, prompt: str, response: str, /) -> float:
        """The share of the response's tokens that greedy decoding would pick, or a stricter one. 1.0 is a pass."""


@runtime_checkable
class BatchScorer(Protocol):
    """Optional beside `score`, to recheck many corrections at once."""

    def score_all(self, pairs: Sequence[tuple[str, str]], /) -> Sequence[float]:
        """As `score`, for each prompt and response in order."""


@runtime_checkable
class Answerer(Protocol):
    """Optional, for checks and `ask`, and for tests where there is no `score`."""

    def answer(self, prompt: str, /) -> str:
        """The model's greedy response. It may begin with reasoning."""


@runtime_checkable
class BriefAnswerer(Protocol):
    """Optional beside `answer`, to spare a test the whole of a long wrong answer."""

    def answer_briefly(self, prompt: str, tokens: int, /) -> str:
        """As `answer`, but it may stop once the answer, without its reasoning, has that many tokens."""


@runtime_checkable
class BatchAnswerer(Protocol):
    """Optional beside `answer`, to run many checks at once."""

    def answer_all(self, prompts: Sequence[str], tokens: int, /) -> Sequence[str]:
        """As `answer_briefly`, for each prompt in order."""


@runtime_checkable
class BaseAnswerer(Protocol):
    """Optional, for `ask --base`."""

    def answer_untrained(self, prompt: str, /) -> str:
        """The reference model's greedy response."""


@runtime_checkable
class Restorer(Protocol):
    """Optional, for restore points. Both methods return once the work is done."""

    def save(self, name: str, /) -> None:
        """Keep the model as it is under this name, in place of whatever the name had."""

    def restore(self, name: str, /) -> None:
        """Make the model what it was when that name was last saved."""


@runtime_checkable
class Anchorer(Protocol):
    """Optional, for anchor steps."""

    def anchor(self, replay: Replay, /) -> Outcome:
        """Pull the predictions on each sample's `prompt` and `response` towards the reference model's."""


def offers(trainer: object, method: type[_Optional]) -> TypeGuard[_Optional]:
    """Unlike `isinstance`, it is not misled by a plain attribute that happens to be called `answer`."""
    return all(callable(getattr(trainer, name, None)) for name in vars(method) if not name.startswith("_"))
