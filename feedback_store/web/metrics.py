"""A store's status as Prometheus metrics."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..db.vocabulary import SKIPS, TEST_STATES
from ..history.status import Status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "feedback_store_"


def exposition(status: Status) -> bytes:
    return generate_latest(_StatusCollector(status))


@dataclass(eq=False)
class _StatusCollector(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        status = self.status
        # Every label starts at 0, or `increase` would miss its first rise.
        ticks = dict.fromkeys(("replayed", "tested", *SKIPS), 0) | status.ticks
        tests = dict.fromkeys(TEST_STATES, 0) | status.tests
        for kind, name, meaning, label, totals in (
            (GaugeMetricFamily, "records", "Feedback records.", "status", status.by_status),
            (GaugeMetricFamily, "replays", "Replays, with any trainer.", "state", status.replays),
            (GaugeMetricFamily, "tests", "Tests made by the forgotten strategy.", "state", tests),
            (CounterMetricFamily, "ticks", "Ticks of the scheduler.", "outcome", ticks),
        ):
            family = kind(_PREFIX + name, meaning, labels=[label])
            for word, total in totals.items():
                family.add_metric([word], total)
            yield family
        for name, meaning, value in (
            ("unmirrored_bytes", "Bytes of the log that are not yet mirrored.", status.waiting_bytes),
            ("last_tick_age_seconds", "Seconds since the last tick.", status.seconds_since_tick),
            ("paused", "1 if replay is paused until `resume`.", status.paused),
            ("held", "1 if a process holds replay off the model.", status.held),
            ("healthy", "0 if a scheduler should be ticking and is not.", status.healthy),
        ):
            yield GaugeMetricFamily(_PREFIX + name, meaning, value)
