"""Any table of prompts, responses, verdicts and corrections. It is what a file is read as if no format claims it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from ..progress import Progress
from ..rules.fields import Turn, Verdict
from . import cells, columns
from .messages import Conversation, conversation, messages_in
from .reading import BadRowError, Cells, Entry, Options, Reader, depends_on, feedback
from .source import Source

NAME = "a table"
NO_FEEDBACK = "no verdict, correction or comment"
_WORDS_TO_SHOW = 10
_TOTAL = re.compile(r"\s*(grand |sub)?(total|sum|average|mean|count)s?:?\s*", re.IGNORECASE)


def reader(source: Source, options: Options, progress: Progress | None) -> Reader:
    found = columns.survey(source.rows(progress), columns.named(options))
    chosen, verdicts = columns.assign(source, found, options), None
    if column := chosen.get("value"):
        verdicts = cells.verdicts(column, words := found.words[column], options)
        if verdicts is None:
            raise InputError(
                f"{source.path} has the verdicts {', '.join(sorted(words)[:_WORDS_TO_SHOW])} in its column {column}: "
                "say which are good and which are bad, as in --up 4,5 --down 1,2"
            )
    proven = next(iter(found.day_first)) if len(found.day_first) == 1 else None
    day_first = proven if options.day_first is None else options.day_first
    return Reader(Table(chosen, verdicts or {}, options, day_first).read, chosen)


@dataclass(frozen=True)
class Table:
    columns: Mapping[str, str]
    verdicts: Mapping[str, Verdict | None] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    day_first: bool | None = None
    exact: bool = False
    """For a file that a program wrote, where `None` or `-` is an answer and no way to say nothing."""

    def read(self, row: Cells) -> Iterator[Entry | str]:
        given = {name: row.get(column) for name, column in self.columns.items()}
        said = {name: cell for name, cell in given.items() if self.exact or not cells.is_blank(cell)}
        if not self.exact and _TOTAL.fullmatch(str(given["prompt"])):  # its sums would be taught as corrections
            yield "a row of totals"
            return
        asked = self._question(given)
        response, better = self._answer(given, "response"), self._answer(said, "better_response")
        needs = asked.needs or response.needs or better.needs
        if asked.is_answered and self.columns["prompt"] != self.columns.get("better_response"):
            if not (response.turns or self.exact):
                response = asked
            elif response.answer != asked.answer:
                needs = "the beginning of an answer"
        if "context" in said:
            needs = f"what its column {self.columns['context']} holds"
        correction = None if better.answer == response.answer else better.answer
        value, critique = self._verdict(said.get("value")), self._text(said, "critique")
        if not (value or correction or critique):
            yield NO_FEEDBACK
            return
        yield Entry(
            feedback(
                asked.turns[:-1] if asked.is_answered else asked.turns,
                ts=cells.time(given.get("time"), self.columns.get("time", ""), self.day_first),
                response=response.answer,
                value=value,
                better_response=correction,
                critique=critique,
                unusable=depends_on(needs),
                **{name: (text := self._text(said, name)) and text.strip() for name in ("model", "user", "reason")},
            )
        )

    def _question(self, given: Cells) -> Conversation:
        system = self._text(given, "system")
        before = [{"role": "system", "content": system}] if system else []
        if not cells.is_blank(history := given.get("history")) and history != "[]":
            if (earlier := messages_in(history)) is None:
                raise BadRowError("its history is no list of messages with a role: add --map history= to go without")
            before += earlier
        prompt = messages_in(given["prompt"])
        if prompt is None and self.columns["prompt"] in columns.CONVERSATIONS and not cells.is_blank(given["prompt"]):
            raise BadRowError(f"its {self.columns['prompt']} is no list of messages with a role")
        return conversation(before + (prompt or [{"role": "user", "content": self._text(given, "prompt")}]))

    def _answer(self, given: Cells, name: str) -> Conversation:
        if messages := messages_in(given.get(name)):
            return conversation(messages)
        text = self._text(given, name)
        return Conversation([Turn(role="assistant", content=text)] if text else [])

    def _verdict(self, cell: Any) -> Verdict | None:
        if cell is None:
            return None
        word = cells.word(cell)
        # With --up or --down a column may have more words than the survey kept.
        meanings = self.verdicts if word in self.verdicts else cells.verdicts("", [word], self.options)
        if meanings is None:
            raise BadRowError(f"its verdict {word} is neither up nor down: add --up and --down")
        return meanings[word]

    def _text(self, given: Cells, name: str) -> str | None:
        return cells.text(given.get(name), self.columns.get(name, name))
