"""The `local` trainer: a LoRA adapter, trained in this process. It needs the `local` extra."""

import inspect
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from feedback_store.errors import TrainerError, describe
from feedback_store.trainers.chat_tokens import ChatEncoder
from feedback_store.trainers.checkpoint import AdapterFolder, Checkpoint
from feedback_store.trainers.objectives import hindsight_loss, kto_loss, weighted_sft_loss
from feedback_store.trainers.protocol import Activity, Outcome, Replay

LORA_RANK = 16
LORA_ALPHA = 32
LORA_LAYERS = ("q_proj", "v_proj", "up_proj", "down_proj")
MAX_GRADIENT_NORM = 1.0


class LocalTrainer:
    """Trains one step per replay, and saves it before it reports it.

    `model` is a hub name or a folder. `dtype` is that of the frozen base model; the adapter is always float32.
    """

    def __init__(
        self,
        model: str,
        adapter_dir: Path,
        *,
        learning_rate: float = 3e-4,
        max_tokens: int = 2048,
        dtype: torch.dtype | None = None,
    ) -> None:
        # An absolute path still names the same model after a restart in another directory.
        name = str(Path(model).resolve()) if Path(model).is_dir() else model
        self._folder = AdapterFolder(adapter_dir)
        saved = self._folder.load()
        if saved and (made_for := saved.config.get("base_model_name_or_path")) != name:
            raise TrainerError(f"the adapter in {adapter_dir} was made for {made_for}, not {name}; choose another")

        self._device = _best_device()
        with _as_trainer_error(f"cannot load the model {name}"):
            base = AutoModelForCausalLM.from_pretrained(name, dtype=dtype or _default_dtype(self._device))
            tokenizer = AutoTokenizer.from_pretrained(name)
            if not tokenizer.chat_template:
                raise TrainerError("it has no chat template; choose an instruction-tuned model")
            context = getattr(base.config, "max_position_embeddings", None) or max_tokens
            self._encoder = ChatEncoder(tokenizer, min(max_tokens, context))
            self._can_skip_logits = "logits_to_keep" in inspect.signature(base.forward).parameters
            # Evaluation mode turns dropout off, which would blur scores and KTO's log-ratio. Gradients still flow.
            self._model = PeftModel(base, _lora_config(base, name)).to(self._device).eval()

        self._parameters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        # These share the parameters' memory, so they stay current. Left to decide on embeddings, PEFT asks the hub.
        self._weights = get_peft_model_state_dict(self._model, save_embedding_layers=False)
        self._optimizer = torch.optim.AdamW(self._parameters, lr=learning_rate, fused=True)
        if saved:
            with _as_trainer_error(f"the adapter in {adapter_dir} does not fit {name}"):
                self._restore(saved)
            self._saved = saved
        else:
            self._save(step=0, kto_baseline=0.0)

    def activity(self) -> Activity:
        return Activity()

    def train(self, replay: Replay, /) -> Outcome:
        try:
            loss, kto_baseline = self._loss(replay)
            if not torch.isfinite(loss):
                raise TrainerError(f"the loss is {loss.item()}")
            torch.autograd.backward(loss)
            if not torch.isfinite(torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)):
                raise TrainerError("the gradient is not finite")
            self._optimizer.step()
            self._save(self._saved.step + 1, kto_baseline)
        except Exception as error:  # Whatever it was, the rollback makes "failed" the truth.
            self._restore(self._saved)
            return Outcome("failed", error=_one_line(error))
        finally:
            self._optimizer.zero_grad()
        return Outcome("trained", loss=loss.item())

    def score(self, prompt: str, response: str, /) -> float:
        """The share of the response's tokens, end of turn included, that are the model's first choice."""
        with _as_trainer_error("cannot score"), torch.no_grad():
            logits, targets = self._response_logits(prompt, response)
        return int((logits.argmax(dim=-1) == targets).sum()) / len(targets)

    def log_likelihood(self, prompt: str, response: str, /) -> float:
        """The mean log-probability of the response's tokens."""
        with _as_trainer_error("cannot score"), torch.no_grad():
            return self._policy(prompt, response).item()

    def _loss(self, replay: Replay) -> tuple[torch.Tensor, float]:
        """The loss, and the KTO baseline to keep if the step succeeds."""
        baseline = self._saved.kto_baseline
        match replay.objective:
            case "weighted_sft":
                return weighted_sft_loss(replay.samples, self._policy), baseline
            case "coh":
                return hindsight_loss(replay.samples, self._policy), baseline
            case "kto":
                return kto_loss(replay.samples, self._policy, self._reference, baseline)
        raise TrainerError(f"the local trainer has no objective {replay.objective!r}")

    def _policy(self, prompt: str, response: str) -> torch.Tensor:
        return -torch.nn.functional.cross_entropy(*self._response_logits(prompt, response))

    def _reference(self, prompt: str, response: str) -> torch.Tensor:
        with torch.no_grad(), self._model.disable_adapter():
            return self._policy(prompt, response)

    def _response_logits(self, prompt: str, response: str) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits that predict each response token, and those tokens."""
        exchange = self._encoder.encode(prompt, response)
        tokens = torch.tensor(exchange.prompt + exchange.response, device=self._device)
        count = len(exchange.response)
        # Positions and not a count: a count slices the hidden states, and torch then copies the whole output layer.
        positions = torch.arange(len(exchange.prompt) - 1, len(tokens) - 1, device=self._device)
        options = {"logits_to_keep": positions} if self._can_skip_logits else {}
        logits = self._model(input_ids=tokens[None, :-1], use_cache=False, **options).logits
        return logits[0, -count:].float(), tokens[-count:]

    def _save(self, step: int, kto_baseline: float) -> None:
        optimizer = {
            f"{index}.{slot}": value
            for index, slots in self._optimizer.state_dict()["state"].items()
            for slot, value in slots.items()
        }
        config = self._model.active_peft_config.to_dict()
        checkpoint = Checkpoint(step, kto_baseline, config, _copy_to_cpu(self._weights), _copy_to_cpu(optimizer))
        self._folder.save(checkpoint)
        self._saved = checkpoint

    def _restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.weights.keys() != self._weights.keys():
            raise TrainerError("its layers differ")
        set_peft_model_state_dict(self._model, dict(checkpoint.weights))
        state: dict[int, dict[str, Any]] = defaultdict(dict)
        # The optimizer updates in place what it is given, and the checkpoint must stay as it is.
        for key, value in _copy_to_cpu(checkpoint.optimizer).items():
            index, slot = key.split(".")
            state[int(index)][slot] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _default_dtype(device: torch.device) -> torch.dtype:
    native_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bfloat16 else torch.float32


def _lora_config(base: PreTrainedModel, name: str) -> LoraConfig:
    layers = {path.rpartition(".")[2] for path, _ in base.named_modules()}
    return LoraConfig(
        base_model_name_or_path=name,
        task_type="CAUSAL_LM",
        r=LORA_RANK,
        lora_alpha=LORA_ALPHA,
        target_modules=list(LORA_LAYERS) if layers.issuperset(LORA_LAYERS) else "all-linear",
    )


def _copy_to_cpu(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def _one_line(error: Exception) -> str:
    return describe(error).strip().partition("\n")[0]


@contextmanager
def _as_trainer_error(action: str) -> Iterator[None]:
    """torch, transformers and the hub client share no base class for their errors."""
    try:
        yield
    except Exception as error:
        raise TrainerError(f"{action}: {_one_line(error)}") from error
