"""The `trainfer` trainer: HTTP to the daemon, in its earlier version or its current one."""

import time
from typing import Any, TypeVar

import httpx
from pydantic import AliasPath, BaseModel, Field, ValidationError

from ..errors import TrainerError, TrainerUnavailableError, describe
from .protocol import Activity, Outcome, Replay

# A step freezes the earlier daemon, so a slow answer is its only sign of one.
SLOW_HEALTH_S = 1.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_SPEC_REJECTED = (400, 413, 422)
_NOT_TAKEN = ("queue_full", "shutting_down", "shutdown_dropped", "memory_admission")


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
        # No httpx.Client: it would log every poll to a host's logger, and send conversations through HTTP_PROXY.
        # No kept connections: with a stale one, a request that was never sent looks like a lost reply.
        self._transport = httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0))
        self._lock: _Lock | None = None
        self._running: set[str] = set()

    def close(self) -> None:
        self._transport.close()

    def activity(self) -> Activity:
        try:
            health = self._call("GET", "/health", None, _Health, SLOW_HEALTH_S)
        except httpx.TimeoutException:
            return Activity(busy=True)
        except (httpx.HTTPError, TrainerError) as error:
            raise TrainerUnavailableError(describe(error)) from error
        return Activity(
            busy=self._lock_is_busy(health.scheduler) or health.queue_depth > 0,
            steps=health.commit_cursor,
            conflict=bool(health.own_replay),
            can_score=health.own_replay is not None,
        )

    def train(self, replay: Replay) -> Outcome:
        spec = {"objective": replay.objective, "samples": replay.samples}
        try:
            return Outcome("enqueued", self._call("POST", "/v1/train", spec, _Accepted, self._timeout_s).batch_id)
        except _SpecRejectedError as error:
            return Outcome("failed", error=str(error))

    def score(self, prompt: str, response: str) -> float:
        pair = {"prompt": prompt, "response": response}
        return self._call("POST", "/v1/eval/greedy_rank", pair, _Score, self._timeout_s).fraction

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
        status, content = self._exchange(method, path, body, timeout_s)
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

    def _exchange(self, method: str, path: str, body: Any, timeout_s: float) -> tuple[int, bytes]:
        timeout = httpx.Timeout(timeout_s).as_dict()
        request = httpx.Request(method, self._url + path, json=body, extensions={"timeout": timeout})
        deadline = time.monotonic() + timeout_s
        try:
            response = self._transport.handle_request(request)
        except _NEVER_SENT as error:
            raise TrainerUnavailableError(
                f"cannot reach Trainfer at {self._url} ({error}): start it, or check --trainer-url"
            ) from error
        try:
            content = b""
            for chunk in response.iter_bytes():
                content += chunk
                if time.monotonic() > deadline:  # httpx's timeout is for each read
                    raise httpx.ReadTimeout("timed out")
            return response.status_code, content
        finally:
            response.close()
