"""The replay policies under comparison."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedback_store import FeedbackStore

from .scenario import DAY_S
from .server import Server, replay_of

IdleSlot = Callable[[], float]
"""Uses one idle slot. Returns how many seconds there is then nothing to do, unless new feedback comes."""

TRAINFER_CAP = 3
TRAINFER_MIN_RECORDS = 3
TRAINFER_HALF_LIFE_S = DAY_S
LIVE_STEPS_A_DAY = 7


@dataclass(frozen=True)
class Arm:
    label: str
    start: Callable[[Server, int], AbstractContextManager[IdleSlot]]
    """Takes the server and the seed."""
    clock_counts_steps: bool = False


def no_replay(server: Server, seed: int) -> AbstractContextManager[IdleSlot]:
    return nullcontext(lambda: math.inf)


def trainfer_policy(server: Server, seed: int) -> AbstractContextManager[IdleSlot]:
    """The daemon's own rule. It knows nothing of superseding, so it also replays corrections that were revised."""
    rng = random.Random(seed)
    replays: Counter[int] = Counter()

    def use_slot() -> float:
        pool = [index for index in range(len(server.feedback)) if replays[index] < TRAINFER_CAP]
        if len(pool) < TRAINFER_MIN_RECORDS:
            return math.inf
        weights = [2 ** ((server.feedback[index]["ts"] - server.time()) / TRAINFER_HALF_LIFE_S) for index in pool]
        [pick] = rng.choices(pool, weights)
        replays[pick] += 1
        server.train(replay_of(server.feedback[pick]))
        return 0

    return nullcontext(use_slot)


@contextmanager
def through_store(server: Server, seed: int, **settings: Any) -> Iterator[IdleSlot]:
    """The product itself. The simulation only offers slots that are idle, so it needs no idle threshold."""
    # An empty settings file keeps out any feedback-store.toml in the working directory.
    config = server.log.with_name("defaults.toml")
    config.touch()
    db = server.log.with_name("feedback.db")
    with FeedbackStore(db, config=config, clock=server, seed=seed, idle_replay_threshold_s=0, **settings) as store:
        with store.replayer(server.log, trainer=server) as replayer:

            def use_slot() -> float:
                decision = replayer.tick()
                if decision.outcome in ("nothing_eligible", "too_few"):
                    if decision.expected is None or server.clock_counts_steps:
                        return math.inf
                    return decision.expected - server.time()
                if decision.outcome == "busy" or decision.state in ("trained", "remembered"):
                    return 0
                raise RuntimeError(f"a tick went wrong: {decision}")

            yield use_slot
        store.verify(server.log)


def _strategy(name: str, **settings: Any) -> Callable[[Server, int], AbstractContextManager[IdleSlot]]:
    return partial(through_store, replay_strategy=name, **settings)


ARMS = {
    "none": Arm("no replay", no_replay),
    "trainfer": Arm("Trainfer's policy", trainfer_policy),
    "recency": Arm("recency", _strategy("recency")),
    "spaced": Arm("spaced", _strategy("spaced")),
    "spaced-steps": Arm(
        "spaced, in steps",
        _strategy("spaced", replay_gap_h=LIVE_STEPS_A_DAY, replay_half_life_h=LIVE_STEPS_A_DAY),
        clock_counts_steps=True,
    ),
    "forgotten": Arm("forgotten", _strategy("forgotten")),
    "forgotten-4": Arm("forgotten, cap 4", _strategy("forgotten", replay_max_per_record=4)),
    "forgotten-8": Arm("forgotten, cap 8", _strategy("forgotten", replay_max_per_record=8)),
    "forgotten-8-48h": Arm(
        "forgotten, cap 8, 48 h", _strategy("forgotten", replay_max_per_record=8, replay_retest_h=48)
    ),
}
