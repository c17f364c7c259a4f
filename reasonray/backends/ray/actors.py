"""Ray actors around the engine, the environment worker and the rollout worker. None holds state."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil
import ray

from reasonray.backends.ray import gpus, processes
from reasonray.backends.ray.metrics import Metrics
from reasonray.config.shipping import unpack_plugin
from reasonray.core.errors import RunError, UserError
from reasonray.core.requests import Completion, Request
from reasonray.driver.observations import Gpu, WorkerReport
from reasonray.engines.base import EngineSpec
from reasonray.engines.server import Server
from reasonray.engines.start import start_engine
from reasonray.envs.runtime.worker import EnvWorker, Move, Reply
from reasonray.models.find import Weights
from reasonray.rollout.requests import ChunkRequest, Setup
from reasonray.rollout.worker import RolloutWorker
from reasonray.store.files import Store
from reasonray.store.manifests import Tally

CONCURRENCY = 100_000  # the pools bound the work in flight, not Ray's default of 1,000 calls
WAKE_SLACK = 2**28  # bytes more than before the trainer came, with which a sleeper still has room to wake

# For processes that run a model on a CPU. By default glibc hands every large tensor back to the kernel,
# and the next step pays for its pages again.
KEEP_MEMORY = {
    "env_vars": {
        "GLIBC_TUNABLES": "glibc.malloc.arena_max=1:glibc.malloc.mmap_max=0:glibc.malloc.hugetlb=1"
        ":glibc.malloc.trim_threshold=1073741824"
    }
}


def share_cores(processes: int) -> None:
    """Give torch its share of the node's cores. Ray would allow one thread for each logical CPU."""
    import torch

    cores = min(int(ray._private.utils.get_num_cpus()), psutil.cpu_count(logical=False) or 1)
    if hasattr(os, "sched_getaffinity"):  # Ray counts also the cores that `taskset` or Slurm forbids
        cores = min(cores, len(os.sched_getaffinity(0)))
    torch.set_num_threads(max(1, cores // processes))


@dataclass(frozen=True)
class Shared:
    """The run's store, and a file that the driver has just put there."""

    store: Store
    marker: str

    def verify(self) -> Store:
        if not self.store.exists(self.marker):
            raise UserError(
                f"output: the node {ray.util.get_node_ip_address()} does not see the driver's {self.store.uri}; "
                "use a URI such as s3://bucket/run, or a path that all nodes share"
            )
        return self.store


class Worker:
    """Set-up is `arrive` and then `start`, not the constructor: Ray passes on a method's exception as it is."""

    async def locate(self) -> tuple[str, int]:
        return ray.get_runtime_context().get_node_id(), os.getpid()

    async def arrive(self, shared: Shared) -> None:
        """The part of set-up that may have to wait for storage."""
        self._store = shared.verify()

    async def check(self) -> WorkerReport | None:
        """Raises if this replica should be replaced."""

    async def close(self) -> None:
        pass


class Engine(Worker):
    async def arrive(self, shared: Shared, base: str | None = None) -> None:
        await super().arrive(shared)
        self._base = Weights(str(self._store.fetch(base))) if base else None

    async def start(self, spec: EngineSpec, replicas: int, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._gpu_ids = gpus.own_ids() if spec.gpus else []
        self._gpu: Gpu | None = gpus.take_over(self._gpu_ids) if spec.gpus >= 1 else None
        self._driver = ""
        self._peak_bytes = 0
        self._engine: Any = self.make(replace(spec, weights=self._base or spec.weights), replicas)
        self._server = Server(self._engine, self._store.fetch)

    def make(self, spec: EngineSpec, replicas: int) -> Any:
        if spec.gpus:
            self._driver = gpus.check_driver()
            spec = spec if self._driver else replace(spec, gpus=0, sleeps=False)
        if spec.kind == "vllm":
            os.environ.pop("OMP_NUM_THREADS", None)  # Ray's, and vLLM would obey it
        elif not spec.endpoint:
            share_cores(replicas)
        try:
            return start_engine(spec)
        except (RuntimeError, ValueError) as error:
            cause = processes.childs_error() or f"{type(error).__name__}: {error}"
            if isinstance(error, ValueError) or cause.startswith("ValueError"):  # a refusal, which a retry would repeat
                raise RunError(f"the engine did not start: {cause}") from error
            raise RuntimeError(cause) from error

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        return await self._server.generate(request, seeds)

    async def sleep(self) -> None:
        await self._server.sleep()
        self._asleep = gpus.take_over(self._gpu_ids)
        if self._asleep and not self._asleep.is_free:
            raise RuntimeError(f"asleep, {self._asleep.used / self._asleep.total:.0%} of its GPU is still in use")

    async def wake(self) -> None:
        if self._asleep:  # waking takes back all that it had, so none may be left to the trainer
            most_used = self._asleep.used + WAKE_SLACK
            self._gpu = await asyncio.to_thread(gpus.take_over, self._gpu_ids, most_used)
            if self._gpu and self._gpu.used > most_used:
                raise RuntimeError(f"the trainer has left {(self._gpu.used - self._asleep.used) >> 20} MiB on its GPU")
        await self._server.wake()

    async def check(self) -> WorkerReport:
        try:
            self._server.check(self._stall_seconds)
        except RuntimeError as error:
            raise RuntimeError(f"{error}; its log ends with {processes.childs_error() or 'no exception'}") from None
        gpu = gpus.fullest(self._gpu_ids) if self._gpu_ids else None
        self._peak_bytes = max(self._peak_bytes, gpu.used if gpu else processes.resident_bytes())
        status = self._engine.status()
        return WorkerReport(
            device=status.device,
            dtype=status.dtype,
            peak_bytes=self._peak_bytes,
            gpu=self._gpu,
            driver=self._driver,
            waiting=status.waiting,
            agreement=self._server.agreement,
        )

    async def close(self) -> None:
        self._engine.close()


class Environment(Worker):
    async def start(self, setup: Setup) -> None:
        if gpus.own_ids():
            gpus.check_driver()
        self._worker = EnvWorker(unpack_plugin(setup.job.env, setup.sources["env"]), setup.job.limits)
        self._thread = ThreadPoolExecutor(1)  # so that a slow step does not hold up `check`

    async def play(self, moves: list[Move]) -> list[Reply]:
        return await asyncio.wrap_future(self._thread.submit(self._worker.play, moves))


class Rollout(Worker):
    async def start(self, setup: Setup) -> None:
        self._metrics, self._worker = Metrics(self._store.name), RolloutWorker(setup)

    async def run(self, order: ChunkRequest, engines: dict[str, Any], env: Any) -> Tally:
        async def generate(role: str, request: Request, seeds: list[int]) -> list[Completion]:
            completions = await call(engines[role].generate.remote(request, seeds))
            for part, kind in enumerate(("prompt", "completion")):
                self._metrics.record("tokens", sum(c.cost(request)[part] for c in completions), role, kind)
            return completions

        play = (lambda moves: call(env.play.remote(moves))) if env else None
        return await self._worker.run(order, {role: partial(generate, role) for role in engines}, play)


async def call(reference: Any, seconds: float | None = None) -> Any:
    """Await a remote call, and raise the exception that it raised instead of Ray's wrapper."""
    try:
        async with asyncio.timeout(seconds):  # `wait_for` can swallow a cancellation
            return await reference
    except ray.exceptions.RayTaskError as wrapper:
        cause = wrapper.cause
        if not getattr(cause, "__notes__", None):
            cause.add_note(str(wrapper))
        raise cause from None
