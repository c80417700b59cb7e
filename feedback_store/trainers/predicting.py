"""Runs the model: its predictions for given responses, and its own greedy ones."""

import inspect
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

import torch
from peft import PeftModel
from transformers import GenerationConfig

from .chat_tokens import Exchange

# A mask alone decides what their tokens see, and one linear layer turns their last states into logits.
_PACKABLE = ("llama", "mistral", "qwen2", "qwen3")
_TOKENS_PER_PASS = 768
_REFERENCES_KEPT = 512


class Predictor:
    """For any causal language model."""

    def __init__(self, model: PeftModel) -> None:
        self._model = model
        self._base: Any = model.get_base_model()
        self.device = next(model.parameters()).device
        self._takes = inspect.signature(self._base.forward).parameters

    def logits(self, exchanges: Sequence[Exchange]) -> Iterator[torch.Tensor]:
        """For each exchange, those that predict the tokens of its response."""
        for exchange in exchanges:
            row = exchange.prompt + exchange.response[:-1]
            # Positions and not a count: a count slices the hidden states, and torch then copies the whole output layer.
            kept = torch.arange(len(exchange.prompt) - 1, len(row), device=self.device)
            options = {"logits_to_keep": kept} if "logits_to_keep" in self._takes else {}
            found = self._model(input_ids=torch.tensor([row], device=self.device), use_cache=False, **options)
            yield found.logits[0, -len(kept) :].float()

    def reference_logits(self, exchanges: Sequence[Exchange]) -> torch.Tensor:
        """With the adapter off, one response after another. It is meant for short ones that come up again."""
        with torch.no_grad(), self._model.disable_adapter():
            return torch.cat(list(self.logits(exchanges)))

    def generate(self, prompts: Sequence[list[int]], tokens: int, stops: list[int]) -> list[list[int]]:
        """In one batch. A response that ends early is filled up with a stop token."""
        shared, cache = self._read_shared_start(prompts)
        width, rests = max(map(len, prompts)), [row[len(shared) :] for row in prompts]
        gaps = [width - len(row) for row in prompts]
        rows = [shared + stops[:1] * gap + rest for gap, rest in zip(gaps, rests, strict=True)]
        seen = [[1] * len(shared) + [0] * gap + [1] * len(rest) for gap, rest in zip(gaps, rests, strict=True)]
        ids, mask = torch.tensor([rows, seen], device=self.device)
        # A model's own settings may penalise repetition, and then this would not be what a score measures.
        greedy = GenerationConfig(  # type: ignore[no-untyped-call]
            max_new_tokens=tokens, do_sample=False, repetition_penalty=1.0, eos_token_id=stops, pad_token_id=stops[0]
        )
        made = self._base.generate(input_ids=ids, attention_mask=mask, generation_config=greedy, **cache)
        return list(made[:, width:].tolist())

    def _read_shared_start(self, prompts: Sequence[list[int]]) -> tuple[list[int], dict[str, Any]]:
        """The tokens that need not be read for each prompt, and the arguments that tell `generate` of them."""
        return [], {}


class PackingPredictor(Predictor):
    """Lays exchanges end to end in one row, so that nothing is padded and the system prompt is read once."""

    def __init__(self, model: PeftModel) -> None:
        super().__init__(model)
        # States are a hundredth the size of logits.
        self._reference_states = lru_cache(_REFERENCES_KEPT)(self._states_without_adapter)

    def logits(self, exchanges: Sequence[Exchange]) -> Iterator[torch.Tensor]:
        for some in _passes(exchanges):
            yield from torch.split(self._to_logits(self._states(some)), [len(exchange.response) for exchange in some])

    def reference_logits(self, exchanges: Sequence[Exchange]) -> torch.Tensor:
        states = [self._reference_states(tuple(one.prompt), tuple(one.response)) for one in exchanges]
        return self._to_logits(torch.cat(states))

    @torch.no_grad()
    def _read_shared_start(self, prompts: Sequence[list[int]]) -> tuple[list[int], dict[str, Any]]:
        shared = _common_start([prompt[:-1] for prompt in prompts])
        if len(prompts) == 1 or not shared:
            return [], {}
        name = "cache" if "cache" in self._takes else "past_key_values"  # transformers 5 renames it
        cache = self._base.model(input_ids=torch.tensor([shared], device=self.device), use_cache=True)[name]
        cache.batch_repeat_interleave(len(prompts))
        return shared, {name: cache}

    def _states_without_adapter(self, prompt: tuple[int, ...], response: tuple[int, ...]) -> torch.Tensor:
        with torch.no_grad(), self._model.disable_adapter():
            return self._states([Exchange(list(prompt), list(response))])

    def _to_logits(self, states: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._base.get_output_embeddings()(states)
        return logits.float()

    def _states(self, exchanges: Sequence[Exchange]) -> torch.Tensor:
        """The last hidden states that predict each response's tokens, one response after another."""
        shared = _common_start([exchange.prompt[:-1] for exchange in exchanges])
        tokens, positions, owners = list(shared), list(range(len(shared))), [0] * len(shared)
        predicting: list[int] = []
        for number, exchange in enumerate(exchanges, 1):
            own = exchange.prompt[len(shared) :] + exchange.response[:-1]
            tokens += own
            positions += range(len(shared), len(shared) + len(own))
            owners += [number] * len(own)
            predicting += range(len(tokens) - len(exchange.response), len(tokens))
        ids, places, owner = torch.tensor([tokens, positions, owners], device=self.device)
        mask = self._own_and_shared(owner) if len(exchanges) > 1 else None
        found = self._base.model(input_ids=ids[None], position_ids=places[None], attention_mask=mask, use_cache=False)
        states: torch.Tensor = found.last_hidden_state[0, predicting]
        return states

    def _own_and_shared(self, owner: torch.Tensor) -> torch.Tensor:
        """A token sees the earlier tokens of its own exchange, and the shared start, which has the owner 0."""
        seen = ((owner[:, None] == owner) | (owner == 0)).tril()
        mask = torch.zeros(1, 1, *seen.shape, dtype=self._base.dtype, device=self.device)
        return mask.masked_fill(~seen, torch.finfo(mask.dtype).min)


def predictor_for(model: PeftModel) -> Predictor:
    config: Any = model.get_base_model().config
    has_short_window = (getattr(config, "sliding_window", None) or _TOKENS_PER_PASS) < _TOKENS_PER_PASS
    return PackingPredictor(model) if config.model_type in _PACKABLE and not has_short_window else Predictor(model)


def _common_start(rows: list[list[int]]) -> list[int]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))]


def _passes(exchanges: Sequence[Exchange]) -> Iterator[list[Exchange]]:
    """A mask grows with the square of its row, so long exchanges go alone."""
    some: list[Exchange] = []
    for exchange in exchanges:
        if some and sum(len(one.prompt) + len(one.response) for one in (*some, exchange)) > _TOKENS_PER_PASS:
            yield some
            some = []
        some.append(exchange)
    yield some
