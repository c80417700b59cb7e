"""Counts each item's steps for `verify`, apart from `rules.usage`."""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from ..pool.steps import Step
from ..rules.steps import Cause, StepKind, StepState
from .model import Model, Used


class _Point(NamedTuple):
    """One trainer's counts, by item, when a restore point was saved."""

    trainer: str
    used: dict[int, Used]
    steps: dict[int, dict[int, Step]]


class Counting:
    def __init__(self, model: Model, amended_items: set[int], restored_points: set[int]) -> None:
        """Only the steps of `amended_items` are kept: one of theirs counts otherwise once it is settled."""
        self._model = model
        self._amended, self._restored = amended_items, restored_points
        self._steps: dict[tuple[str, int], dict[int, Step]] = defaultdict(dict)
        self._points: dict[int, _Point] = {}

    def count(self, step: Step) -> None:
        if step.item is None:
            return
        key = (step.trainer, step.item)
        self._model.use(*key, _after(self._model.used.get(key, Used()), step))
        if step.item in self._amended:
            self._steps[key][step.number] = step

    def amend(self, replay: Step) -> None:
        item = replay.item or -1
        if replay.number in (own := self._steps.get((replay.trainer, item), {})):  # or a reset has made it moot
            own[replay.number] = replay
            self._model.use(replay.trainer, item, reduce(_after, own.values(), Used()))
        for point in self._points.values():
            if replay.number in (own := point.steps.get(item, {})):
                own[replay.number] = replay
                point.used[item] = reduce(_after, own.values(), Used())

    def reset(self, trainer: str, item: int) -> None:
        self._steps.pop((trainer, item), None)
        self._model.use(trainer, item, Used())
        for point in self._points.values():
            if point.trainer == trainer:
                point.used.pop(item, None)
                point.steps.pop(item, None)

    def forget(self, trainer: str) -> None:
        for key in [key for key in self._steps if key[0] == trainer]:
            del self._steps[key]
        self._model.forget(trainer)

    def save(self, step: Step) -> None:
        if step.number in self._restored and step.state is StepState.DONE:
            self._points[step.number] = _Point(
                step.trainer,
                {item: used for (trainer, item), used in self._model.used.items() if trainer == step.trainer},
                {item: dict(own) for (trainer, item), own in self._steps.items() if trainer == step.trainer},
            )

    def has_point(self, restore: Step) -> bool:
        return restore.follows in self._points

    def restore(self, step: Step) -> None:
        point = self._points[step.follows or 0]
        self.forget(step.trainer)
        for item, used in point.used.items():
            self._model.use(step.trainer, item, used)
        self._steps.update({(step.trainer, item): dict(own) for item, own in point.steps.items()})


def _after(used: Used, step: Step) -> Used:
    if step.state is StepState.REFUSED:
        return used
    too_long = used.too_long or step.cause is Cause.TOO_LONG
    if step.kind is StepKind.REPLAY:
        return Used(used.replays + 1, step.time, too_long=too_long)
    if step.state is StepState.REMEMBERED:
        return Used(used.replays, used.replayed_at, step.time, passed=step.seq, too_long=too_long)
    if step.state is StepState.FORGOTTEN:
        return Used(used.replays, used.replayed_at, step.time, failed=True, too_long=too_long)
    return Used(used.replays, used.replayed_at, step.time, broken_tests=used.broken_tests + 1, too_long=too_long)
