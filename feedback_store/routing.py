"""Turns feedback into the spec that it trains as. Pure."""

import hashlib
import json
import reprlib
from collections.abc import Mapping
from typing import Any, TypedDict

from .records import FEEDBACK_KINDS, name_of, number_of

DEFAULT_WEIGHT = 3.0
OBJECTIVES = {
    "binary": "kto",
    "rewrite": "weighted_sft",
    "preferred": "weighted_sft",
    "nl_critique": "coh",
    "nl_critique_with_rewrite": "coh",
}
_VERDICTS: dict[object, str] = {"up": "up", "true": "up", 1: "up", "down": "down", "false": "down", -1: "down"}


class Spec(TypedDict):
    objective: str
    samples: list[dict[str, Any]]


class UnroutableError(ValueError):
    """The message names the field, and is the record's reason."""


def route(kind: str | None, fields: Mapping[str, Any]) -> Spec:
    """`fields` is a feedback line, or a row of the `feedback` view."""
    if kind not in OBJECTIVES:
        found = reprlib.repr(kind) if kind else "missing"
        raise UnroutableError(f"feedback_kind is {found}, and should be one of {', '.join(FEEDBACK_KINDS)}")
    objective = OBJECTIVES[kind]
    prompt = _text(fields, "prompt")
    response = _text(fields, "response", required=objective == "kto")
    sample: dict[str, Any]
    if objective == "kto":
        sample = {"prompt": prompt, "response": response, "label": _label(fields.get("value"))}
    elif objective == "weighted_sft":
        sample = {"prompt": prompt, "response": _text(fields, "better_response"), "weight": _weight(fields)}
    else:
        sample = {"prompt": prompt, "bad": response, "critique": _text(fields, "critique")}
        if kind == "nl_critique_with_rewrite":
            sample["good"] = _text(fields, "better_response")
    return {"objective": objective, "samples": [sample]}


def verdict_of(value: Any) -> str | None:
    """`up`, `down`, or None where a guess could train the model the wrong way."""
    if isinstance(value, bool):
        return "up" if value else "down"
    return _VERDICTS.get(name_of(value)) or _VERDICTS.get(number_of(value))


def wanted_answer(spec: Spec) -> str | None:
    """What the model should say to the prompt. A thumbs-down or a bare critique does not tell."""
    sample = spec["samples"][0]
    return None if sample.get("label") == "undesirable" else sample.get("response", sample.get("good"))


def digest_of(spec: Spec) -> str:
    return hashlib.sha256(json.dumps(spec, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _text(fields: Mapping[str, Any], name: str, required: bool = True) -> str:
    value = fields.get(name)
    if type(value) is str and value:
        return value
    if value not in (None, "", [], {}):
        raise UnroutableError(f"{name} is not text")
    if required:
        raise UnroutableError(f"{name} is missing")
    return ""


def _label(value: Any) -> str:
    verdict = verdict_of(value)
    if verdict is None:
        found = "missing" if value in (None, "") else reprlib.repr(value)
        raise UnroutableError(f"value is {found}, and should be up or down")
    return "desirable" if verdict == "up" else "undesirable"


def _weight(fields: Mapping[str, Any]) -> float:
    value = fields.get("weight")
    if value in (None, ""):
        return DEFAULT_WEIGHT
    weight = number_of(value)
    if weight is None or weight <= 0:
        raise UnroutableError(f"weight is {reprlib.repr(value)}, and should be a finite number above 0")
    return weight
