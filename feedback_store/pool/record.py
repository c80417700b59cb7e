"""What a feedback line says by itself."""

from typing import NamedTuple

from ..rules.kinds import Stance
from ..rules.reasons import Reason


class Record(NamedTuple):
    """db/schema.py explains the fields."""

    id: int
    name: str
    time: float
    said: int
    category: str
    kind: str | None
    response_id: str | None = None
    weight: float | None = None
    model: str | None = None
    user: str | None = None
    rating_reason: str | None = None
    origin: int | None = None
    turns: int = 0
    chat: int | None = None
    awaits: int | None = None
    exchange: int | None = None
    question: int | None = None
    stance: Stance | None = None
    answer: int | None = None
    item: int | None = None
    problem: Reason | None = None
    detail: str | None = None
