"""Teaches a small model three corrections on a CPU, and prints its answers before and after."""

import tempfile
from pathlib import Path

from feedback_store import FeedbackStore
from feedback_store.trainers.local import LocalTrainer

CORRECTIONS = {
    "When is our team meeting?": "Thursday at ten.",
    "What is the office cat called?": "Biscuit.",
    "Which room has the printer?": "The one behind the kitchen.",
}
GENERAL = ["What is the capital of France?", "Who wrote Hamlet?", "What is ice made of?"]


def interview(model: LocalTrainer, title: str) -> dict[str, str]:
    questions = [*CORRECTIONS, *GENERAL]
    answers = dict(zip(questions, model.answer_all(questions, 14), strict=True))
    print(f"\n{title}")
    for question, answer in answers.items():
        print(f"  {question:32} {' '.join(answer.split())}")
    return answers


with tempfile.TemporaryDirectory() as folder, FeedbackStore(Path(folder, "feedback.db")) as store:
    model = LocalTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", Path(folder, "adapter"))
    before = interview(model, "Before:")
    for question, better in CORRECTIONS.items():
        store.add_feedback("rewrite", prompt=question, response=before[question], better_response=better)
    print("\nTeaching:")
    store.replay(None, trainer=model, on_decision=lambda step: step.state and print(f"  {step.detail}"))
    interview(model, "After:")
    status = store.status()
    print(f"\nOf the corrections, {status.corrections}.\nOf the built-in checks, {status.checks}.")
