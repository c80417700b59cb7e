"""The `local` trainer, made quick on a GPU, where a model this small spends its time launching kernels.

The arithmetic is the product's. Each forward pass is replayed from a CUDA graph, and checkpoints stay in memory.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from feedback_store.trainers.chat_tokens import Exchange
from feedback_store.trainers.checkpoint import Checkpoint
from feedback_store.trainers.local import LocalTrainer

_WIDTH_STEP = 32
_ROWS_PER_BATCH = 50


class _Layers(torch.nn.Module):
    """A Llama model without its output layer, and without the look at its input that a graph cannot hold."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.model.embed_tokens(ids)
        rotations = self.model.rotary_emb(hidden, torch.arange(ids.shape[1], device=ids.device)[None])
        for layer in self.model.layers:
            hidden = layer(hidden, attention_mask=None, position_embeddings=rotations)
        return self.model.norm(hidden)


class GraphedTrainer(LocalTrainer):
    def __init__(self, *arguments, **options) -> None:
        super().__init__(*arguments, **options)
        self._llama = self._model.get_base_model()
        self._graphs, self._points = {}, {}

    def save(self, name: str) -> None:
        self._points[name] = {key: weight.clone() for key, weight in self._weights.items()}

    def restore(self, name: str) -> None:
        """Only the weights, as a run ends at its first pause."""
        self._restore(replace(self._saved, weights=self._points[name]))
        self._save(self._saved.step + 1, self._saved.kto_baseline)

    def _save(self, step: int, kto_baseline: float) -> None:
        self._saved = Checkpoint(step, kto_baseline, {}, self._weights, {}, self._name)

    def _response_logits(self, exchanges: Sequence[Exchange]) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self._hidden(self._padded([one.prompt + one.response for one in exchanges]))
        spans = [own[len(one.prompt) - 1 :][: len(one.response)] for own, one in zip(hidden, exchanges, strict=True)]
        targets = torch.tensor([token for one in exchanges for token in one.response], device=self._device)
        return self._llama.lm_head(torch.cat(spans)).float(), targets

    @torch.no_grad()
    def _generate(self, prompts: Sequence[str], tokens: int) -> list[str]:
        if len(prompts) > _ROWS_PER_BATCH:
            return self._generate(prompts[:_ROWS_PER_BATCH], tokens) + self._generate(prompts[_ROWS_PER_BATCH:], tokens)
        given = [self._encoder.encode_prompt(prompt)[0] for prompt in prompts]
        given += given[:1] * (_ROWS_PER_BATCH - len(given))
        ids, rows = self._padded(given, tokens), torch.arange(len(given), device=self._device)
        ends = torch.tensor([len(row) for row in given], device=self._device)
        for made in range(tokens):
            ids[rows, ends + made] = self._llama.lm_head(self._hidden(ids)[rows, ends + made - 1]).argmax(-1)
        stops, responses = self._encoder.stop_tokens, []
        for prompt, row in zip(given[: len(prompts)], ids.tolist(), strict=False):
            said = [*row[len(prompt) :][:tokens], stops[0]]
            responses.append(self._encoder.decode(said[: min(map(said.index, set(stops) & set(said)))]))
        return responses

    def _padded(self, rows: list[list[int]], room: int = 0) -> torch.Tensor:
        """To one of a few widths, as each shape needs its own graph."""
        width = -(-(max(map(len, rows)) + room) // _WIDTH_STEP) * _WIDTH_STEP
        return torch.tensor([row + [0] * (width - len(row)) for row in rows], device=self._device)

    def _hidden(self, ids: torch.Tensor) -> torch.Tensor:
        # Turning the adapter off also freezes it.
        key = ids.shape, torch.is_grad_enabled(), self._parameters[0].requires_grad
        if key not in self._graphs:
            self._graphs[key] = _capture(_Layers(self._llama.model), ids)
        return self._graphs[key](ids)


def _capture(layers: _Layers, example: torch.Tensor):
    ids = example.clone()
    if torch.is_grad_enabled():
        return torch.cuda.make_graphed_callables(layers, (ids,), num_warmup_iters=1)
    layers(ids)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hidden = layers(ids)

    def run(given: torch.Tensor) -> torch.Tensor:
        ids.copy_(given)
        graph.replay()
        return hidden

    return run
