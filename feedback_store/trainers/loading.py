"""Builds the trainer that a policy names."""

import pkgutil
import sys
from pathlib import Path

from ..config import Settings
from ..errors import FeedbackStoreError, TrainerError, UsageError, describe
from ..rules.policy import Policy
from .protocol import Trainer


def output_path(policy: Policy, store: Path) -> Path:
    return policy.trainer_path or store.with_suffix(".adapter" if policy.trainer == "local" else ".replays.jsonl")


def load_trainer(policy: Policy, settings: Settings) -> Trainer:
    # Each import is here because httpx and torch are slow to load.
    if policy.trainer == "file":
        from .file import FileTrainer

        return FileTrainer(output_path(policy, settings.db))
    if policy.trainer == "trainfer":
        if policy.trainer_url is None:
            raise UsageError("the trainfer trainer needs --trainer-url, such as http://127.0.0.1:8000")
        from .trainfer import TrainferTrainer

        return TrainferTrainer(policy.trainer_url, settings.trainer_timeout_s)
    if policy.trainer == "local":
        if policy.model is None:
            raise UsageError("the local trainer needs --model: a name on the Hugging Face hub, or a folder")
        try:
            from .local import LocalTrainer
        except ModuleNotFoundError as error:
            raise TrainerError(
                f"the local trainer needs {error.name}: run `pip install '.[local]'` in the feedback-store checkout"
            ) from error
        return LocalTrainer(policy.model, output_path(policy, settings.db))
    return _users_own(policy.trainer)


def require_trainer(candidate: object, name: str) -> Trainer:
    if not isinstance(candidate, Trainer) or isinstance(candidate, type):
        raise UsageError(f"{name} is no trainer: it should be an object with the methods `activity` and `train`")
    return candidate


def _users_own(name: str) -> Trainer:
    # A console script, unlike `python`, does not look for modules in the working directory.
    here = str(Path.cwd())
    sys.path.append(here)
    try:
        return require_trainer(pkgutil.resolve_name(name)(), name)
    except FeedbackStoreError:
        raise
    except Exception as error:
        raise UsageError(f"cannot load the trainer {name} ({describe(error)}): check --trainer") from error
    finally:
        sys.path.remove(here)
