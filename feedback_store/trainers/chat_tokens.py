"""Turns a prompt and a response into the tokens that a server would see, using the model's chat template."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from ..errors import SampleTooLongError
from ..rules.fields import Turn

_THINK, _END_OF_THINKING = "<think>", "</think>"


@dataclass(frozen=True)
class Exchange:
    prompt: list[int]
    response: list[int]
    """Ends with the token that closes the turn, so the model also learns where to stop."""


class ChatEncoder:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_tokens: int) -> None:
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._spellings = sorted(special | set(tokenizer.all_special_tokens), key=len, reverse=True)
        self._spelled = re.compile("|".join(map(re.escape, self._spellings)) or "(?!)")
        self._mask = uuid.uuid4().hex
        self._end_of_turn = self._find_end_of_turn()

    @property
    def stop_tokens(self) -> list[int]:
        return [*self._tokenize(self._end_of_turn)[-1:], *self._tokenize(str(self._tokenizer.eos_token or ""))]

    def encode(self, prompt: str, response: str, history: Sequence[Turn] = ()) -> Exchange:
        question = self._question(prompt, history)
        opening = self._render(question, add_generation_prompt=True)
        reply = self._reply(question, opening, response)
        prompt_ids, all_ids = self._tokenize(opening), self._tokenize(opening + reply)
        merged_across_the_join = all_ids[: len(prompt_ids)] != prompt_ids
        response_ids = self._tokenize(reply) if merged_across_the_join else all_ids[len(prompt_ids) :]
        self._require_room(len(prompt_ids) + len(response_ids))
        return Exchange(prompt_ids, response_ids)

    def encode_prompt(self, prompt: str) -> tuple[list[int], int]:
        """Also returns how many tokens are left for a response."""
        ids = self._tokenize(self._render(self._question(prompt, ()), add_generation_prompt=True))
        self._require_room(len(ids) + 1)
        return ids, self._max_tokens - len(ids)

    def decode(self, ids: list[int]) -> str:
        """Special tokens stay, as one may be the end of the reasoning."""
        stops = self.stop_tokens
        return str(self._tokenizer.decode([token for token in ids if token not in stops]))

    def shows_reasoning(self, response: str) -> bool:
        opening = self._render(self._question("?", ()), add_generation_prompt=True)
        return opening.rstrip().endswith(_THINK) or response.lstrip().startswith(_THINK)

    def _question(self, prompt: str, history: Sequence[Turn]) -> list[dict[str, str]]:
        turns = [*history, Turn(role="user", content=prompt)]
        return [{name: self._hide_special_tokens(str(text)) for name, text in turn.items()} for turn in turns]

    def _reply(self, question: list[dict[str, str]], opening: str, response: str) -> str:
        """The text that the model would produce after `opening`, up to the token at which a server stops."""
        content = self._hide_special_tokens(response, keep=(_THINK, _END_OF_THINKING))
        whole = self._render([*question, {"role": "assistant", "content": content}], add_generation_prompt=False)
        # Reasoning models open a turn with text that their template leaves out of past turns.
        reply = whole.removeprefix(opening) if whole.startswith(opening) else content
        before, closed, _ = reply.rpartition(self._end_of_turn) if self._end_of_turn else ("", "", "")
        reply = (before if closed else reply.rstrip()) + self._end_of_turn
        if opening.rstrip().endswith(_THINK) and _END_OF_THINKING not in reply:
            return f"{_END_OF_THINKING}\n\n{reply}"
        return reply

    def _find_end_of_turn(self) -> str:
        """The first special token after an answer, which need not be `eos_token`."""
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": self._mask}]
        found = self._spelled.search(self._render(turns, add_generation_prompt=False).rpartition(self._mask)[2])
        return found[0] if found else str(self._tokenizer.eos_token or "")

    def _require_room(self, tokens: int) -> None:
        if tokens > self._max_tokens:
            raise SampleTooLongError(f"the sample has {tokens} tokens, and the local trainer takes {self._max_tokens}")

    def _render(self, messages: list[dict[str, str]], *, add_generation_prompt: bool) -> str:
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=add_generation_prompt)
        )

    def _hide_special_tokens(self, text: str, keep: Sequence[str] = ()) -> str:
        """Mask each spelling of a special token, or a user could close the turn and forge the next one."""

        def masked(found: re.Match[str]) -> str:
            return found[0] if found[0] in keep else f"{self._mask}{self._spellings.index(found[0])}{self._mask}"

        return self._spelled.sub(masked, text)

    def _tokenize(self, rendered: str) -> list[int]:
        ids: list[int] = []
        for position, piece in enumerate(rendered.split(self._mask)):
            masked = position % 2 == 1
            text = self._spellings[int(piece)] if masked else piece
            ids += self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=masked, verbose=False)
        return ids
