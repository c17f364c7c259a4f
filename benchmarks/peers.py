"""What a user would write instead: `generate()`, `SFTTrainer`, and a ReST script made of the two."""

import copy
import tempfile
import time

import torch
from datasets import Dataset
from math_verify import parse, verify
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from benchmarks.measure import CPU_DTYPE


def load(name, dtype=CPU_DTYPE):
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), AutoTokenizer.from_pretrained(name)


def generate(model, tokenizer, prompts, max_tokens, temperature, batch, min_tokens=None):
    """One answer's tokens for each prompt, with its end token."""
    answers, order = {}, sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    sampling = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    for start in range(0, len(order), batch):
        rows = order[start : start + batch]
        inputs = tokenizer.pad({"input_ids": [prompts[i] for i in rows]}, padding_side="left", return_tensors="pt")
        output = model.generate(**inputs, min_new_tokens=min_tokens, max_new_tokens=max_tokens, **sampling)
        for i, ids in zip(rows, output[:, inputs.input_ids.shape[1] :].tolist(), strict=True):
            answers[i] = ids[: ids.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in ids else ids
    return [answers[i] for i in range(len(prompts))]


def fine_tune(model, tokenizer, pairs, batch, epochs, micro_batch=1):
    """LoRA on (prompt, answer) tokens. Returns the model, and the seconds that the steps took.

    On a CPU, only one example to a pass is free of padding: TRL's packing needs FlashAttention to be right.
    """
    from trl import SFTConfig, SFTTrainer

    times = []

    class Clock(TrainerCallback):
        def on_train_begin(self, *_, **__):
            times.append(time.perf_counter())

        on_step_end = on_train_begin

    rows = [{"input_ids": p + a, "completion_mask": [0] * len(p) + [1] * len(a)} for p, a in pairs]
    with tempfile.TemporaryDirectory() as folder:
        settings = SFTConfig(
            folder,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=batch // micro_batch,
            num_train_epochs=epochs,
            learning_rate=5e-4,
            lr_scheduler_type="linear",
            completion_only_loss=True,
            train_sampling_strategy="group_by_length" if micro_batch > 1 else "random",
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=model.dtype == torch.bfloat16,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
        data = Dataset.from_list(rows)
        trainer = SFTTrainer(model, settings, None, data, None, tokenizer, peft_config=lora, callbacks=[Clock()])
        trainer.train()
    return trainer.model.eval(), times[-1] - times[0]


def rest(name, train, held_out, rounds, samples, max_tokens, batch, most):
    """The same work as a reasonray job. A task is its prompt's tokens and its answer.

    Returns the tokens written and the examples kept, and then the tokens and seconds of the last round's sampling.
    """
    base, tokenizer = load(name)
    model, kept, written = base, {}, 0

    def best_answers(tasks, copies, temperature):
        nonlocal written
        prompts = [prompt for prompt, _ in tasks for _ in range(copies)]
        answers, best = generate(model, tokenizer, prompts, max_tokens, temperature, batch), []
        written += sum(map(len, answers))
        for i, (prompt, gold) in enumerate(tasks):
            finished = [ids for ids in answers[i * copies : (i + 1) * copies] if ids[-1] == tokenizer.eos_token_id]
            finished.sort(key=lambda ids: not verify(parse(gold), parse(tokenizer.decode(ids[:-1]))))
            best += [(prompt, ids) for ids in finished[:most]]
        return best

    best_answers(held_out, 1, 0)
    for _ in range(rounds):
        before, started = written, time.perf_counter()
        kept |= {(*prompt, *ids): (prompt, ids) for prompt, ids in best_answers(train, samples, 0.8)}
        last = written - before, time.perf_counter() - started
        if kept:
            model = fine_tune(copy.deepcopy(base), tokenizer, kept.values(), 4, 1)[0].merge_and_unload()
        best_answers(held_out, 1, 0)
    return written, len(kept), *last
