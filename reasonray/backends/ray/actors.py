"""Ray actors around the engine, the environment worker and the rollout worker. None holds state."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray

from reasonray.backends import gpus, processes
from reasonray.backends.ray.calls import call
from reasonray.backends.ray.metrics import Metrics
from reasonray.backends.ray.streaming import Ended, EngineClient, Order, as_they_end
from reasonray.backends.replica import EngineReplica
from reasonray.config.schema import Job
from reasonray.core.collector import collect_seldom
from reasonray.core.errors import RunError, UserError
from reasonray.core.tally import Tally
from reasonray.driver.observations import WorkerReport
from reasonray.engines.base import EngineSpec
from reasonray.engines.start import start_engine
from reasonray.envs.runtime.routing import EnvRouter
from reasonray.envs.runtime.worker import EnvWorker, Move, Reply
from reasonray.models.find import Weights
from reasonray.rollout.requests import ChunkRequest, Setup
from reasonray.rollout.worker import RolloutWorker
from reasonray.store.files import Store

CONCURRENCY = 100_000  # the pools bound the work in flight, not Ray's default of 1,000 calls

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


def assigned_gpu_ids() -> list[str]:
    """The GPUs that Ray gave this worker."""
    return ray.get_runtime_context().get_accelerator_ids()["GPU"]


@dataclass(frozen=True)
class SharedStore:
    """The run's store, and a file that the driver has just put there."""

    store: Store
    marker: str

    def verify(self) -> Store:
        """The store, if this node sees the same one as the driver."""
        if not self.store.exists(self.marker):
            raise UserError(
                f"output: the node {ray.util.get_node_ip_address()} does not see the driver's {self.store.uri}; "
                "use a URI such as s3://bucket/run, or a path that all nodes share"
            )
        return self.store


class Worker:
    """Set-up is `open_store` and then `start`, not the constructor: Ray passes on a method's exception as it is."""

    def __init__(self) -> None:
        collect_seldom()

    async def locate(self) -> tuple[str, int]:
        """This actor's node and process id."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    async def open_store(self, shared: SharedStore) -> None:
        """The part of set-up that may have to wait for storage."""
        self._store = shared.verify()

    async def check(self) -> WorkerReport | None:
        """Raises if this replica should be replaced."""

    async def close(self) -> None:
        pass


class Engine(Worker):
    async def open_store(self, shared: SharedStore, base: str | None = None) -> None:
        await super().open_store(shared)
        self._base = Weights(str(self._store.fetch(base))) if base else None

    async def start(self, spec: EngineSpec, replicas: int, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        spec = replace(spec, weights=self._base or spec.weights)
        gpu_ids = assigned_gpu_ids() if spec.gpus else []
        self._replica = EngineReplica(spec, self._store.fetch, gpu_ids, partial(self.make, replicas=replicas))

    def make(self, spec: EngineSpec, replicas: int) -> Any:
        if spec.kind == "vllm":
            os.environ.pop("OMP_NUM_THREADS", None)  # Ray's, and vLLM would obey it
        elif not spec.endpoint:
            share_cores(replicas)
        try:
            return start_engine(spec)
        except (RuntimeError, ValueError) as error:
            cause = _last_logged_exception() or f"{type(error).__name__}: {error}"
            if isinstance(error, ValueError) or cause.startswith("ValueError"):  # a refusal, which a retry would repeat
                raise RunError(f"the engine did not start: {cause}") from error
            raise RuntimeError(cause) from error

    async def generate(self, orders: list[Order]) -> AsyncIterator[Ended]:
        async for ended in as_they_end(self._replica.generate, orders):
            yield ended

    async def drop(self, adapter: str) -> None:
        await self._replica.drop(adapter)

    async def sleep(self) -> None:
        await self._replica.sleep()

    async def wake(self) -> None:
        await self._replica.wake()

    async def check(self) -> WorkerReport:
        try:
            return self._replica.check(self._stall_seconds)
        except RuntimeError as error:
            raise RuntimeError(f"{error}; its log ends with {_last_logged_exception() or 'no exception'}") from None

    async def close(self) -> None:
        self._replica.close()


class Environment(Worker):
    async def start(self, job: Job, packed: dict[str, bytes]) -> None:
        """It is not sent the whole `Setup`, whose tokenizers would make it import Transformers."""
        if assigned_gpu_ids():
            gpus.check_driver()
        self._worker = EnvRouter(job, packed, partial(EnvWorker, limits=job.limits))
        self._thread = ThreadPoolExecutor(1)  # so that a slow step does not hold up `check`

    async def play(self, moves: list[Move]) -> list[Reply]:
        return await asyncio.wrap_future(self._thread.submit(self._worker.play, moves))


class Rollout(Worker):
    async def start(self, setup: Setup) -> None:
        self._metrics = Metrics(self._store.name)
        self._worker = RolloutWorker(setup)

    async def run(self, chunk: ChunkRequest, engines: dict[str, Any], env: Any) -> Tally:
        """`engines` are actors by role, and `env` is an actor or None."""

        def count_tokens(role: str, costs: list[tuple[int, int]]) -> None:
            self._metrics.record("tokens", sum(prompt for prompt, _ in costs), role, "prompt")
            self._metrics.record("tokens", sum(written for _, written in costs), role, "completion")

        async def play(moves: list[Move]) -> list[Reply]:
            return await call(env.play.remote(moves))

        clients = {role: EngineClient(actor, partial(count_tokens, role)) for role, actor in engines.items()}
        generators = {role: client.generate for role, client in clients.items()}
        return await self._worker.run(chunk, generators, play if env else None)


def _last_logged_exception() -> str | None:
    """In this worker's logs, to which its child processes write too."""
    worker = ray._private.worker.global_worker
    for path in (worker.get_out_file_path(), worker.get_err_file_path()):
        if not path:
            continue
        if exception := processes.last_exception(Path(path).read_bytes()):
            return exception
    return None
