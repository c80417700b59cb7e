"""The `local` trainer, made quick on a GPU, where a model this small spends its time launching kernels.

The arithmetic is the product's. Each forward pass is replayed from a CUDA graph, and checkpoints stay in memory.
"""

from collections.abc import Sequence
from itertools import takewhile

import torch

from feedback_store.pieces import pieces
from feedback_store.trainers.chat_tokens import Exchange
from feedback_store.trainers.checkpoint import Checkpoint
from feedback_store.trainers.local import LocalTrainer
from feedback_store.trainers.predicting import PackingPredictor

_WIDTH_STEP = 32
_ROWS_PER_BATCH = 50
_ROWS_PER_SCORING = 12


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
        self._predictor, self._points = _GraphedPredictor(self._adapter.model), {}

    def save(self, name: str) -> None:
        self._points[name] = self._adapter.weights()

    def restore(self, name: str) -> None:
        """Only the weights, as a run ends at its first pause."""
        self._restore(Checkpoint(0, 0, {}, self._points[name], {}))
        self._save(self._saved.step + 1, self._saved.kto_baseline)

    def _save(self, step: int, kto_baseline: float) -> None:
        self._saved = Checkpoint(step, kto_baseline, {}, {}, {}, self._name)


class _GraphedPredictor(PackingPredictor):
    def __init__(self, model) -> None:
        super().__init__(model)
        self._graphs, self._trained = {}, next(one for one in model.parameters() if one.requires_grad)

    @torch.no_grad()
    def generate(self, prompts: Sequence[list[int]], tokens: int, stops: list[int]) -> list[list[int]]:
        if len(prompts) > _ROWS_PER_BATCH:
            return [row for some in pieces(prompts, _ROWS_PER_BATCH) for row in self.generate(some, tokens, stops)]
        given = [*prompts, *prompts[:1] * (_ROWS_PER_BATCH - len(prompts))]
        ids, rows = self._padded(given, tokens), torch.arange(len(given), device=self.device)
        ends = torch.tensor([len(row) for row in given], device=self.device)
        for made in range(tokens):
            ids[rows, ends + made] = self._to_logits(self._hidden(ids)[rows, ends + made - 1]).argmax(-1)
        said = (row[len(prompt) :][:tokens] for prompt, row in zip(prompts, ids.tolist(), strict=False))
        return [list(takewhile(lambda token: token not in stops, row)) for row in said]

    def _states(self, exchanges: Sequence[Exchange]) -> torch.Tensor:
        rows = [one.prompt + one.response for one in exchanges]
        hidden = self._hidden(
            self._padded(rows + rows[:1] * (0 if torch.is_grad_enabled() else -len(rows) % _ROWS_PER_SCORING))
        )
        return torch.cat(
            [own[len(one.prompt) - 1 :][: len(one.response)] for own, one in zip(hidden, exchanges, strict=False)]
        )

    def _padded(self, rows: list[list[int]], room: int = 0) -> torch.Tensor:
        """To one of a few widths, as each shape needs its own graph."""
        width = -(-(max(map(len, rows)) + room) // _WIDTH_STEP) * _WIDTH_STEP
        return torch.tensor([row + [0] * (width - len(row)) for row in rows], device=self.device)

    def _hidden(self, ids: torch.Tensor) -> torch.Tensor:
        # Turning the adapter off also freezes it.
        key = ids.shape, torch.is_grad_enabled(), self._trained.requires_grad
        if key not in self._graphs:
            self._graphs[key] = _capture(_Layers(self._base.model), ids)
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
