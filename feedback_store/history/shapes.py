"""The formats of an export: what each holds, and the rows that it makes of a record."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..formats import json_line
from ..rules.fields import Verdict, answer_of
from ..rules.kinds import CORRECTIONS
from ..rules.statuses import RecordStatus
from ..times import show_time

Row = dict[str, Any]
"""A row of the `feedback` view, with its `history`, its `exclusion` and, for pairs, its `opposite`."""
CSV_COLUMNS = (
    *("id", "log", "byte_offset", "time", "kind", "value", "prompt", "response", "better_response", "critique"),
    *("weight", "objective", "status", "reason", "replays", "response_id", "history"),
    *("model", "user", "rating_reason", "exclusion"),
)


class LeftOutError(Exception):
    """The message is the reason."""


class Shape(NamedTuple):
    holds: str
    row: Callable[[Row], Row | None]
    """None for a record whose row another one gives."""
    pairs: bool = False
    for_training: bool = True


def _question(row: Row) -> list[Row]:
    # A record that only the current trainer cannot take still has an objective.
    if row["status"] in (RecordStatus.SUPERSEDED, RecordStatus.EXCLUDED) or row["objective"] is None:
        raise LeftOutError(row["status"])
    return [*row["history"], {"role": "user", "content": row["prompt"]}]


def _answer(text: str) -> list[Row]:
    return [{"role": "assistant", "content": text}]


def _without_reasoning(text: str) -> str:
    """Other text keeps its outer spaces, as a completion may need them."""
    return answer_of(text) if "</think>" in text else text


def _better(row: Row) -> str:
    if row["kind"] not in CORRECTIONS:
        raise LeftOutError("no better response")
    better: str = row["better_response"]
    return better


def _kto(row: Row) -> Row:
    prompt = _question(row)
    if row["value"] is None:
        raise LeftOutError("no verdict")
    return {"prompt": prompt, "completion": _answer(row["response"]), "label": row["value"] == Verdict.UP}


def _sft(row: Row) -> Row:
    return {"prompt": _question(row), "completion": _answer(_better(row))}


def _dpo(row: Row) -> Row | None:
    prompt = _question(row)
    if row["value"] is None:
        sides = _better(row), row["response"]
    elif "opposite" not in row:
        raise LeftOutError("no opposite verdict on the same question")
    elif row["opposite"] is None:
        return None
    else:
        sides = (row["response"], row["opposite"]) if row["value"] == Verdict.UP else (row["opposite"], row["response"])
    chosen, rejected = (_without_reasoning(side or "") for side in sides)
    if not (chosen.strip() and rejected.strip()):
        raise LeftOutError("no original response" if chosen.strip() else "nothing but reasoning")
    if chosen.strip() == rejected.strip():
        raise LeftOutError("equal sides")
    return {"prompt": prompt, "chosen": _answer(chosen), "rejected": _answer(rejected)}


def _openai(row: Row) -> Row:
    # OpenAI trains on every answer that has no weight of 0, and nobody has vouched for the earlier ones.
    question = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in _question(row)]
    return {"messages": question + _answer(_without_reasoning(_better(row)))}


def _openai_dpo(row: Row) -> Row | None:
    pair = _dpo(row)
    return pair and {
        "input": {"messages": pair["prompt"]},
        "preferred_output": pair["chosen"],
        "non_preferred_output": pair["rejected"],
    }


def _table_row(row: Row) -> Row:
    return row | {"time": show_time(row["time"]), "history": json_line(row["history"]) if row["history"] else None}


_PAIRS = "a correction against its response, or a thumbs-up against a thumbs-down"
SHAPES = {
    "kto": Shape("thumbs-up and thumbs-down, for TRL", _kto),
    "sft": Shape("corrections, for TRL", _sft),
    "dpo": Shape(f"{_PAIRS}, for TRL", _dpo, pairs=True),
    "openai": Shape("corrections, for OpenAI", _openai),
    "openai-dpo": Shape(f"{_PAIRS}, for OpenAI", _openai_dpo, pairs=True),
    "jsonl": Shape("every record, exactly", dict, for_training=False),
    "csv": Shape("every record, for a spreadsheet", _table_row, for_training=False),
}
