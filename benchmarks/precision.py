"""What fewer bits change on a CPU: `python -m benchmarks.precision`. No figure depends on the machine's load.

For each number format, the engine answers the demo's word problems greedily, and samples replies to some of them.
The trainer then scores those samples, as it does in group RL.
"""

import asyncio
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import torch
from math_verify import parse, verify

from reasonray.config.load import load_job
from reasonray.core.requests import Request
from reasonray.driver.prepare import prepare
from reasonray.engines import prepack
from reasonray.engines.base import EngineSpec
from reasonray.engines.transformers import TransformersEngine
from reasonray.models import products
from reasonray.store.files import Store
from reasonray.training.model import ModelBuilder
from reasonray.training.plan import single_sequence_pack
from reasonray.training.worker import Worker

DEMO = Path(__file__).parents[1] / "jobs/quickstart.yaml"
SAMPLED_TASKS = 16
SAMPLES = 4


def answer(engine, requests, samples):
    async def together():
        seeds = [list(range(index * samples, (index + 1) * samples)) for index in range(len(requests))]
        return await asyncio.gather(*map(engine.generate, requests, seeds))

    return asyncio.run(together())


@torch.no_grad()
def distances(weights, prompts, groups):
    """Between the engine's and the trainer's log-probability of each sampled token."""
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(Store(folder), torch.device("cpu"), lambda _: None, 0, 1)
        scorer = ModelBuilder(worker).frozen_base(weights)
    differences = []
    for prompt, completions in zip(prompts, groups, strict=True):
        for completion in completions:
            scored = scorer.logprobs(single_sequence_pack([*prompt, *completion.token_ids]))
            differences.append(scored[len(prompt) - 1 :] - torch.tensor(completion.logprobs))
    return torch.cat(differences).abs()


def measure(prepared, name):
    """Prints one format's figures, and returns whether each greedy answer is right."""
    model = prepared.models["generator"]
    renderer = model.renderer
    tasks = [*prepared.tasks.train, *prepared.tasks.validation, *prepared.tasks.eval["eval"]]
    system = {"role": "system", "content": prepared.job.role("generator").system}
    prompts = [tuple(renderer.opening([system, {"role": "user", "content": task.question}])) for task in tasks]
    engine = TransformersEngine(EngineSpec("transformers", model.weights, model.context))

    def requests(temperature):
        max_tokens = prepared.job.sampling.max_tokens
        return [Request(prompt, max_tokens, temperature, stop_ids=renderer.stop_ids) for prompt in prompts]

    replies = [renderer.reply_text(completion.token_ids) for (completion,) in answer(engine, requests(0), 1)]
    right = [verify(parse(task.answer), parse(reply)) for task, reply in zip(tasks, replies, strict=True)]
    groups = answer(engine, requests(1.0)[:SAMPLED_TASKS], SAMPLES)
    mismatch = distances(model.weights, prompts[:SAMPLED_TASKS], groups)
    print(
        f"{name}: {sum(right)} of {len(right)} right; over {len(mismatch):,} sampled tokens, "
        f"the mismatch is {mismatch.mean():.2g} nats on average and at most {mismatch.max():.2g}",
        flush=True,
    )
    engine.close()
    return right


def in_8_bits(weight):
    scales = weight.abs().amax(1) / 127
    return torch.quantize_per_channel(weight, scales, torch.zeros(len(weight), dtype=torch.long), 0, torch.qint8)


def int8_weights(layer):
    return partial(torch.nn.functional.linear, weight=in_8_bits(layer.weight).dequantize(), bias=layer.bias)


def int8_products(layer):
    """The kernel that 8-bit weights are faster with. It also rounds its input."""
    packed = torch.ops.quantized.linear_prepack(in_8_bits(layer.weight), layer.bias)
    return partial(torch.ops.quantized.linear_dynamic, W_prepack=packed)


def main():
    if not products.has_bfloat16_instructions():
        raise SystemExit("This CPU has no bfloat16 instructions, so reasonray computes in float32 on it.")
    prepared = prepare(load_job(DEMO))
    in_16_bits = measure(prepared, "bfloat16")
    with mock.patch.object(products, "has_bfloat16_instructions", return_value=False):
        in_32_bits = measure(prepared, "float32")
        with mock.patch.object(prepack, "_fbgemm_kernel", int8_weights):
            measure(prepared, "8-bit weights, in float32 products")
        with mock.patch.object(prepack, "_fbgemm_kernel", int8_products):
            measure(prepared, "8-bit products")
    pairs = list(zip(in_16_bits, in_32_bits, strict=True))
    print(f"Right only in bfloat16: {pairs.count((True, False))}. Only in float32: {pairs.count((False, True))}.")


if __name__ == "__main__":
    main()
