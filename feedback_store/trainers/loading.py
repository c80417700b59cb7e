"""Builds the trainer that a policy names."""

import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from ..config import Settings
from ..errors import FeedbackStoreError, TrainerError, UsageError, describe
from ..rules.policy import Policy
from .protocol import Trainer

_BUILT_IN = {"file": "file:FileTrainer", "trainfer": "trainfer:TrainferTrainer", "local": "local:LocalTrainer"}


def output_path(policy: Policy, store: Path) -> Path:
    return policy.trainer_path or store.with_suffix(".adapter" if policy.trainer == "local" else ".replays.jsonl")


def load_trainer(policy: Policy, settings: Settings) -> Trainer:
    if policy.trainer == "trainfer" and policy.trainer_url is None:
        raise UsageError("the trainfer trainer needs --trainer-url, such as http://127.0.0.1:8000")
    if policy.trainer == "local" and policy.model is None:
        raise UsageError("the local trainer needs --model: a name on the Hugging Face hub, or a folder")
    make, path = trainer_class(policy), output_path(policy, settings.db)
    arguments = {
        "file": (path,),
        "trainfer": (policy.trainer_url, settings.trainer_timeout_s),
        "local": (policy.model, path),
    }
    if policy.trainer in arguments:
        return make(*arguments[policy.trainer])
    with _users_own(policy.trainer):
        return require_trainer(make(), policy.trainer)


def trainer_class(policy: Policy) -> Callable[..., Trainer]:
    """It is imported only now, because httpx and torch are slow to load."""
    if policy.trainer not in _BUILT_IN:
        with _users_own(policy.trainer):
            return cast(Callable[..., Trainer], pkgutil.resolve_name(policy.trainer))
    try:
        return cast(Callable[..., Trainer], pkgutil.resolve_name(f"{__package__}.{_BUILT_IN[policy.trainer]}"))
    except ModuleNotFoundError as error:
        raise TrainerError(
            f"the local trainer needs {error.name}: run `pip install '.[local]'` in the feedback-store checkout"
        ) from error


def require_trainer(candidate: object, name: str) -> Trainer:
    if not isinstance(candidate, Trainer) or isinstance(candidate, type):
        raise UsageError(f"{name} is no trainer: it should be an object with the methods `activity` and `train`")
    return candidate


@contextmanager
def _users_own(name: str) -> Iterator[None]:
    # A console script, unlike `python`, does not look for modules in the working directory.
    here = str(Path.cwd())
    sys.path.append(here)
    try:
        yield
    except FeedbackStoreError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load the trainer {name} ({describe(error)}): check --trainer") from error
    finally:
        sys.path.remove(here)
