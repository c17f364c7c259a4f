"""TRL's `GRPOTrainer` on the demo's word problems: `python -m benchmarks.trl_grpo FOLDER LEARNING_RATE SEED`.

It is the peer in `benchmarks.grpo`, and gets the same model, prompts, grader, batch, adapter and number format.
"""

import json
import sys
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.peers import load
from reasonray import Task
from reasonray.envs.math import Math

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASKS = Path(__file__).parents[1] / "jobs/data/word_problems_train.jsonl"
STEPS = 32
TASKS_PER_STEP = 2
SAMPLES = 8
MAX_TOKENS = 40


class Clock(TrainerCallback):
    def __init__(self):
        self.times = []

    def on_train_begin(self, *_, **__):
        self.times.append(time.perf_counter())

    on_step_end = on_train_begin


def train(folder, learning_rate, seed):
    model, tokenizer = load(MODEL)
    grader = Math()

    def reward(completions, completion_ids, question, answer, **_):
        """As in reasonray, a reply that was cut off earns nothing."""
        rewards = []
        for (message,), ids, asked, gold in zip(completions, completion_ids, question, answer, strict=True):
            verdict = grader.grade(Task("", asked, str(gold)), message["content"])
            rewards.append(verdict.reward if ids[-1] == tokenizer.eos_token_id else 0.0)
        return rewards

    rows = [json.loads(line) for line in TASKS.read_text().splitlines()]
    for row in rows:
        row["prompt"] = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row["question"]}]
    settings = GRPOConfig(
        str(folder),
        max_steps=STEPS,
        learning_rate=learning_rate,
        per_device_train_batch_size=TASKS_PER_STEP * SAMPLES,
        num_generations=SAMPLES,
        max_completion_length=MAX_TOKENS,
        seed=seed,
        gradient_checkpointing=False,  # its default would cost it a forward pass
        use_cpu=True,
        bf16=model.dtype == torch.bfloat16,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    clock = Clock()
    trainer = GRPOTrainer(
        model,
        reward,
        settings,
        Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=lora,
        callbacks=[clock],
    )
    trainer.train()
    trainer.model.save_pretrained(folder / "adapter")
    pace = {"episodes": STEPS * TASKS_PER_STEP * SAMPLES, "seconds": clock.times[-1] - clock.times[0]}
    (folder / "pace.json").write_text(json.dumps(pace))


if __name__ == "__main__":
    train(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
