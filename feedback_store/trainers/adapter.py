"""The weights that `local` trains, with their optimizer."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from torch.nn.utils import clip_grad_norm_, parameters_to_vector
from transformers import PreTrainedModel

from ..errors import TrainerError

LORA_RANK = 16
LORA_ALPHA = 32
LORA_LAYERS = ("q_proj", "v_proj", "up_proj", "down_proj")
MAX_GRADIENT_NORM = 1.0

Tensors = dict[str, torch.Tensor]


class Adapter:
    """Its hundreds of small matrices are views of one vector, which is far quicker to update and to save."""

    def __init__(self, base: PreTrainedModel, name: str, device: torch.device, learning_rate: float) -> None:
        # Evaluation mode turns dropout off, which would blur scores and KTO's log-ratio. Gradients still flow.
        self.model = PeftModel(base, _lora_config(base, name)).to(device).eval()
        matrices = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._starts = list(accumulate((matrix.numel() for matrix in matrices), initial=0))
        self._vector = parameters_to_vector(matrices).detach()
        self._vector.grad = self._gradient = torch.zeros_like(self._vector)
        for matrix, start, end in zip(matrices, self._starts, self._starts[1:], strict=False):
            matrix.data = self._vector[start:end].view_as(matrix)
            matrix.grad = self._gradient[start:end].view_as(matrix)
        # These are views too, so they stay current. Left to decide on embeddings, PEFT asks the hub.
        self._weights = get_peft_model_state_dict(self.model, save_embedding_layers=False)
        self._optimizer = torch.optim.AdamW([self._vector], lr=learning_rate, fused=True)

    def descend(self, loss: torch.Tensor) -> None:
        if not torch.isfinite(loss):
            raise TrainerError(f"the loss is {loss.item()}")
        self._gradient.zero_()
        torch.autograd.backward(loss)
        if not torch.isfinite(clip_grad_norm_(self._vector, MAX_GRADIENT_NORM)):
            raise TrainerError("the gradient is not finite")
        self._optimizer.step()

    def weights(self) -> Tensors:
        """A copy on the CPU, made in one transfer, as each waits for the GPU."""
        flat = parameters_to_vector(self._weights.values()).cpu()
        pieces = flat.split([weight.numel() for weight in self._weights.values()])  # type: ignore[no-untyped-call]
        return {name: piece.view_as(like) for (name, like), piece in zip(self._weights.items(), pieces, strict=True)}

    def optimizer_state(self) -> Tensors:
        """A copy on the CPU. A name begins with the number of the first matrix that its tensor covers."""
        return {f"0.{slot}": value.to("cpu", copy=True) for slot, value in self._optimizer.state[self._vector].items()}

    def load(self, weights: Mapping[str, torch.Tensor], optimizer: Mapping[str, torch.Tensor]) -> None:
        if weights.keys() != self._weights.keys():
            raise TrainerError("its layers differ")
        set_peft_model_state_dict(self.model, dict(weights))
        state = {
            "step": torch.zeros(()),
            **{slot: torch.zeros(len(self._vector)) for slot in ("exp_avg", "exp_avg_sq")},
        }
        for key, value in optimizer.items():
            matrix, slot = key.split(".")
            start = 0 if slot == "step" else self._starts[int(matrix)]
            state[slot].view(-1)[start : start + value.numel()] = value.flatten()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": {0: state} if optimizer else {}})


def _lora_config(base: PreTrainedModel, name: str) -> LoraConfig:
    layers = {path.rpartition(".")[2] for path, _ in base.named_modules()}
    return LoraConfig(
        base_model_name_or_path=name,
        task_type="CAUSAL_LM",
        r=LORA_RANK,
        lora_alpha=LORA_ALPHA,
        target_modules=list(LORA_LAYERS) if layers.issuperset(LORA_LAYERS) else "all-linear",
    )
