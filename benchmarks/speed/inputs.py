"""Synthetic trajectory logs, Open WebUI exports and tables. The same seed gives the same text."""

import csv
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

RARE_WORD = "zyzzyva"
_RARE_RECORDS = 5
_MONTH_S = 30 * 86_400
_KINDS = {"binary": 6, "rewrite": 1, "preferred": 1, "nl_critique": 1, "nl_critique_with_rewrite": 1}


@dataclass(frozen=True)
class Shape:
    name: str = "typical"
    length: int = 1  # of texts, as a multiple of the typical
    chats: int = 1  # for each feedback record
    one_group: bool = False
    shuffled: bool = False


class _Writer:
    """Cuts texts out of one long run of invented words, a tenth of them not ASCII."""

    def __init__(self, seed: int) -> None:
        self.random = random = Random(seed)
        words = [
            "".join(random.choices("aeioubdfgklmnprst", k=random.randint(2, 9))) + random.choice("é         ").strip()
            for _ in range(30_000)
        ]
        self._prose = " ".join(random.choices(words, k=2_000_000))

    def text(self, characters: int) -> str:
        start = self.random.randrange(len(self._prose) // 2)
        return self._prose[start : start + self.random.randint(characters // 4, characters * 7 // 4)]


def write_log(path: Path, records: int, shape: Shape, seed: int = 1) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(line, ensure_ascii=False) + "\n" for line in _lines(records, shape, _Writer(seed)))
    return path


def _lines(records: int, shape: Shape, writer: _Writer) -> Iterator[dict[str, Any]]:
    random, start = writer.random, time.time() - _MONTH_S - 60
    for number in range(records):
        ts = start + _MONTH_S * (random.random() if shape.shuffled else number / records)
        for _ in range(shape.chats):
            chat = {"response_id": f"r_{random.getrandbits(64):016x}", "prompt": writer.text(150 * shape.length)}
            chat["response"] = writer.text(500 * shape.length)
            if shape.one_group:
                chat |= {"prompt": "One prompt? " * 12, "response": "One response. " * 36}
            elif number % (records // _RARE_RECORDS) == 0:
                chat["prompt"] += f" {RARE_WORD}"
            yield {"kind": "inference", "ts": ts, **chat, "model_fingerprint": "e3b0c44298fc1c14"}
        [kind] = ["binary"] if shape.one_group else random.choices(list(_KINDS), list(_KINDS.values()))
        said = {"value": random.choice(("up", "down"))} if kind == "binary" else {}
        if kind.startswith("nl_"):
            said["critique"] = writer.text(100)
        if kind.endswith(("rewrite", "preferred")):
            said["better_response"] = writer.text(500 * shape.length)
        yield {"kind": "feedback", "ts": ts + 1, "feedback_kind": kind, **chat, **said}
        step = {"batch_id": f"{random.getrandbits(48):012x}", "objective": "kto", "loss": random.random()}
        yield {"kind": "train_step", "ts": ts + 2, **step, "batch_size": 1, "commit_token": number}


def write_export(path: Path, ratings: int) -> Path:
    writer = _Writer(2)

    def rating(number: int) -> dict[str, Any]:
        messages = {
            str(turn): {"parentId": str(turn - 1), "role": ("user", "assistant")[turn % 2], "content": writer.text(300)}
            for turn in range(4)
        }
        return {
            "id": str(number),
            "data": {"rating": writer.random.choice((1, -1)), "comment": writer.text(50)},
            "meta": {"message_id": "3"},
            "snapshot": {"chat": {"chat": {"history": {"messages": messages}}}},
            "updated_at": int(time.time()) - number,
        }

    path.write_text(json.dumps([rating(number) for number in range(ratings)]))
    return path


def write_table(path: Path, rows: int) -> Path:
    writer = _Writer(3)
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(("question", "answer", "rating", "timestamp"))
        for number in range(rows):
            when = datetime.fromtimestamp(time.time() - number, UTC).isoformat(" ", "seconds")
            table.writerow((writer.text(200), writer.text(500), writer.random.choice(("up", "down")), when))
    return path
