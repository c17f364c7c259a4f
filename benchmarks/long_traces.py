"""How memory grows with an episode's length: `python -m benchmarks.long_traces [SHORT LONG]`. It needs Linux.

A tiny random model samples one reply of the whole length, reads it again as a later turn's prompt, and trains on it.
Each of those runs in a process of its own. The figure is how far its peak resident memory rises above what it held
after the same work on a few tokens, so the machine's load does not change it.
"""

import argparse
import asyncio
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from reasonray.core.records import Example
from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.transformers import PREFILL_TOKENS, TransformersEngine
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.training.trainer import Trainer
from tests.support.examples import train
from tests.support.models import make_model

WINDOWS = {"full attention": None, "a window of 1,024": 1024}
PROMPT = tuple(range(16))
WARM_UP_TOKENS = 64
MAX_RATIO = 5  # for four times the length


def resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def added_memory(work, short_input, long_input):
    """The MiB that `work` adds at its peak, and its result."""
    work(short_input)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_mib("VmRSS")
    result = work(long_input)
    return resident_mib("VmHWM") - before, result


def start_engine(model, length):
    return TransformersEngine(EngineSpec("transformers", Weights(str(model)), length + 1))


def sample(model, length):
    engine = start_engine(model, length)

    def write(total):
        (completion,) = asyncio.run(engine.generate(Request(PROMPT, total - len(PROMPT), 1.0), [0]))
        return [*PROMPT, *completion.token_ids]

    return added_memory(write, WARM_UP_TOKENS, length)


def read_again(model, ids):
    engine = start_engine(model, len(ids))

    async def beside_another(prompt):
        """The other row has the same opening, as with a system prompt, so only the rest is computed."""
        # It uses up the first step's prefill, so the prompt starts in the second, when the opening is cached.
        other = Request(PROMPT + (0,) * min(len(prompt), PREFILL_TOKENS), 2)
        await asyncio.gather(engine.generate(other, [0]), engine.generate(Request(tuple(prompt), 1), [0]))

    def read(prompt):
        asyncio.run(beside_another(prompt))

    return added_memory(read, ids[:WARM_UP_TOKENS], ids)[0]


def fine_tune(model, ids):
    trainer = Trainer(Store(str(model.parent)), torch.device("cpu"))

    def step(tokens):
        loss_mask = [False] * len(PROMPT) + [True] * (len(tokens) - len(PROMPT))
        example = Example("0", "0", "0", 1, "generator", 1, tokens, loss_mask, len(PROMPT))
        train(model, model.parent, f"adapter-{len(ids)}-{len(tokens)}", [example], trainer=trainer, epochs=1)

    return added_memory(step, ids[:WARM_UP_TOKENS], ids)[0]


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *args).result()


def measure(model, length):
    sampling, ids = in_new_process(sample, model, length)
    assert len(ids) == length
    return {
        "sampling": sampling,
        "reading it again": in_new_process(read_again, model, ids),
        "training": in_new_process(fine_tune, model, ids),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("short", type=int, nargs="?", default=8192)
    parser.add_argument("long", type=int, nargs="?", default=32768)
    options = parser.parse_args()
    torch.set_num_threads(1)  # a fork must not inherit a team of threads
    limit = MAX_RATIO / 4 * options.long / options.short
    ratios = []
    for name, window in WINDOWS.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = {"sliding_window": window, "max_position_embeddings": options.long + 1}
            model = make_model(Path(folder, "model"), "mistral", **settings)
            short = measure(model, options.short)
            long = measure(model, options.long)
        print(f"With {name}, MiB added at {options.short:,} and at {options.long:,} tokens:")
        for part in short:
            ratios.append(long[part] / short[part])
            print(f"  {part}: {short[part]:,.1f} and {long[part]:,.1f}, {ratios[-1]:.1f} times as much", flush=True)
    if max(ratios) > limit:
        sys.exit(f"Memory grew more than {limit:g} times.")


if __name__ == "__main__":
    main()
