"""The `trainfer` trainer: HTTP to the daemon, in its earlier version or its current one."""

import time
import uuid
from typing import Any, TypeVar

import httpx
from pydantic import AliasPath, BaseModel, Field, ValidationError

from ..errors import (
    RestoreFailedError,
    SampleTooLongError,
    TrainerError,
    TrainerStuckError,
    TrainerUnavailableError,
    describe,
)
from ..lines import OUR_REQUESTS, TOO_LONG_FOR_TRAINFER, TRAINFER_MAX_TOKENS
from .http import Client, NeverSentError
from .protocol import Activity, Outcome, Replay

# A step freezes the earlier daemon, so a slow answer is its only sign of one.
SLOW_HEALTH_S = 1.0
_ANSWER_TOKENS = 256
_SPEC_REJECTED = (400, 413, 422)
_NOT_TAKEN = ("queue_full", "shutting_down", "shutdown_dropped", "memory_admission")
# The first token of the answer in the chat template protects most. The raw text adds the positions after it.
_ANCHOR_SCOPES = {
    "kwargs": {"scope": "target_position", "weight": 1.0},
    "batch_objectives": [{"name": "kl_anchor", "scope": "full_sequence", "weight": 1.0}],
}


class _Lock(BaseModel):
    """The current daemon's model lock. Each map is keyed by `inference` and `update`."""

    waiting: dict[str, int] = {}
    operations: dict[str, int] = {}  # rises when work starts
    hold_seconds: dict[str, float] = {}  # rises when work ends


class _Health(BaseModel):
    queue_depth: int
    commit_cursor: int
    own_replay: bool | None = Field(None, validation_alias=AliasPath("replay", "enabled"))  # current version only
    scheduler: _Lock | None = None


class _Accepted(BaseModel):
    batch_id: str = Field(min_length=1)


class _Score(BaseModel):
    fraction: float = Field(ge=0, le=1)
    total: int | None = None


class _Chat(BaseModel):
    content: str | None = Field(validation_alias=AliasPath("choices", 0, "message", "content"))
    reasoning: str | None = Field(None, validation_alias=AliasPath("choices", 0, "message", "reasoning_content"))


class _Snapshot(BaseModel):
    result: dict[str, Any] | None  # a failure is null here, and still answers 200


class _Failure(BaseModel):
    code: str = Field(default="", validation_alias=AliasPath("error", "code"))
    message: str = Field(default="", validation_alias=AliasPath("error", "message"))


class _SpecRejectedError(TrainerError):
    pass


_Reply = TypeVar("_Reply", bound=BaseModel)


