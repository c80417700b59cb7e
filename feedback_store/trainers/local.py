"""The `local` trainer: a LoRA adapter, trained in this process. It needs the `local` extra."""

import inspect
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig, PreTrainedModel

from feedback_store.errors import RestoreFailedError, SampleTooLongError, TrainerError, describe
from feedback_store.trainers.chat_tokens import ChatEncoder, Exchange
from feedback_store.trainers.checkpoint import AdapterFolder, Checkpoint
from feedback_store.trainers.objectives import Sample, anchor_loss, hindsight_loss, kto_loss, weighted_sft_loss
from feedback_store.trainers.protocol import Activity, Outcome, Replay

LORA_RANK = 16
LORA_ALPHA = 32
LORA_LAYERS = ("q_proj", "v_proj", "up_proj", "down_proj")
MAX_GRADIENT_NORM = 1.0
ANCHOR_TOKENS = 28
ANSWER_TOKENS = 256
REASONING_TOKENS = 1024


class LocalTrainer:
    """Takes one step for each replay and each anchor step, and saves it before it reports it.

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
        self._reasons = False
        self._name = saved.name if saved else uuid.uuid4().hex
        if saved:
            with _as_trainer_error(f"the adapter in {adapter_dir} does not fit {name}"):
                self._restore(saved)
            self._saved = saved
        else:
            self._save(step=0, kto_baseline=0.0)

    def activity(self) -> Activity:
        return Activity(steps=self._saved.step, keeps_weights=True, weights=self._name)

    def train(self, replay: Replay, /) -> Outcome:
        return self._step(lambda: self._loss(replay))

    def anchor(self, replay: Replay, /) -> Outcome:
        """The reference is the model with its adapter off."""
        return self._step(lambda: (self._drift(replay.samples), self._saved.kto_baseline))

    def score(self, prompt: str, response: str, /) -> float:
        """The share of the response's tokens, end of turn included, that are the model's first choice."""
        with _as_trainer_error("cannot score"), torch.no_grad():
            logits, targets = self._response_logits([self._encoder.encode(prompt, response)])
        return int((logits.argmax(dim=-1) == targets).sum()) / len(targets)

    def answer(self, prompt: str, /) -> str:
        return self.answer_briefly(prompt, ANSWER_TOKENS)

    def answer_briefly(self, prompt: str, tokens: int, /) -> str:
        return self.answer_all([prompt], tokens)[0]

    def answer_untrained(self, prompt: str, /) -> str:
        with self._model.disable_adapter():
            return self.answer(prompt)

    def answer_all(self, prompts: Sequence[str], tokens: int, /) -> list[str]:
        """Greedy responses of at most that many tokens, made in one batch. Reasoning gets room of its own."""
        responses = self._generate(prompts, tokens + (REASONING_TOKENS if self._reasons else 0))
        if not self._reasons and any(map(self._encoder.shows_reasoning, responses)):
            self._reasons = True
            return self.answer_all(prompts, tokens)
        return responses

    def log_likelihood(self, prompt: str, response: str, /) -> float:
        """The mean log-probability of the response's tokens."""
        with _as_trainer_error("cannot score"), torch.no_grad():
            return self._policy({"prompt": prompt}, response).item()

    def save(self, name: str, /) -> None:
        self._folder.save_point(name, self._saved)

    def restore(self, name: str, /) -> None:
        """It counts as a step, so that the count never falls."""
        try:
            point = self._folder.load_point(name)
            self._restore(point)
            self._save(self._saved.step + 1, point.kto_baseline)
        except Exception as error:
            self._restore(self._saved)
            raise RestoreFailedError(_one_line(error)) from error

    def _generate(self, prompts: Sequence[str], tokens: int) -> list[str]:
        with _as_trainer_error("cannot answer"):
            given, rooms = zip(*map(self._encoder.encode_prompt, prompts), strict=True)
            stops, width = self._encoder.stop_tokens, max(map(len, given))
            ids = torch.tensor([stops[:1] * (width - len(row)) + row for row in given], device=self._device)
            mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in given], device=self._device)
            # A model's own settings may penalise repetition, and then this would not be what `score` measures.
            greedy = GenerationConfig(  # type: ignore[no-untyped-call]
                max_new_tokens=min(tokens, *rooms),
                do_sample=False,
                repetition_penalty=1.0,
                eos_token_id=stops,
                pad_token_id=stops[0],
            )
            made = self._model.generate(input_ids=ids, attention_mask=mask, generation_config=greedy)  # type: ignore[no-untyped-call]
        return [self._encoder.decode(row) for row in made[:, width:].tolist()]

    def _step(self, loss_and_baseline: Callable[[], tuple[torch.Tensor, float]]) -> Outcome:
        try:
            loss, kto_baseline = loss_and_baseline()
            if not torch.isfinite(loss):
                raise TrainerError(f"the loss is {loss.item()}")
            torch.autograd.backward(loss)
            if not torch.isfinite(torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)):
                raise TrainerError("the gradient is not finite")
            self._optimizer.step()
            self._save(self._saved.step + 1, kto_baseline)
        except SampleTooLongError:
            raise
        except Exception as error:  # Whatever it was, the rollback makes "failed" the truth.
            self._restore(self._saved)
            return Outcome("failed", error=_one_line(error))
        finally:
            self._optimizer.zero_grad()
        return Outcome("trained", loss=loss.item())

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

    def _policy(self, sample: Sample, response: str) -> torch.Tensor:
        exchange = self._encoder.encode(sample["prompt"], response, sample.get("history", ()))
        return -torch.nn.functional.cross_entropy(*self._response_logits([exchange]))

    def _reference(self, sample: Sample, response: str) -> torch.Tensor:
        with torch.no_grad(), self._model.disable_adapter():
            return self._policy(sample, response)

    def _drift(self, samples: list[Sample]) -> torch.Tensor:
        whole = [self._encoder.encode(sample["prompt"], sample["response"]) for sample in samples]
        starts = [Exchange(exchange.prompt, exchange.response[:ANCHOR_TOKENS]) for exchange in whole]
        with torch.no_grad(), self._model.disable_adapter():
            reference, _ = self._response_logits(starts)
        return anchor_loss(self._response_logits(starts)[0], reference, [len(start.response) for start in starts])

    def _response_logits(self, exchanges: Sequence[Exchange]) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits that predict each response token, and those tokens, one response after another."""
        rows = [exchange.prompt + exchange.response[:-1] for exchange in exchanges]
        first, width = min(len(exchange.prompt) for exchange in exchanges) - 1, max(map(len, rows))
        # Padding at the end needs no mask, as no token attends to a later one.
        tokens = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=self._device)
        # Positions and not a count: a count slices the hidden states, and torch then copies the whole output layer.
        options = {"logits_to_keep": torch.arange(first, width, device=self._device)} if self._can_skip_logits else {}
        logits = self._model(input_ids=tokens, use_cache=False, **options).logits[:, first - width :]
        spans = [
            own[len(exchange.prompt) - 1 - first :][: len(exchange.response)]
            for own, exchange in zip(logits, exchanges, strict=True)
        ]
        targets = [token for exchange in exchanges for token in exchange.response]
        return torch.cat(spans).float(), torch.tensor(targets, device=self._device)

    def _save(self, step: int, kto_baseline: float) -> None:
        optimizer = {
            f"{index}.{slot}": value
            for index, slots in self._optimizer.state_dict()["state"].items()
            for slot, value in slots.items()
        }
        config = self._model.active_peft_config.to_dict()
        checkpoint = Checkpoint(
            step, kto_baseline, config, _copy_to_cpu(self._weights), _copy_to_cpu(optimizer), self._name
        )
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
    """In one transfer, as each waits for the GPU. All that we save is float32."""
    if not tensors:
        return {}
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors.values()]).cpu()
    pieces = torch.split(flat, [tensor.numel() for tensor in tensors.values()])
    return {
        name: piece.view(tensor.shape).clone() for (name, tensor), piece in zip(tensors.items(), pieces, strict=True)
    }


def _one_line(error: Exception) -> str:
    return describe(error).strip().partition("\n")[0]


@contextmanager
def _as_trainer_error(action: str) -> Iterator[None]:
    """torch, transformers and the hub client share no base class for their errors."""
    try:
        yield
    except SampleTooLongError:
        raise
    except Exception as error:
        raise TrainerError(f"{action}: {_one_line(error)}") from error
