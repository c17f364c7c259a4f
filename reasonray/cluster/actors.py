"""Ray actors around the engine, the environment worker and the rollout worker. None holds state."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil
import ray

from reasonray import plugins
from reasonray.cluster.metrics import Metrics
from reasonray.engines.base import Completion, EngineSpec, Request, start_engine
from reasonray.engines.server import Server
from reasonray.envs.worker import EnvWorker, Move, Reply
from reasonray.errors import UserError
from reasonray.models import Weights
from reasonray.rollout.order import ChunkOrder, Setup
from reasonray.rollout.worker import RolloutWorker
from reasonray.store.files import Store
from reasonray.store.manifests import Tally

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
    """Set-up is `start`, not the constructor: Ray passes on a method's exception as it is."""

    async def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    async def check(self) -> None:
        """Raises if this replica should be replaced."""

    async def close(self) -> None:
        pass


class Engine(Worker):
    async def start(self, shared: Shared, spec: EngineSpec, base: str | None, replicas: int, stall: float) -> None:
        store, self._stall = shared.verify(), stall
        if base:
            spec = replace(spec, weights=Weights(str(store.fetch(base))))
        self._engine: Any = self.make(spec, replicas)
        self._server = Server(self._engine, store.fetch)

    def make(self, spec: EngineSpec, replicas: int) -> Any:
        if spec.kind == "vllm":
            os.environ.pop("OMP_NUM_THREADS", None)  # Ray's, and vLLM would obey it
        elif not spec.endpoint:
            share_cores(replicas)
        return start_engine(spec)

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        return await self._server.generate(request, seeds)

    async def sleep(self) -> None:
        await self._server.unload_all()
        await self._engine.sleep()

    async def wake(self) -> None:
        await self._engine.wake()

    async def check(self) -> None:
        self._server.check(self._stall)

    async def close(self) -> None:
        self._engine.close()


class Environment(Worker):
    async def start(self, shared: Shared, setup: Setup) -> None:
        shared.verify()
        self._worker = EnvWorker(plugins.receive(setup.job.env, setup.sources["env"]), setup.job.limits)
        self._thread = ThreadPoolExecutor(1)  # so that a slow step does not hold up `check`

    async def play(self, moves: list[Move]) -> list[Reply]:
        return await asyncio.wrap_future(self._thread.submit(self._worker.play, moves))


class Rollout(Worker):
    async def start(self, shared: Shared, setup: Setup) -> None:
        self._metrics, self._worker = Metrics(shared.verify().name), RolloutWorker(setup)

    async def run(self, order: ChunkOrder, engines: dict[str, Any], env: Any) -> Tally:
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
