"""A store's status as Prometheus metrics."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ..history.status import Status
from ..rules.steps import Skip, StepKind

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PREFIX = "feedback_store_"


def exposition(status: Status) -> bytes:
    return generate_latest(_StatusCollector(status))


def _from_zero(labels: Iterable[str], totals: dict[str, int]) -> dict[str, int]:
    return {str(label): 0 for label in labels} | totals


@dataclass(eq=False)
class _StatusCollector(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        status = self.status
        # Every label starts at 0, or `increase` would miss its first rise.
        ticks = _from_zero((*(kind.outcome for kind in StepKind), *Skip), status.ticks)
        tests, anchors = (
            _from_zero(StepKind.TEST.states, status.tests),
            _from_zero(StepKind.ANCHOR.states, status.anchors),
        )
        yield _gauge("records", "Feedback records.", "status", status.by_status)
        yield _gauge("replays", "Replays, with any trainer.", "state", status.replays)
        yield _gauge("tests", "Tests of corrections.", "state", tests)
        yield _gauge("anchors", "Anchor steps.", "state", anchors)
        yield _family(CounterMetricFamily, "ticks", "Ticks of the scheduler.", "outcome", ticks)
        yield from _progress(status)
        for name, meaning, value in (
            ("unmirrored_bytes", "Bytes of the log that are not yet mirrored.", status.waiting_bytes),
            ("bad_lines", "Lines of the logs that could not be read.", status.bad_lines),
            ("log_gaps", "Times that a part of a log was gone before it was mirrored.", status.gaps),
            ("lost_bytes", "Bytes in those gaps whose size is known.", status.lost_bytes),
            ("last_tick_age_seconds", "Seconds since the last tick.", status.seconds_since_tick),
            ("paused", "1 if replay is paused until `resume`.", status.paused),
            ("held", "1 if a process holds replay off the model.", status.held),
            ("healthy", "0 if a scheduler should be ticking and is not, or its log has never existed.", status.healthy),
        ):
            yield GaugeMetricFamily(_PREFIX + name, meaning, value)


def _progress(status: Status) -> Iterator[Metric]:
    """Whether replay is helping. What has not been measured is left out, as 0 would be a result."""
    if corrections := status.corrections:
        yield _gauge("corrections", "Corrections that stand, by how teaching them goes.", "state", vars(corrections))
    if checks := status.checks:
        results = {"passed": checks.passed, "failed": checks.total - checks.passed}
        yield _gauge("checks", "Checks, in their latest round.", "result", results)
        change = {"our_steps": checks.by_our_steps, "others": checks.by_others}
        yield _gauge("checks_change", "The change in checks passed since their first run.", "cause", change)


def _gauge(name: str, meaning: str, label: str, totals: dict[str, int]) -> Metric:
    return _family(GaugeMetricFamily, name, meaning, label, totals)


def _family(
    kind: type[GaugeMetricFamily | CounterMetricFamily], name: str, meaning: str, label: str, totals: dict[str, int]
) -> Metric:
    family = kind(_PREFIX + name, meaning, labels=[label])
    for word, total in totals.items():
        family.add_metric([word], total)
    return family
