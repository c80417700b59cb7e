"""Two ways to drive ticks: on a schedule, or back to back until a number of replays is done."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..db import search_index
from ..errors import FeedbackStoreError, HeldError, StoreError, TrainerError
from ..rules.steps import Skip, StepState
from .decisions import Decision
from .tick import Replayer

OnDecision = Callable[[Decision], None]
_REFUSALS_TO_GIVE_UP = 5
_PAUSE_BETWEEN_SKIPS_S = 0.05
_MAX_INDEXING_S = 1.0


@contextmanager
def in_background(
    replayer: Replayer, on_decision: OnDecision | None, stop: threading.Event, until_done: bool = False
) -> Iterator[None]:
    """Ticks until the block ends or `stop` is set, which it does itself when `until_done` and done."""
    from .job import every

    failure: list[Exception] = []

    def tick() -> None:
        if stop.is_set():
            return
        decision = replayer.tick()
        try:
            if on_decision:
                on_decision(decision)
            if until_done and is_done(replayer, decision):
                stop.set()
            elif decision.state is None and replayer.caught_up:
                with suppress(StoreError):  # the next tick reports it
                    search_index.catch_up_for(replayer.db, min(replayer.poll_interval_s / 2, _MAX_INDEXING_S))
        except Exception as error:  # APScheduler would log it and carry on
            failure.append(error)
            stop.set()

    with every(replayer.poll_interval_s, tick, replayer.mirror_if_stuck):
        yield
    if failure:
        raise failure[0]


def replay_now(replayer: Replayer, count: int | None, on_decision: OnDecision | None) -> list[str]:
    """Returns the ids of the replays, once the last of them and its anchor step are no longer in flight."""
    sent: list[str] = []
    while count is None or len(sent) < count:
        decision = replayer.tick()
        if on_decision:
            on_decision(decision)
        if decision.replay_id and decision.state != StepState.REFUSED:
            sent.append(decision.replay_id)
        if is_done(replayer, decision):
            break
        if decision.outcome in (Skip.BUSY, Skip.IN_FLIGHT, Skip.BACKING_OFF):
            time.sleep(_PAUSE_BETWEEN_SKIPS_S)
    while replayer.finish():
        time.sleep(_PAUSE_BETWEEN_SKIPS_S)
    return sent


def is_done(replayer: Replayer, decision: Decision) -> bool:
    """Whether nothing is left to replay or to recheck now. Raises if something is in the way."""
    if decision.outcome == Skip.ERROR:
        raise FeedbackStoreError(decision.detail)
    if decision.outcome == Skip.HELD:
        raise HeldError(f"replay is {decision.detail}")
    if decision.outcome in (Skip.UNREACHABLE, Skip.CONFLICT) or replayer.refusals >= _REFUSALS_TO_GIVE_UP:
        raise TrainerError(decision.detail)
    return decision.outcome in (Skip.DISABLED, Skip.TOO_FEW, Skip.NOTHING_ELIGIBLE) and replayer.caught_up
