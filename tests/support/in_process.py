"""Stands in for `RayBackend`: the real engine actor, trainer and workers, all in this process. And a fake NVML."""

import asyncio
import contextlib
from types import SimpleNamespace

import torch

from reasonray.backends.ray import actors, gpus
from reasonray.driver.observations import Observations, WorkerReport
from reasonray.driver.resources import GIB, plan_resources
from reasonray.engines.base import EngineSpec
from reasonray.envs.runtime.worker import EnvWorker
from reasonray.rollout.worker import RolloutWorker
from reasonray.store import tables
from reasonray.training.trainer import Trainer


class InProcessBackend:
    chunks_at_once = 64
    trackers = ()

    def __init__(self, prepared, store, address):
        self.prepared, self.store = prepared, store
        self.plan = plan_resources(prepared.job, prepared.models, 0)
        self.observed, self.engine = Observations(), None
        self.trainer = Trainer(store, torch.device("cpu"))

    @contextlib.asynccontextmanager
    async def attach(self, display, marker):
        self.shared, self.rollout = actors.Shared(self.store, marker), RolloutWorker(self.prepared.setup)
        with contextlib.closing(EnvWorker(self.prepared.job.env, self.prepared.job.limits)) as self.env:
            yield

    async def run_chunk(self, order):
        async def play(moves):
            return self.env.play(moves)

        self.engine = self.engine or await self.start_engine()
        return await self.rollout.run(order, dict.fromkeys(order.policies, self.engine.generate), play)

    async def start_engine(self):
        model, engine = self.prepared.models["generator"], actors.Engine()
        await engine.arrive(self.shared)
        spec = EngineSpec("transformers", model.weights, model.context, gpus=self.plan.pools["generator"].gpus)
        await engine.start(spec, 2, 300)
        return engine

    async def train(self, order, report):
        if self.plan.take_turns:
            self.observed.hand_overs += 1
            self.engine = None
        table = tables.read_examples(self.store, order.files)
        result = await asyncio.to_thread(self.trainer.train, order, table, report)
        self.observed.trainers = [WorkerReport("cpu", self.trainer.dtype, 1)]
        return result

    async def settle(self):
        pass

    async def observe(self):
        if self.engine:
            self.observed.engines["engine"] = [await self.engine.check()]
        return self.observed


def fake_gpu(monkeypatch, used=lambda: 0, cuda=13000):
    """One L4, whose driver supports that CUDA version, and of which `used()` bytes are in use."""
    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": int,
        "nvmlDeviceGetName": lambda _: "NVIDIA L4",
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(total=int(22.5 * GIB), used=used()),
        "nvmlSystemGetCudaDriverVersion": lambda: cuda,
        "nvmlSystemGetDriverVersion": lambda: "535.1",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(gpus.pynvml, name, answer)
    monkeypatch.setattr(gpus, "own_ids", lambda: ["0"])
    monkeypatch.setattr(gpus, "RETURN_SECONDS", 0.3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
