"""The `local` trainer: a LoRA adapter, trained in this process. It needs the `local` extra."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ..errors import RestoreFailedError, SampleTooLongError, TrainerError, describe
from .adapter import Adapter
from .chat_tokens import ChatEncoder, Exchange
from .checkpoint import AdapterFolder, Checkpoint
from .objectives import Sample, anchor_loss, hindsight_loss, kto_loss, weighted_sft_loss
from .predicting import predictor_for
from .protocol import Activity, Outcome, Replay

ANCHOR_TOKENS = 12
SURE = 0.7
"""The probability that a token needs. An answer that only just wins is lost under another wording, or the next step."""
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

        device = _best_device()
        with _as_trainer_error(f"cannot load the model {name}"):
            base = AutoModelForCausalLM.from_pretrained(name, dtype=dtype or _default_dtype(device))
            tokenizer = AutoTokenizer.from_pretrained(name)
            if not tokenizer.chat_template:
                raise TrainerError("it has no chat template; choose an instruction-tuned model")
            context = getattr(base.config, "max_position_embeddings", None) or max_tokens
            self._encoder = ChatEncoder(tokenizer, min(max_tokens, context))
            self._adapter = Adapter(base, name, device, learning_rate)

        self._predictor = predictor_for(self._adapter.model)
        self._last_scored: tuple[Exchange, torch.Tensor] | None = None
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
        """The share of the response's tokens, end of turn included, that the model is sure of."""
        with _as_trainer_error("cannot score"):
            exchange, self._last_scored = self._encoder.encode(prompt, response), None
            # If the test fails, a replay follows at once, and then needs only the backward pass.
            self._last_scored = exchange, next(self._predictor.logits([exchange]))
            return _share_sure(*self._last_scored)

    def score_all(self, pairs: Sequence[tuple[str, str]], /) -> list[float]:
        with _as_trainer_error("cannot score"), torch.no_grad():
            exchanges = [self._encoder.encode(*pair) for pair in pairs]
            return list(map(_share_sure, exchanges, self._predictor.logits(exchanges)))

    def answer(self, prompt: str, /) -> str:
        return self.answer_briefly(prompt, ANSWER_TOKENS)

    def answer_briefly(self, prompt: str, tokens: int, /) -> str:
        return self.answer_all([prompt], tokens)[0]

    def answer_untrained(self, prompt: str, /) -> str:
        with self._adapter.model.disable_adapter():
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
            made = self._predictor.generate(given, min(tokens, *rooms), self._encoder.stop_tokens)
        return list(map(self._encoder.decode, made))

    def _step(self, loss_and_baseline: Callable[[], tuple[torch.Tensor, float]]) -> Outcome:
        try:
            loss, kto_baseline = loss_and_baseline()
            self._last_scored = None
            self._adapter.descend(loss)
            self._save(self._saved.step + 1, kto_baseline)
        except SampleTooLongError:
            raise
        except Exception as error:  # Whatever it was, the rollback makes "failed" the truth.
            self._restore(self._saved)
            return Outcome("failed", error=_one_line(error))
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
        scored = self._last_scored
        logits = scored[1] if scored and scored[0] == exchange else next(self._predictor.logits([exchange]))
        return -torch.nn.functional.cross_entropy(logits, torch.tensor(exchange.response, device=logits.device))

    def _reference(self, sample: Sample, response: str) -> torch.Tensor:
        self._last_scored = None
        with torch.no_grad(), self._adapter.model.disable_adapter():
            return self._policy(sample, response)

    def _drift(self, samples: list[Sample]) -> torch.Tensor:
        whole = [self._encoder.encode(sample["prompt"], sample["response"]) for sample in samples]
        starts = [Exchange(exchange.prompt, exchange.response[:ANCHOR_TOKENS]) for exchange in whole]
        reference = self._predictor.reference_logits(starts)
        logits = torch.cat(list(self._predictor.logits(starts)))
        return anchor_loss(logits, reference, [len(start.response) for start in starts])

    def _save(self, step: int, kto_baseline: float) -> None:
        adapter = self._adapter
        config = adapter.model.active_peft_config.to_dict()
        checkpoint = Checkpoint(step, kto_baseline, config, adapter.weights(), adapter.optimizer_state(), self._name)
        self._folder.save(checkpoint)
        self._saved = checkpoint

    def _restore(self, checkpoint: Checkpoint) -> None:
        self._last_scored = None
        self._adapter.load(checkpoint.weights, checkpoint.optimizer)


def _share_sure(exchange: Exchange, logits: torch.Tensor) -> float:
    sure = logits.detach().softmax(dim=-1)[range(len(logits)), exchange.response] >= SURE
    return int(sure.sum()) / len(sure)


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _default_dtype(device: torch.device) -> torch.dtype:
    native_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native_bfloat16 else torch.float32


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
