"""The trainer, and the settings that decide what is drawn."""

import math
import os
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ..files import with_home
from ..formats import either
from ..times import HOUR
from .strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy

MAX_ANCHORS = 16
TRAINER_SETTINGS = ("trainer", "trainer_name", "trainer_url", "trainer_path", "model")
_BUILT_IN_TRAINERS = ("file", "trainfer", "local")


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _trainer(name: str) -> str:
    if name.strip().lower() in _BUILT_IN_TRAINERS:
        return name.strip().lower()
    if ":" not in name or "://" in name:
        raise ValueError(f"should be {either((*_BUILT_IN_TRAINERS, 'package.module:Class'))}")
    return name


def _strategy(name: Any) -> str:
    if (known := str(name).strip().lower()) not in STRATEGIES:
        raise ValueError(f"should be {either(STRATEGIES)}")
    return known


def _url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query:
        raise ValueError("should look like http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise ValueError("should hold no user name or password, because it is stored and shown")
    return parts.geturl().rstrip("/")


def _model(name: str) -> str:
    folder = with_home(name)
    return str(folder.resolve()) if folder.is_dir() else name


Number = Annotated[float, BeforeValidator(_no_boolean)]
Whole = Annotated[int, BeforeValidator(_no_boolean)]
RealPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.realpath(with_home(path))))]


class PolicySettings(BaseModel):
    """The part of a policy that users set."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    trainer: Annotated[str, AfterValidator(_trainer)] = "file"
    trainer_name: Annotated[str, Field(min_length=1)] | None = None
    trainer_url: Annotated[str, AfterValidator(_url)] | None = None
    trainer_path: RealPath | None = None
    model: Annotated[str, Field(min_length=1), AfterValidator(_model)] | None = None
    replay_min_records: Annotated[Whole, Field(ge=0, le=10**9)] = 3
    replay_half_life_h: Annotated[Number, Field(ge=1e-6)] = 24
    replay_max_per_record: Annotated[Whole, Field(ge=1, le=10**9)] | None = None
    replay_max_age_h: Annotated[Number, Field(gt=0)] = math.inf
    replay_strategy: Annotated[str, BeforeValidator(_strategy)] = DEFAULT_STRATEGY
    replay_gap_h: Annotated[Number, Field(gt=0, le=1e6)] = 24
    replay_retest_h: Annotated[Number, Field(ge=0, le=1e6)] = 0
    replay_anchors: Annotated[Whole, Field(ge=0, le=MAX_ANCHORS)] = 2
    replay_max_drop: Annotated[Number, Field(ge=0, le=1)] = 0.2
    seed: Whole | None = None


class Policy(PolicySettings):
    """The settings, and what their trainer turned out to be able to do. The one in force is kept in the store."""

    trainer_can_test: bool = False
    trainer_can_anchor: bool = False
    trainer_can_answer: bool = False
    trainer_can_restore: bool = False

    @property
    def counted_as(self) -> str:
        """The name under which replays are counted."""
        return self.trainer_name or self.trainer

    @property
    def half_life_s(self) -> float:
        return self.replay_half_life_h * HOUR

    @property
    def max_age_s(self) -> float:
        return self.replay_max_age_h * HOUR

    @property
    def strategy(self) -> Strategy:
        return STRATEGIES[self.replay_strategy]

    @property
    def tests(self) -> bool:
        return self.trainer_can_test and self.strategy.tests

    @property
    def anchors(self) -> int:
        """The number of chats in each anchor step."""
        return self.replay_anchors if self.trainer_can_anchor else 0

    @property
    def guards(self) -> bool:
        """Whether there are spells, with whichever of checks and restore points the trainer allows."""
        return self.replay_max_drop < 1 and (self.trainer_can_answer or self.trainer_can_restore)

    @property
    def is_trainfer(self) -> bool:
        return self.trainer == "trainfer"

    @property
    def takes_history(self) -> bool:
        return not self.is_trainfer

    def changed(self, changes: dict[str, Any]) -> Self:
        if changes.get("trainer_url"):
            changes = {"trainer": "trainfer"} | changes
        if changes.get("trainer", self.trainer) != self.trainer:
            # Another trainer must not inherit this one's counts or output.
            changes = dict.fromkeys(TRAINER_SETTINGS[1:]) | changes
        return self.model_copy(update=changes)
