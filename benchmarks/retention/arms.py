"""The replay policies under comparison."""

import json
import math
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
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
Work = dict[str, float]
"""An arm puts its own measures here, such as its `replays` and `tests`."""


@dataclass(frozen=True)
class Arm:
    label: str
    start: Callable[[Server, int, Work], AbstractContextManager[Tick]] | None
    """Takes the server and the seed. None if no user comes at all."""
    trickle: bool = False
    """Whether the server falls idle after each user, and not once a day."""


class PausedError(Exception):
    """The guard has paused replay, which ends the run."""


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
    seconds: dict[str, float] = defaultdict(float)
    with FeedbackStore(db, config=config, clock=server, seed=seed, **settings) as store:
        with store.replayer(server.log, trainer=server.trainer) as replayer, suppress(PausedError):

            def tick() -> float:
                began = time.perf_counter()
                decision = replayer.tick()
                if decision.outcome in ("nothing_eligible", "too_few", "busy"):
                    return (decision.expected or math.inf) - server.time() + POLL_S
                if decision.outcome == "held":
                    raise PausedError
                if decision.state not in ("trained", "remembered", "forgotten", "done"):
                    raise RuntimeError(f"a tick went wrong: {decision}")
                seconds[decision.outcome] += time.perf_counter() - began
                return POLL_S

            yield tick
        store.verify(server.log)
        status = store.status()
        work.update(replays=sum(status.replays.values()), tests=sum(status.tests.values()))
        if status.checks:
            reports = [json.loads(row["report"]) for row in store.sql("SELECT report FROM fs_rounds")]
            work.update(
                paused=status.paused,
                spells=len(store.sql("SELECT DISTINCT json_extract(changes, '$[0]') FROM fs_rounds")) - 1,
                worst_loss=max(loss / max(passed, 1) for _, loss, _, passed in reports),
                check_share=seconds["checked"] / sum(seconds.values()),
            )


_harmful = partial(through_store, replay_strategy="recency", replay_anchors=0)
ARMS = {
    "untrained": Arm("untrained", None),
    "live": Arm("live steps only", no_replay),
    "trainfer": Arm("Trainfer's policy", trainfer_policy),
    "spaced": Arm("`spaced`, unguarded", partial(through_store, replay_strategy="spaced", replay_max_drop=1)),
    "no-anchors": Arm(
        "the default without anchors, unguarded", partial(through_store, replay_anchors=0, replay_max_drop=1)
    ),
    "default": Arm("the default", through_store),
    "harmful": Arm("`recency` without anchors", _harmful),
    "harmful-trickle": Arm("the same, in small spells", _harmful, trickle=True),
}