class TrainferTrainer:
    """Outcomes come from the log: the daemon reports a failed step nowhere else."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self._url = url
        self._timeout_s = timeout_s
        self._client = Client()
        self._lock: _Lock | None = None
        self._running: set[str] = set()
        self._silent_since: float | None = None
        self._reasons = False

    def close(self) -> None:
        self._client.close()

    def activity(self) -> Activity:
        asked, silent_since, self._silent_since = time.monotonic(), self._silent_since, None
        try:
            health = self._call("GET", "/health", None, _Health, min(SLOW_HEALTH_S, self._timeout_s))
        except httpx.TimeoutException:
            self._silent_since = silent_since or asked
            if time.monotonic() - self._silent_since < self._timeout_s:
                return Activity(busy=True)
            raise TrainerStuckError(
                f"{self._url}/health has not answered for {self._timeout_s:g} s: "
                "see whether Trainfer hangs, or raise --trainer-timeout"
            ) from None
        except (httpx.HTTPError, TrainerError) as error:
            raise TrainerUnavailableError(describe(error)) from error
        is_current = health.own_replay is not None
        return Activity(
            busy=self._lock_is_busy(health.scheduler) or health.queue_depth > 0,
            steps=health.commit_cursor,
            conflict=bool(health.own_replay),
            can_score=is_current,
            keeps_weights=is_current,  # it saves them when it exits, and loads them when it starts
        )

    def train(self, replay: Replay) -> Outcome:
        return self._submit({"objective": replay.objective, "samples": replay.samples})

    def anchor(self, replay: Replay) -> Outcome:
        one_step = {"chunk_size": len(replay.samples)}
        return self._submit({"objective": replay.objective, "samples": replay.samples} | one_step | _ANCHOR_SCOPES)

    def score(self, prompt: str, response: str) -> float:
        score = self._post("/v1/eval/greedy_rank", {"prompt": prompt, "response": response}, _Score)
        if score.total == 0:
            raise SampleTooLongError(TOO_LONG_FOR_TRAINFER)
        return score.fraction

    def answer(self, prompt: str) -> str:
        return self.answer_briefly(prompt, _ANSWER_TOKENS)

    def answer_briefly(self, prompt: str, tokens: int) -> str:
        """Reasoning uses up tokens too. So once the model has shown any, it gets room for that."""
        limit = min(tokens, TRAINFER_MAX_TOKENS) + (TRAINFER_MAX_TOKENS if self._reasons else 0)
        request = {"messages": [{"role": "user", "content": prompt}], "max_tokens": limit, "temperature": 0}
        chat = self._post("/v1/chat/completions", request, _Chat)
        if not self._reasons and (chat.reasoning or "think>" in (chat.content or "")):
            self._reasons = True
            return self.answer_briefly(prompt, tokens)
        return chat.content or ""

    def save(self, name: str) -> None:
        if self._post("/v1/state/snapshot/save", {"name": name}, _Snapshot).result is None:
            raise TrainerError(f"Trainfer could not save the snapshot {name}: see its output, and its free disk space")

    def restore(self, name: str) -> None:
        if self._post("/v1/state/snapshot/load", {"name": name}, _Snapshot).result is None:
            raise RestoreFailedError(f"Trainfer could not load the snapshot {name}: see its output")

    def _submit(self, batch: dict[str, Any]) -> Outcome:
        try:
            return Outcome("enqueued", self._post("/v1/train", batch, _Accepted).batch_id)
        except _SpecRejectedError as error:
            return Outcome("failed", error=str(error))

    def _post(self, path: str, body: dict[str, Any], reply: type[_Reply]) -> _Reply:
        try:
            return self._call("POST", path, body, reply, self._timeout_s)
        except httpx.TimeoutException:
            raise TrainerError(f"{self._url}{path} did not answer within {self._timeout_s:g} s") from None

    def _lock_is_busy(self, now: _Lock | None) -> bool:
        """No field says that work is running. But work that started and has not ended since must be."""
        before, self._lock = self._lock, now
        if now is None:
            self._running.clear()
            return False
        for work, started in now.operations.items():
            was_started = before.operations.get(work, 0) if before else started
            if started < was_started or (before and now.hold_seconds.get(work) != before.hold_seconds.get(work)):
                self._running.discard(work)
            elif started > was_started:
                self._running.add(work)
        changed = before is not None and (now.operations, now.hold_seconds) != (before.operations, before.hold_seconds)
        return changed or bool(self._running) or any(now.waiting.values())

    def _call(self, method: str, path: str, body: Any, reply: type[_Reply], timeout_s: float) -> _Reply:
        # The daemon logs this id with a chat, which is how the mirror knows that one for ours.
        headers = {"X-Request-ID": OUR_REQUESTS + uuid.uuid4().hex[:16]}
        try:
            status, content = self._client.exchange(method, self._url + path, headers, body, timeout_s)
        except NeverSentError as error:
            raise TrainerUnavailableError(
                f"cannot reach Trainfer at {self._url} ({error}): start it, or check --trainer-url"
            ) from error
        try:
            if status == 200:
                return reply.model_validate_json(content)
            failure = _Failure.model_validate_json(content)
        except ValidationError:
            failure = _Failure()
        answer = f"{self._url}{path} answered {status} " + (
            f"{failure.code}: {failure.message}" if failure.code else "but not as Trainfer does: check --trainer-url"
        )
        if status in _SPEC_REJECTED:
            raise _SpecRejectedError(answer)
        if 300 <= status < 500 or failure.code in _NOT_TAKEN:
            raise TrainerUnavailableError(answer)
        raise TrainerError(answer)
