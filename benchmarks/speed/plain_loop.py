"""The peer for teaching: what one would write with transformers and PEFT alone. It saves and stores nothing."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from feedback_store import Replay
from feedback_store.trainers.adapter import LORA_ALPHA, LORA_LAYERS, LORA_RANK, MAX_GRADIENT_NORM
from feedback_store.trainers.local import ANCHOR_TOKENS
from feedback_store.trainers.objectives import anchor_loss


class PlainLoop:
    """It has the methods of `local` that teaching calls, so it can be given the very same calls."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        lora = LoraConfig(task_type="CAUSAL_LM", r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules=list(LORA_LAYERS))
        self.model = get_peft_model(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), lora).eval()
        self.trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trained, lr=3e-4)

    def train(self, replay: Replay) -> None:
        [(prompt, response)] = map(self._tokens, replay.samples)
        labels = torch.tensor([[-100] * len(prompt) + response])
        self._step(self.model(input_ids=torch.tensor([prompt + response]), labels=labels).loss)

    def anchor(self, replay: Replay) -> None:
        chats = [(prompt, response[:ANCHOR_TOKENS]) for prompt, response in map(self._tokens, replay.samples)]
        rows = {"input_ids": [prompt + response for prompt, response in chats]}
        batch = self.tokenizer.pad(rows, padding_side="right", return_tensors="pt")

        def predictions() -> torch.Tensor:
            found = zip(self.model(**batch).logits, chats, strict=True)
            return torch.cat([row[len(prompt) - 1 :][: len(response)] for row, (prompt, response) in found])

        with torch.no_grad(), self.model.disable_adapter():
            reference = predictions()
        self._step(anchor_loss(predictions(), reference, [len(response) for _, response in chats]))

    def score(self, prompt: str, response: str) -> None:
        """It generates no more tokens than the wanted answer has."""
        self.answer_all([prompt], len(self._tokens({"prompt": prompt, "response": response})[1]))

    def score_all(self, pairs: list[tuple[str, str]]) -> None:
        for pair in pairs:
            self.score(*pair)

    def answer_all(self, prompts: list[str], tokens: int) -> None:
        for prompt in prompts:
            ids = torch.tensor([self._tokens({"prompt": prompt, "response": ""})[0]])
            self.model.generate(
                input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=tokens, do_sample=False
            )

    def _tokens(self, sample: dict[str, str]) -> tuple[list[int], list[int]]:
        question = [{"role": "user", "content": sample["prompt"]}]
        prompt = self.tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=True)
        return prompt["input_ids"], self.tokenizer.encode(sample["response"] + self.tokenizer.eos_token)

    def _step(self, loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.trained, MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
