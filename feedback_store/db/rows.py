"""The rows of the public views, as the library returns them."""

from typing import TypedDict


class FeedbackRow(TypedDict):
    id: str
    log: int
    byte_offset: int
    time: float
    age_hours: float
    kind: str | None
    response_id: str | None
    prompt: str | None
    response: str | None
    value: str | None
    better_response: str | None
    critique: str | None
    objective: str | None
    status: str
    reason: str
    replays: int
    weight: float | None
    model: str | None
    """The one that was rated."""
    user: str | None
    rating_reason: str | None


class ReplayRow(TypedDict):
    id: str
    seq: int
    feedback_id: str
    time: float
    trainer: str
    objective: str
    state: str
    batch_id: str | None
    loss: float | None
    error: str | None
    draw: float
    probability: float
    pool_size: int
    ended: float | None
    digest: str
    policy: str


class TestRow(TypedDict):
    id: str
    seq: int
    feedback_id: str
    time: float
    trainer: str
    state: str
    score: float | None
    error: str | None
    draw: float | None
    """These three are None for a recheck, which is not drawn."""
    probability: float | None
    pool_size: int | None
    ended: float | None
    answer: str | None
    """What the model said, if the test asked it for an answer and not for a score."""


class CheckRow(TypedDict):
    seq: int
    time: float
    trainer: str
    id: str
    built_in: int
    prompt: str
    expect: str
    answer: str
    passed: int
