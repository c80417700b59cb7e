"""The kinds of feedback, and the spec that each one trains as. A new kind is one more entry in `KINDS`."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypedDict

from ..lines import Line, name_of, text_of
from . import fields
from .fields import DEFAULT_WEIGHT, Fields, UnroutableError, Verdict, text, verdict_of
from .reasons import Reason

Sample = dict[str, Any]
_MAX_REASON_CHARACTERS = 300


class Spec(TypedDict):
    objective: str
    samples: list[Sample]


class Stance(IntEnum):
    """What a record says about an answer. The numbers are stored."""

    UP = 1
    DOWN = 2
    CORRECTION = 3  # the model should give the better response
    COMMENT = 4  # it tells nothing about what the model should say


@dataclass(frozen=True)
class Kind:
    objective: str
    stance: Stance | None
    """None if its verdict decides."""
    sample: Callable[[Fields], Sample]
    """What it trains on, besides the question."""
    takes: tuple[str, ...] = ()
    """Those of `value`, `better_response` and `weight` that mean something to it."""


def _rated(given: Fields) -> Sample:
    response = text(given, "response")
    return {"response": response, "label": "desirable" if fields.verdict(given) is Verdict.UP else "undesirable"}


def _rewritten(given: Fields) -> Sample:
    text(given, "response", required=False)
    return {"response": text(given, "better_response"), "weight": fields.weight(given)}


def _criticised(given: Fields) -> Sample:
    return {"bad": text(given, "response", required=False), "critique": text(given, "critique")}


def _criticised_and_rewritten(given: Fields) -> Sample:
    return _criticised(given) | {"good": text(given, "better_response")}


VERDICT_KIND = "binary"
KINDS = {
    VERDICT_KIND: Kind("kto", None, _rated, ("value",)),
    "rewrite": Kind("weighted_sft", Stance.CORRECTION, _rewritten, ("better_response", "weight")),
    "preferred": Kind("weighted_sft", Stance.CORRECTION, _rewritten, ("better_response", "weight")),
    "nl_critique": Kind("coh", Stance.COMMENT, _criticised),
    "nl_critique_with_rewrite": Kind("coh", Stance.CORRECTION, _criticised_and_rewritten, ("better_response",)),
}

OTHER = "other"
KIND_FILTERS = (*KINDS, OTHER)
# A category is a kind and a verdict in one word from a closed set, so that one index and one tally serve every filter.
CATEGORIES = (*Verdict, *KIND_FILTERS)
CORRECTIONS = tuple(name for name, kind in KINDS.items() if kind.stance is Stance.CORRECTION)


def is_feedback(line: Line, line_kind: str | None) -> bool:
    return line_kind == "feedback" or line_kind in KINDS or (line_kind is None and "feedback_kind" in line)


def feedback_kind(line: Line) -> str | None:
    if kind := name_of(line.get("feedback_kind")):
        return kind
    kind = name_of(line.get("kind"))
    return kind if kind in KINDS else None


def category_of(kind: str | None, value: Any) -> str:
    if kind == VERDICT_KIND and (verdict := verdict_of(value)):
        return str(verdict)
    return kind if kind in KINDS else OTHER


def kind_of(category: str) -> str:
    return VERDICT_KIND if category in tuple(Verdict) else category


def route(kind: str | None, given: Fields) -> Spec:
    """Raises UnroutableError."""
    if "unusable" in given and (why := text_of(given["unusable"])):
        raise UnroutableError(Reason.UNUSABLE, why[:_MAX_REASON_CHARACTERS])
    if kind not in KINDS:
        raise UnroutableError(Reason.UNKNOWN_KIND, f"{fields.shown(kind)}, and should be one of {', '.join(KINDS)}")
    sample = {"prompt": text(given, "prompt")} | KINDS[kind].sample(given)
    if "history" in given and (history := fields.history(given)):
        sample["history"] = history
    return {"objective": KINDS[kind].objective, "samples": [sample]}


def lesson(given: Fields, spec: Spec) -> Spec:
    """What a correction trains as after a failed test: its better response alone, as a model recites hindsight text."""
    weight = spec["samples"][0].get("weight", DEFAULT_WEIGHT)
    return route("rewrite", {"prompt": given["prompt"], "better_response": given["better_response"], "weight": weight})


def digest_of(spec: Spec) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
