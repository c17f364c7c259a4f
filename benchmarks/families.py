"""Agreement with eager Transformers, and speed beside a plain batched Transformers loop, for each kind of model.

    python -m benchmarks.families              # a tiny random model of each kind
    python -m benchmarks.families FOLDER       # each model folder in FOLDER
    python -m benchmarks.families --only gpt_oss lfm2

Speed is processor time on one thread, as the median ratio of runs made in pairs, so other work on the machine
changes it little. The exit status is 1 if a model fails or disagrees.
"""

import argparse
import asyncio
import copy
import gc
import random
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import peft
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from reasonray.config.training import Train
from reasonray.core.errors import first_line
from reasonray.core.records import Example, Policy
from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.transformers import TransformersEngine
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.training.gradients import Gradients
from reasonray.training.model import ModelBuilder
from reasonray.training.requests import Sft, TrainRequest
from reasonray.training.worker import Worker
from tests.support import models

TOLERANCE = 1e-3
PROMPTS = 8
SAMPLES = 4  # of each prompt
NEW_TOKENS = 32
PLAIN_BATCH = 8  # examples in a plain training pass: about as many tokens as the trainer's default pass has

COLUMNS = (
    "Model",
    "Engine",
    "Log-probabilities",
    "Time / plain",
    "Trainer",
    "Log-probabilities",
    "Gradient",
    "Time / plain",
)


def load_plain(folder, **settings):
    try:
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **settings)
    except ValueError:  # a model for images too
        return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, **settings)


def random_prompts():
    rng = random.Random(0)
    return [rng.choices(range(256), k=rng.randint(16, 40)) for _ in range(PROMPTS)]


def random_examples():
    rng = random.Random(1)
    examples = []
    for task, prompt in enumerate(random_prompts()):
        for sample in range(SAMPLES):
            reply = rng.choices(range(256), k=rng.randint(NEW_TOKENS // 2, NEW_TOKENS + 8))
            name = f"{task}-{sample}"
            mask = [False] * len(prompt) + [True] * len(reply)
            examples.append(Example(name, name, str(task), 1, "generator", 1, prompt + reply, mask, len(prompt)))
    return examples


def time_ratio(run, plain_run, pairs):
    def seconds(function):
        gc.collect(1)
        started = time.process_time()
        function()
        return time.process_time() - started

    run()
    plain_run()
    return statistics.median(seconds(run) / seconds(plain_run) for _ in range(pairs))


def sample(engine, requests):
    async def together():
        return await asyncio.gather(*(engine.generate(request, list(range(SAMPLES))) for request in requests))

    return asyncio.run(together())


@torch.no_grad()
def engine_gap(folder):
    """The largest difference in a log-probability, in a small batch whose rows keep joining and leaving."""
    eager = load_plain(folder, attn_implementation="eager")
    requests = [Request(tuple(prompt), 6 + 4 * index, 1.0) for index, prompt in enumerate(random_prompts())]
    with closing(TransformersEngine(EngineSpec("transformers", Weights(str(folder)), 512, max_batch=7))) as engine:
        groups = sample(engine, requests)
    gaps = []
    for request, completions in zip(requests, groups, strict=True):
        expected = models.stepwise_logprobs(eager, request.prompt_ids, completions[-1].token_ids)
        gaps.append((torch.tensor(completions[-1].logprobs) - expected).abs().max())
    return torch.stack(gaps).max().item()


def sampling_speed(folder, pairs):
    """Every sample is as long as the longest, which is the best case for `generate()`."""
    plain = load_plain(folder)
    plain.generation_config = transformers.GenerationConfig(
        do_sample=True, top_k=0, max_new_tokens=NEW_TOKENS, pad_token_id=0
    )
    prompts = random_prompts()
    rows = [torch.tensor(prompt) for prompt in prompts for _ in range(SAMPLES)]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    requests = [Request(tuple(prompt), NEW_TOKENS, 1.0) for prompt in prompts]

    def generate():
        output = plain.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), eos_token_id=None)
        assert output.shape[1] == ids.shape[1] + NEW_TOKENS

    with closing(TransformersEngine(EngineSpec("transformers", Weights(str(folder)), 512))) as engine:
        return engine.decoder.path, time_ratio(lambda: sample(engine, requests), generate, pairs)


