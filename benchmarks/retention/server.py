"""A simulated model server: the model that users teach, its trajectory log and its clock."""

import json
from pathlib import Path
from typing import Any

from feedback_store.routing import route
from feedback_store.trainers.local import LocalTrainer
from feedback_store.trainers.protocol import Activity, Outcome, Replay

from .scenario import HOUR_S, Lesson

EPOCH = 1_800_000_000.0
FIRST_RESPONSE = "I don't know."


class Server:
    """It is also the store's clock and, to count what an arm uses, the store's trainer."""

    def __init__(self, trainer: LocalTrainer, log: Path, *, clock_counts_steps: bool) -> None:
        self.log = log
        self.clock_counts_steps = clock_counts_steps
        self.elapsed = 0.0
        self.feedback: list[dict[str, Any]] = []
        self.replays = 0
        self.scoring_passes = 0
        self._trainer = trainer
        log.touch()

    def time(self) -> float:
        """If an hour passes with each live step and at no other time, every gap in hours is one in steps."""
        return EPOCH + (len(self.feedback) * HOUR_S if self.clock_counts_steps else self.elapsed)

    def monotonic(self) -> float:
        return self.elapsed

    def teach(self, lesson: Lesson) -> None:
        """Logs a correction and trains on it once, as a live server does."""
        line: dict[str, Any] = {
            "kind": "feedback",
            "feedback_kind": "rewrite",
            "prompt": lesson.question,
            "response": FIRST_RESPONSE,
            "better_response": lesson.answer,
        }
        self.feedback.append(line)
        line["ts"] = self.time()
        self._append(line)
        step = replay_of(line)
        loss = self._step(step).loss
        batch_id = f"live-{len(self.feedback)}"
        self._append(
            {"kind": "train_step", "ts": self.time(), "batch_id": batch_id, "objective": step.objective, "loss": loss}
        )

    def activity(self) -> Activity:
        return self._trainer.activity()

    def train(self, replay: Replay, /) -> Outcome:
        self.replays += 1
        return self._step(replay)

    def score(self, prompt: str, response: str, /) -> float:
        self.scoring_passes += 1
        return self._trainer.score(prompt, response)

    def _step(self, replay: Replay) -> Outcome:
        outcome = self._trainer.train(replay)
        if outcome.state != "trained":
            raise RuntimeError(f"a training step failed: {outcome.error}")
        return outcome

    def _append(self, line: dict[str, Any]) -> None:
        with self.log.open("a") as log:
            print(json.dumps(line), file=log)


def replay_of(line: dict[str, Any]) -> Replay:
    """The step for a feedback line that does not go through the store, and so has no ids."""
    return Replay(replay_id="", feedback_id="", **route(line["feedback_kind"], line))
