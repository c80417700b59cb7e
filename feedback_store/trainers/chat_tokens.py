"""Turns a prompt and a response into the tokens that a server would see, using the model's chat template."""

import re
import uuid
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from feedback_store.errors import TrainerError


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

    def encode(self, prompt: str, response: str) -> Exchange:
        question = {"role": "user", "content": self._hide_special_tokens(prompt)}
        answer = {"role": "assistant", "content": self._hide_special_tokens(response)}
        opening = self._render([question], add_generation_prompt=True)
        whole = self._render([question, answer], add_generation_prompt=False)
        if whole.startswith(opening):
            # A server stops at the end-of-turn token, so the line break that follows is not the model's to learn.
            reply = whole.removeprefix(opening).rstrip()
        else:
            # Reasoning models open a turn with text that their template leaves out of past turns.
            reply = f"{answer['content']}{self._tokenizer.eos_token or ''}"

        prompt_ids, all_ids = self._tokenize(opening), self._tokenize(opening + reply)
        merged_across_the_join = all_ids[: len(prompt_ids)] != prompt_ids
        response_ids = self._tokenize(reply) if merged_across_the_join else all_ids[len(prompt_ids) :]
        length = len(prompt_ids) + len(response_ids)
        if length > self._max_tokens:
            raise TrainerError(f"the sample has {length} tokens, and the local trainer takes {self._max_tokens}")
        return Exchange(prompt_ids, response_ids)

    def _render(self, messages: list[dict[str, str]], *, add_generation_prompt: bool) -> str:
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=add_generation_prompt)
        )

    def _hide_special_tokens(self, text: str) -> str:
        """Mask each spelling of a special token, or a user could close the turn and forge the next one."""
        return self._spelled.sub(lambda found: f"{self._mask}{self._spellings.index(found[0])}{self._mask}", text)

    def _tokenize(self, rendered: str) -> list[int]:
        ids: list[int] = []
        for position, piece in enumerate(rendered.split(self._mask)):
            masked = position % 2 == 1
            text = self._spellings[int(piece)] if masked else piece
            ids += self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=masked, verbose=False)
        return ids
