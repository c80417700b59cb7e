"""The replay policies under comparison."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedback_store import FeedbackStore

from .scenario import DAY_S
from .server import Server

IDLE_SLOT_S = 32.0
"""The default idle threshold and one poll."""
POLL_S = 2.0
TRAINFER_CAP = 3
TRAINFER_MIN_RECORDS = 3
TRAINFER_HALF_LIFE_S = DAY_S

Tick = Callable[[], float]
"""Uses one idle moment. Returns the seconds until the next, if no user comes."""
Work = Counter[str]
"""An arm counts its `replays` and `tests` here."""


@dataclass(frozen=True)
class Arm:
    label: str
    start: Callable[[Server, int, Work], AbstractContextManager[Tick]] | None
    """Takes the server and the seed. None if no user comes at all."""


@contextmanager
def no_replay(server: Server, seed: int, work: Work) -> Iterator[Tick]:
    yield lambda: math.inf


@contextmanager
def trainfer_policy(server: Server, seed: int, work: Work) -> Iterator[Tick]:
    """The daemon's own rule. It knows nothing of superseding, so it also replays corrections that were retracted."""
    rng = random.Random(seed)
    replays: Counter[int] = Counter()

    def tick() -> float:
        pool = [index for index in range(len(server.feedback)) if replays[index] < TRAINFER_CAP]
        if len(pool) < TRAINFER_MIN_RECORDS:
            return math.inf
        weights = [2 ** ((server.feedback[index]["ts"] - server.time()) / TRAINFER_HALF_LIFE_S) for index in pool]
        [pick] = rng.choices(pool, weights)
        replays[pick] += 1
        server.train(server.feedback[pick])
        return IDLE_SLOT_S

    yield tick
    work["replays"] = replays.total()


@contextmanager
def through_store(server: Server, seed: int, work: Work, **settings: Any) -> Iterator[Tick]:
    """The product itself, with its defaults apart from `settings`."""
    # An empty settings file keeps out any feedback-store.toml in the working directory.
    config = server.log.with_name("defaults.toml")
    config.touch()
    db = server.log.with_name("feedback.db")
    with FeedbackStore(db, config=config, clock=server, seed=seed, **settings) as store:
        with store.replayer(server.log, trainer=server.trainer) as replayer:

            def tick() -> float:
                decision = replayer.tick()
                if decision.outcome in ("nothing_eligible", "too_few", "busy"):
                    return (decision.expected or math.inf) - server.time() + POLL_S
                if decision.state in ("trained", "remembered", "forgotten"):
                    return POLL_S
                raise RuntimeError(f"a tick went wrong: {decision}")

            yield tick
        store.verify(server.log)
        status = store.status()
        work.update(replays=sum(status.replays.values()), tests=sum(status.tests.values()))


ARMS = {
    "untrained": Arm("untrained", None),
    "live": Arm("live steps only", no_replay),
    "trainfer": Arm("Trainfer's policy", trainfer_policy),
    "spaced": Arm("`spaced`", partial(through_store, replay_strategy="spaced")),
    "no-anchors": Arm("the default without anchors", partial(through_store, replay_anchors=0)),
    "default": Arm("the default", through_store),
}
