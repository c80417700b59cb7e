"""Mirrors a model server's trajectory log into SQLite, and replays its feedback while the trainer is idle."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import (
    ConflictError,
    FeedbackStoreError,
    HeldError,
    InputError,
    MismatchError,
    NotFoundError,
    RestoreFailedError,
    SampleTooLongError,
    StoreError,
    TrainerError,
    TrainerUnavailableError,
    UsageError,
)

if TYPE_CHECKING:
    from .db.selection import Filter
    from .replay.decisions import Decision
    from .store import FeedbackStore
    from .trainers.protocol import Activity, Outcome, Replay, Trainer
else:
    _HOMES = {"Filter": ".db.selection", "Decision": ".replay.decisions", "FeedbackStore": ".store"}

    def __getattr__(name):
        """Loads on first use, so that a trainer's module need not load SQLAlchemy, and `__main__` can run first."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES.get(name, ".trainers.protocol"), __name__), name)


__all__ = [
    "Activity",
    "ConflictError",
    "Decision",
    "FeedbackStore",
    "FeedbackStoreError",
    "Filter",
    "HeldError",
    "InputError",
    "MismatchError",
    "NotFoundError",
    "Outcome",
    "Replay",
    "RestoreFailedError",
    "SampleTooLongError",
    "StoreError",
    "Trainer",
    "TrainerError",
    "TrainerUnavailableError",
    "UsageError",
]
