"""Counts each item's steps for `verify`, apart from `rules.usage`."""

from collections import defaultdict

from ..pool.steps import Step
from ..rules.steps import Cause, StepKind, StepState
from .model import Model, Used


class Counting:
    def __init__(self, model: Model, amended_items: set[int]) -> None:
        """Only the steps of `amended_items` are kept: one of theirs counts otherwise once it is settled."""
        self._model = model
        self._amended = amended_items
        self._steps: dict[tuple[str, int], dict[int, Step]] = defaultdict(dict)

    def count(self, step: Step) -> None:
        if step.item is None:
            return
        key = (step.trainer, step.item)
        self._model.use(*key, _after(self._model.used.get(key, Used()), step))
        if step.item in self._amended:
            self._steps[key][step.number] = step

    def amend(self, replay: Step) -> None:
        key = (replay.trainer, replay.item or -1)
        if replay.number in self._steps.get(key, ()):  # or a reset has made it moot
            self._steps[key][replay.number] = replay
            used = Used()
            for step in self._steps[key].values():
                used = _after(used, step)
            self._model.use(*key, used)

    def reset(self, trainer: str, item: int) -> None:
        self._steps.pop((trainer, item), None)
        self._model.use(trainer, item, Used())

    def forget(self, trainer: str) -> None:
        for key in [key for key in self._steps if key[0] == trainer]:
            del self._steps[key]
        self._model.forget(trainer)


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
