"""The trainer and the Transformers engine on one GPU, beside plain PEFT: `python -m benchmarks.gpu`.

Needs no Ray and no downloads. Weights and tokens are random, so lengths are drawn instead: prompts of about
100 tokens, and answers of about 250 with a long tail.
"""

import argparse
import asyncio
import gc
import random
import tempfile
from functools import partial
from pathlib import Path

import peft
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.measure import flops, matmul_limit, now, paired
from reasonray.config.training import Train
from reasonray.core.records import Example
from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.start import start_engine
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.training import plan
from reasonray.training.adapters import lora_config
from reasonray.training.trainer import Trainer
from tests.support.examples import train
from tests.support.models import make_tokenizer

QWEN3 = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
SHAPES = {
    "0.6B": {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16},
    "4B": {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_attention_heads": 32},
}
STEP, STEPS, WARM_STEPS = 128, 4, 1
LONGEST = 512


def draw(tasks, samples):
    rng, examples = random.Random(0), []
    for task in range(tasks):
        prompt = rng.choices(range(QWEN3["vocab_size"]), k=round(rng.lognormvariate(4.6, 0.2)))
        for sample in range(samples):
            answer = rng.choices(range(QWEN3["vocab_size"]), k=min(LONGEST, round(rng.lognormvariate(5.45, 0.4))))
            mask, name = [False] * len(prompt) + [True] * len(answer), f"{task}-{sample}"
            examples.append(Example(name, name, str(task), 1, "generator", 1, prompt + answer, mask, len(prompt)))
    return examples


def padded(rows, value, side):
    tensors = [torch.tensor(row) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, True, value, side).cuda()


class Bench:
    def __init__(self, shape, folder):
        self.config, self.folder = AutoConfig.for_model("qwen3", **QWEN3, **SHAPES[shape]), folder
        self.model, self.limit = folder / "model", matmul_limit("cuda")
        with torch.device("cuda"):
            AutoModelForCausalLM.from_config(self.config, dtype=torch.bfloat16).save_pretrained(self.model)
        make_tokenizer().save_pretrained(self.model)
        self.examples, self.answers = draw(STEP * STEPS // 4, 4), draw(64, 8)
        groups = plan.group_rows([e.task_id for e in self.examples], [e.example_id for e in self.examples])
        self.steps = [[self.examples[row] for g in step for row in g] for step in plan.plan_steps(groups, STEP, 1, 1)]

    def load(self):
        return AutoModelForCausalLM.from_pretrained(self.model, dtype=torch.bfloat16, device_map="cuda")

    def measured(self, side, examples, passes):
        """MFU counts each prompt once, on every side."""
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        seconds, answers = side(), sum(sum(e.loss_mask) for e in examples)
        prompts = sum({e.task_id: e.prefix_length for e in examples}.values())
        return {
            "tokens/s": (answers if passes == 1 else sum(len(e.input_ids) for e in examples)) / seconds,
            "% MFU": 100 * flops(self.config, prompts + answers, answers, passes) / seconds / self.limit,
            "GiB": torch.cuda.max_memory_allocated() / 2**30,
        }

    def training(self, side):
        return partial(self.measured, side, [e for step in self.steps[WARM_STEPS:] for e in step], 2)

    def sampling(self, side):
        return partial(self.measured, side, self.answers, 1)

    def trainer(self, **settings):
        times, trainer = [], Trainer(Store(str(self.folder)), torch.device("cuda", 0))
        settings |= {"batch_size": STEP, "epochs": 1, "report": lambda _: times.append(now())}
        train(self.model, self.folder, "adapter", self.examples, trainer=trainer, **settings)
        return times[-1] - times[WARM_STEPS - 1]

    def peft_loop(self, batch, by_length=False):
        base = self.load()
        model = peft.get_peft_model(base, lora_config(base, Train()), autocast_adapter_dtype=False).train()
        times = []
        trainable = [p for p in model.parameters() if p.requires_grad]
        optimizer = torch.optim.AdamW(trainable, 5e-4, fused=True)
        for step in self.steps:
            step = sorted(step, key=lambda e: len(e.input_ids)) if by_length else step
            targets = sum(sum(e.loss_mask) for e in step)
            for start in range(0, len(step), batch):
                examples = step[start : start + batch]
                ids, mask = (padded([vars(e)[key] for e in examples], 0, "right") for key in ("input_ids", "loss_mask"))
                labels = ids.masked_fill(~mask, -100)
                model(input_ids=ids, labels=labels, num_items_in_batch=targets, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(trainable, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            times.append(now())
        return times[-1] - times[WARM_STEPS - 1]

    def engine(self, batch):
        engine = start_engine(EngineSpec("transformers", Weights(str(self.model)), 1024, batch, gpus=1))
        requests = [
            Request(tuple(e.input_ids[: e.prefix_length]), sum(e.loss_mask), 0.8, adapter="a") for e in self.answers
        ]

        async def sample():
            await engine.load("a", self.folder / "adapter")
            started = now()
            await asyncio.gather(*(engine.generate(request, [seed]) for seed, request in enumerate(requests)))
            return now() - started

        return asyncio.run(sample())

    def generate(self, batch):
        model = peft.PeftModel.from_pretrained(self.load(), self.folder / "adapter").merge_and_unload()
        started = now()
        for start in range(0, len(self.answers), batch):
            examples = self.answers[start : start + batch]
            ids = padded([e.input_ids[: e.prefix_length] for e in examples], -1, "left")
            settings = {"do_sample": True, "temperature": 0.8, "top_k": 0, "pad_token_id": 0}
            longest = max(sum(e.loss_mask) for e in examples)
            model.generate(ids.clamp(min=0), attention_mask=ids >= 0, max_new_tokens=longest, **settings)
        return now() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    torch.backends.cuda.enable_cudnn_sdp(False)  # as reasonray does; it is faster for the peers too
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder:
            bench, batch = Bench(shape, Path(folder)), {"0.6B": 16, "4B": 8}[shape]
            print(f"{torch.cuda.get_device_name()}, {bench.limit / 1e12:.0f} TFLOP/s; the shape of Qwen3-{shape}")
            sides = {"reasonray": bench.trainer, "PEFT": partial(bench.peft_loop, batch)}
            sides["PEFT, sorted by length"] = partial(bench.peft_loop, batch, by_length=True)
            paired("Training", {name: bench.training(side) for name, side in sides.items()}, options.runs)
            sides = {"reasonray": partial(bench.engine, 512), "generate()": partial(bench.generate, 512)}
            paired("Sampling", {name: bench.sampling(side) for name, side in sides.items()}, options.runs)


if __name__ == "__main__":
    main()
