"""Run folders for these tests, written by the real stages."""

import asyncio
import json
import re
from unittest.mock import patch

import torch

from reasonray.engines.base import EngineSpec
from reasonray.engines.server import Server
from reasonray.engines.start import start_engine
from reasonray.methods.retry.reflection import NOTE_PREFILL
from reasonray.models.find import Weights
from reasonray.store import tables
from reasonray.training.trainer import Trainer
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun, sum_rows, write_jsonl

HOSTILE = "</script><img src=x onerror=alert()><!-- {{ x }} ``` \x1b[m\u202e |"
RELEASE_1 = PLUGINS.parents[1] / "store/release-1"


def a_job(model, folder, train=8, held_out=12, **keys):
    folder.mkdir(exist_ok=True)
    rows = {"train": sum_rows(0, train), "eval": sum_rows(100, held_out)}
    return {
        "model": str(model),
        "env": f"{PLUGINS}:LastNumber",
        "tasks": {name: str(write_jsonl(folder / f"{name}.jsonl", own)) for name, own in rows.items()},
        "sampling": {"samples": 3, "max_tokens": 100},
        "output": str(folder / "run"),
    } | keys


def answer(prompt):
    return sum(map(int, re.search(r"(\d+) \+ (\d+)\?", prompt).groups()))


def repaired(model, folder):
    """Re-ReST, in which every wrong reply is hostile."""

    def script(prompt, adapter, rng):
        if prompt.endswith(NOTE_PREFILL):
            return " count."
        if rng.random() < (0.7 if adapter else 0.4):
            return f"{rng.choice(['', 'It is ', 'So '])}{answer(prompt)}"
        return f"{HOSTILE} {answer(prompt) + 1}"

    job = a_job(model, folder, method="rerest", env=f"{PLUGINS}:Telling", roles={"generator": {"system": "Be brief."}})
    return ScriptedRun(job, script=script).go()


class RealBackend(ScriptedBackend):
    """The real engine and trainer."""

    def __init__(self, *args):
        super().__init__(*args)
        self._servers, self._weights, self._bases = {}, args[0].models["generator"].weights, [None]

    async def _generate(self, request, seeds):
        if (base := self._bases[-1]) not in self._servers:
            weights = Weights(self._store.path(base)) if base else self._weights
            engine = start_engine(EngineSpec("transformers", weights, context=256, max_batch=16, roles=1))
            self._servers[base] = Server(engine, self._store.fetch)
        return await self._servers[base].generate(request, seeds)

    async def train(self, order, report):
        trainer, table = Trainer(self._store, torch.device("cpu")), tables.read_examples(self._store, order.files)
        result = await asyncio.to_thread(trainer.train, order, table, report)
        self._bases.append(result.policy.base)
        return result


def really_trained(model, folder, *overrides):
    """A tiny model learns to write sums, partly. Its eval episodes are its own answers."""
    job = a_job(model, folder, held_out=4, rounds=0, warm_start={"learning_rate": 1e-2, "epochs": 12})
    rows = [row | {"response": f"It is {row['answer']}"} for row in sum_rows(0, 8)]
    write_jsonl(folder / "train.jsonl", rows)
    with patch("tests.support.scripted_runs.ScriptedBackend", RealBackend):
        return ScriptedRun(job, "sampling.max_tokens=12", "roles.generator.system=Add.", *overrides).go()


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def embedded(page, name):
    """The value of a constant in the report's script."""
    return json.loads(re.search(rf"^const {name} = (.*);$", page, re.MULTILINE)[1])
