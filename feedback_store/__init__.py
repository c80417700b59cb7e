"""Mirrors a model server's trajectory log into SQLite, and replays its feedback while the trainer is idle."""

from .db.filters import Filter
from .errors import (
    FeedbackStoreError,
    HeldError,
    InputError,
    MismatchError,
    NotFoundError,
    StoreError,
    TrainerError,
    TrainerUnavailableError,
    UsageError,
)
from .replay.decisions import Decision
from .store import FeedbackStore
from .trainers.protocol import Activity, Outcome, Replay, Trainer

__all__ = [
    "Activity",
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
    "StoreError",
    "Trainer",
    "TrainerError",
    "TrainerUnavailableError",
    "UsageError",
]
