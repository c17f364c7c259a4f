"""The `reasonray` command with a scripted engine on real Ray: `python -m tests.support.scripted run JOB`."""

import asyncio
import os
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from reasonray.backends.ray import actors, backend, nodes
from reasonray.cli import main
from reasonray.core.requests import Completion
from reasonray.driver import chunks
from reasonray.engines.base import EngineStatus
from tests.support.plain_model import PlainModel
from tests.support.plugins import sums


class Script:
    """Its replies follow a script. Its scores are the real model's, so a wrong adapter fails its probe."""

    def __init__(self, spec):
        self._tokenizer = Tokenizer.from_file(f"{spec.weights.name}/tokenizer.json")
        self._steps = 0
        self._base = spec.weights.name
        self._models = {None: PlainModel(self._base)}

    async def generate(self, request, seeds):
        prompt = self._tokenizer.decode(request.prompt_ids, skip_special_tokens=False)
        if "poison" in prompt:
            os._exit(1)
        if delay := float(os.environ.get("SCRIPT_DELAY", 0)):
            await asyncio.sleep(delay)
        self._steps += 1
        texts = [reply(prompt, request.adapter, random.Random(seed)) + "<|im_end|>" for seed in seeds]
        replies = [self._tokenizer.encode(text).ids for text in texts]
        return [Completion(ids, [-1.0] * len(ids), "end") for ids in replies]

    async def load(self, adapter, folder):
        self._models[adapter] = PlainModel(self._base, folder)

    async def score(self, token_ids, adapter):
        return self._models[adapter].logprobs(token_ids)

    async def unload(self, adapter):
        del self._models[adapter]

    def status(self):
        return EngineStatus("cpu", "float32")

    async def sleep(self):
        note("sleep")

    async def wake(self):
        note("wake")

    def steps(self):
        return self._steps

    def close(self):
        note("close")


def reply(prompt, adapter, rng):
    if "Break a problem" in prompt:
        return f"Concepts: sums\nQ: What is the sum?\nA: {sums(prompt, 'skilled', rng)}"
    if "Spoil step" in prompt:
        return "Step 1: It is 0.\nReason: It is more."
    return "Final Judgement: correct" if "You mark" in prompt else sums(prompt, adapter, rng)


def note(event):
    if events := os.environ.get("SCRIPT_EVENTS"):
        with Path(events).open("a") as file:
            file.write(f"{event} {os.environ.get('CUDA_VISIBLE_DEVICES')}\n")


class Engine(actors.Engine):
    def make(self, spec, replicas):
        note("start")
        return Script(spec)


if __name__ == "__main__":
    from tests.support import scripted  # under the name by which workers import it

    chunks.CHUNK_EPISODES = int(os.environ.get("CHUNK_EPISODES", chunks.CHUNK_EPISODES))
    if not os.environ.get("REAL_ENGINE"):
        actors.Engine = scripted.Engine
        backend.resources.check_engine = lambda plan: None
    if workers := int(os.environ.get("ROLLOUT_WORKERS", 0)):
        plan, rollout = backend.resources.plan_resources, backend.PoolPlan("rollout", workers, workers)
        backend.resources.plan_resources = lambda *args, **more: replace(plan(*args, **more), rollout=rollout)
    if os.environ.get("HIDE_NODE_TYPES"):
        nodes.Cluster.look = lambda _: nodes.Cluster(nodes._live_kinds(), Counter())
        backend.QUIET_SECONDS = backend.AUTOSCALER_SECONDS = 2
    main()
