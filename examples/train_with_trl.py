"""Takes a training step on an export with TRL: python train_with_trl.py kto|sft|dpo FILE [MODEL]"""

import sys

from datasets import load_dataset
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, SFTConfig, SFTTrainer

kind, file, model = [*sys.argv[1:], "HuggingFaceTB/SmolLM2-135M-Instruct"][:3]
Trainer, Config = {"kto": (KTOTrainer, KTOConfig), "sft": (SFTTrainer, SFTConfig), "dpo": (DPOTrainer, DPOConfig)}[kind]
# KTO takes rows in order, and a batch should mix both labels.
rows = load_dataset("json", data_files=file, split="train").shuffle(seed=0)
config = Config(f"trl-{kind}", max_steps=1, per_device_train_batch_size=4, bf16=False, report_to="none")
print("loss", Trainer(model=model, args=config, train_dataset=rows).train().training_loss)
