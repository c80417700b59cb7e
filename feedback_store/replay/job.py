"""The APScheduler job that runs the tick, in the background of this process."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

_EXECUTOR = "feedback_store"
_CLOCK_CHECK_S = 1.0


class _FromNow(IntervalTrigger):  # type: ignore[misc]
    """After a jump ahead, APScheduler would list every run it missed: millions for a year."""

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        due: datetime = (previous or now) + self.interval
        return due if due > now else now + self.interval


@contextmanager
def every(interval_s: float, tick: Callable[[], None], each_second: Callable[[], None]) -> Iterator[None]:
    """Calls `tick` now and at each interval, never twice at once. Leaving the block waits for a running call.

    `each_second` is called from another thread, and so goes on while a tick hangs.
    """
    # APScheduler logs each run and each overlap. Quieten only loggers that are ours alone.
    logging.getLogger(f"apscheduler.executors.{_EXECUTOR}").setLevel(logging.ERROR)
    logger = logging.getLogger("feedback_store.apscheduler")
    logger.setLevel(logging.ERROR)
    scheduler = BackgroundScheduler(timezone=UTC, logger=logger, executors={_EXECUTOR: ThreadPoolExecutor(1)})
    trigger = _FromNow(seconds=interval_s, timezone=UTC)
    job = scheduler.add_job(
        tick, trigger, executor=_EXECUTOR, next_run_time=datetime.now(UTC), coalesce=True, misfire_grace_time=None
    )
    stopping = threading.Event()

    def watch() -> None:
        while not stopping.wait(_CLOCK_CHECK_S):
            each_second()
            # A wall clock that steps back an hour would stall the job for that hour.
            if scheduler.get_job(job.id).next_run_time - datetime.now(UTC) > 2 * trigger.interval:
                job.modify(next_run_time=datetime.now(UTC))

    watchdog = threading.Thread(target=watch, name="feedback-store-clock", daemon=True)
    scheduler.start()
    watchdog.start()
    try:
        yield
    finally:
        stopping.set()
        watchdog.join()
        scheduler.shutdown(wait=True)