def build_trainable(folder):
    """The trainer's model with its default adapter, whose weights are random so that none has a gradient of zero."""
    with tempfile.TemporaryDirectory() as run:
        worker = Worker(Store(run), torch.device("cpu"), lambda _: None, rank=0, world_size=1)
        model = ModelBuilder(worker).build(TrainRequest(Weights(str(folder)), [], Policy(), "", Train(), 0, Sft()))
    for weight in trainable(model.peft_model):
        weight.data.normal_(0, 0.03)
    model.peft_model.train()
    return model


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def with_adapter_of(model, plain):
    twin = peft.get_peft_model(plain, copy.deepcopy(model.peft_model.peft_config["default"]))
    for target, source in zip(trainable(twin), trainable(model.peft_model), strict=True):
        target.data.copy_(source)
    return twin.train()


def trainer_gaps(folder, model):
    """The largest difference in a log-probability, and the gradient's distance as a share of its length."""
    examples = random_examples()[: 3 * SAMPLES]
    eager = with_adapter_of(model, load_plain(folder, attn_implementation="eager"))
    expected = {
        example.example_id: models.plain_logprobs(eager, example.input_ids)[example.prefix_length - 1 :]
        for example in examples
    }
    (-torch.cat(list(expected.values())).mean()).backward()
    parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in trainable(eager)]
    gradient = torch.cat([part.flatten() for part in parts])

    gaps = []

    def compare(scored, logprobs):
        gaps.append((logprobs - torch.cat([expected[example.example_id] for example in scored])).abs().max())

    gradients = Gradients(model.scorer, None)
    gradients.score(examples, compare)
    gradients.compute(examples)
    return torch.stack(gaps).max().item(), ((gradients.flat - gradient).norm() / gradient.norm()).item()


def training_speed(folder, model, pairs):
    examples = random_examples()
    plain = with_adapter_of(model, load_plain(folder))

    def plain_step():
        for start in range(0, len(examples), PLAIN_BATCH):
            batch = examples[start : start + PLAIN_BATCH]
            rows = [torch.tensor(example.input_ids) for example in batch]
            ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
            labels = ids.clone()
            for row, example in enumerate(batch):
                labels[row, : example.prefix_length] = -100
            output = plain(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long(), labels=labels, use_cache=False)
            output.loss.backward()

    gradients = Gradients(model.scorer, None)
    return time_ratio(lambda: gradients.compute(examples), plain_step, pairs)


def measure(folder, pairs):
    """A model's cells of the table, and whether it agrees."""
    sampled = engine_gap(folder)
    path, sampling_time = sampling_speed(folder, pairs)
    model = build_trainable(folder)
    scored, gradient = trainer_gaps(folder, model)
    training_time = training_speed(folder, model, pairs)
    engine = [path, f"{sampled:.0e}", f"{sampling_time:.2f}"]
    trainer = ["packed" if model.scorer.packs else "padded", f"{scored:.0e}", f"{gradient:.0e}", f"{training_time:.2f}"]
    return engine + trainer, all(gap < TOLERANCE for gap in (sampled, scored, gradient))


def print_table(folders, pairs):
    """Returns whether every model agrees."""
    print(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    all_agree = True
    for folder in folders:
        try:
            cells, agrees = measure(folder, pairs)
        except Exception as error:  # the table goes on with the other models
            cells = [f"{type(error).__name__}: {first_line(error)[:200]}"]
            agrees = False
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)
        all_agree &= agrees
    return all_agree


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, help="holds a folder for each model")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the models to measure")
    parser.add_argument("--pairs", type=int, default=5, help="of timed runs")
    args = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        if args.folder is None:
            for name, (changes, _) in models.ARCHITECTURES.items():
                models.make_model(Path(scratch, name), name, **changes)
        found = sorted(config.parent for config in Path(args.folder or scratch).glob("*/config.json"))
        folders = [folder for folder in found if not args.only or folder.name in args.only]
        if not folders:
            parser.error("found no model")
        sys.exit(0 if print_table(folders, args.pairs) else 1)


if __name__ == "__main__":
    main()
