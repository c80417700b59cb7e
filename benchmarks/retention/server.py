"""A simulated model server: the model that users teach, its trajectory log and its clock."""

import json
from pathlib import Path
from typing import Any

from feedback_store.rules.kinds import route
from feedback_store.trainers.local import LocalTrainer
from feedback_store.trainers.protocol import Replay

from .scenario import Visit

EPOCH = 1_800_000_000.0
CHAT_TOKENS = 32
SECONDS_BETWEEN_VISITS = 20.0
"""Under the default idle threshold, so a day's visits are one unbroken busy spell."""


class Server:
    """It is also the store's clock."""

    def __init__(self, trainer: LocalTrainer, log: Path) -> None:
        self.trainer = trainer
        self.log = log
        self.elapsed = 0.0
        self.feedback: list[dict[str, Any]] = []
        self._chats = 0
        log.touch()

    def time(self) -> float:
        return EPOCH + self.elapsed

    def monotonic(self) -> float:
        return self.elapsed

    def receive(self, visits: list[Visit]) -> None:
        """Users ask at the same time, and then each gives feedback, on which the server trains once."""
        responses = self.trainer.answer_all([visit.prompt for visit in visits], CHAT_TOKENS)
        for visit, response in zip(visits, responses, strict=True):
            self.elapsed += SECONDS_BETWEEN_VISITS
            self._chats += 1
            chat = {"response_id": f"r_{self._chats}", "prompt": visit.prompt, "response": response or "..."}
            self._append("inference", chat)
            for said in visit.feedback:
                self.feedback.append(self._append("feedback", chat | said))
                self._append("train_step", {"batch_id": f"live-{len(self.feedback)}", "loss": self.train(chat | said)})

    def train(self, line: dict[str, Any]) -> float | None:
        """One step on a feedback line, outside the store."""
        outcome = self.trainer.train(Replay("", "", **route(line["feedback_kind"], line)))
        if outcome.state != "trained":
            raise RuntimeError(f"a training step failed: {outcome.error}")
        return outcome.loss

    def _append(self, kind: str, fields: dict[str, Any]) -> dict[str, Any]:
        line = {"kind": kind, "ts": self.time(), **fields}
        with self.log.open("a") as log:
            print(json.dumps(line), file=log)
        return line
