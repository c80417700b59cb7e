"""The scheduler inside a host program."""

import logging
import signal
import threading
from datetime import datetime, timedelta

import pytest
from apscheduler.schedulers import base
from support import Trainer, votes, wait_for, write

from feedback_store import FeedbackStore
from feedback_store.replay import job

QUICK = {"idle_replay_threshold_s": 0, "replay_poll_interval_s": 0.001}


def test_host_keeps_its_logging_and_signals(log, caplog, daemon):
    caplog.set_level(logging.INFO)
    with FeedbackStore(idle_replay=True, trainer_url=daemon.url, **QUICK) as store:
        store.upgrade()
        caplog.clear()
        daemon.queue_depth, decisions = 1, []
        before = signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), list(logging.root.handlers)
        with store.scheduler(write(log, votes(3)), on_decision=decisions.append):
            wait_for(lambda: len(decisions) > 200)
            assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), logging.root.handlers) == before
    assert (caplog.records, logging.getLogger("apscheduler").level) == ([], logging.NOTSET)


def test_own_trainer_and_no_log(log):
    threads = threading.active_count()
    with FeedbackStore(**QUICK) as store, store.scheduler(trainer=(trainer := Trainer())):
        for prompt in "abc":
            store.add_feedback("binary", prompt=prompt, response="r", value="up")
        wait_for(lambda: len(trainer.sent) == 9)
    assert threading.active_count() <= threads


@pytest.mark.parametrize("step", [timedelta(hours=-1), timedelta(days=365)])
def test_job_goes_on_after_the_wall_clock_steps(monkeypatch, step):
    class Stepped(datetime):
        offset = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.offset

    for module in (base, job):
        monkeypatch.setattr(module, "datetime", Stepped)
    ticks = []
    with job.every(0.02, lambda: ticks.append(Stepped.offset), lambda: None):
        wait_for(lambda: ticks)
        Stepped.offset = step
        wait_for(lambda: ticks.count(step) > 5, seconds=10)
