"""The losses of the objectives."""

from collections.abc import Callable
from typing import Any

import torch

KTO_BETA = 0.1
KTO_WEIGHTS = {"desirable": 1.0, "undesirable": 1.5}
KTO_BASELINE_DECAY = 0.9

Sample = dict[str, Any]
LogLikelihood = Callable[[Sample, str], torch.Tensor]
"""The mean log-probability of a response's tokens, after the sample's question."""


def weighted_sft_loss(samples: list[Sample], policy: LogLikelihood) -> torch.Tensor:
    """Weights are relative within a step, as in Trainfer, so a lone sample's weight has no effect."""
    weights = [float(sample.get("weight", 1.0)) for sample in samples]
    losses = [
        -policy(sample, sample["response"]) * (weight / sum(weights))
        for sample, weight in zip(samples, weights, strict=True)
    ]
    return torch.stack(losses).sum()


def hindsight_text(sample: Sample) -> str:
    """The bad response, the critique and the revision as one text, without the parts that the sample lacks."""
    parts = (
        ("A first attempt", sample.get("bad")),
        ("Feedback on it", sample["critique"]),
        ("A better answer", sample.get("good")),
    )
    return "\n\n".join(f"{heading}:\n{text}" for heading, text in parts if text)


def hindsight_loss(samples: list[Sample], policy: LogLikelihood) -> torch.Tensor:
    return -torch.stack([policy(sample, hindsight_text(sample)) for sample in samples]).mean()


def kto_loss(
    samples: list[Sample], policy: LogLikelihood, reference: LogLikelihood, baseline: float
) -> tuple[torch.Tensor, float]:
    """The loss and the next baseline. One sample cannot estimate KTO's KL term, so a running mean stands in."""
    losses, log_ratios = [], []
    for sample in samples:
        response, label = sample["response"], sample["label"]
        log_ratio = KTO_BETA * (policy(sample, response) - reference(sample, response))
        margin = log_ratio - baseline if label == "desirable" else baseline - log_ratio
        losses.append(KTO_WEIGHTS[label] * torch.sigmoid(-margin))
        log_ratios.append(log_ratio.item())
    mean_log_ratio = sum(log_ratios) / len(log_ratios)
    return torch.stack(losses).mean(), KTO_BASELINE_DECAY * baseline + (1 - KTO_BASELINE_DECAY) * mean_log_ratio


def anchor_loss(logits: torch.Tensor, reference_logits: torch.Tensor, lengths: list[int]) -> torch.Tensor:
    """KL(reference || model), for responses of these lengths, one after another.

    A correction mostly teaches how to begin an answer, so the first token counts as much as all positions together.
    """
    divergence = torch.nn.functional.kl_div(
        logits.log_softmax(-1), reference_logits.log_softmax(-1), reduction="none", log_target=True
    ).sum(-1)
    return torch.stack([own[0] + own.mean() for own in torch.split(divergence, lengths)]).mean()
