"""One running engine on its GPUs: it serves requests, sleeps while the trainer has them, and reports on itself."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from reasonray.backends import gpus, processes
from reasonray.core.requests import Completion, Request
from reasonray.driver.observations import Gpu, WorkerReport
from reasonray.engines.base import Engine, EngineSpec
from reasonray.engines.server import Server
from reasonray.engines.start import start_engine

WAKE_SLACK = 2**28  # bytes more than before the trainer came, with which a sleeping engine still has room to wake


class EngineReplica:
    def __init__(
        self,
        spec: EngineSpec,
        fetch: Callable[[str], Path],
        gpu_ids: Sequence[str],
        start: Callable[[EngineSpec], Engine] = start_engine,
    ) -> None:
        """Blocks until the engine is ready. `fetch` gives the local folder of an adapter in the store."""
        self._gpu_ids = gpu_ids
        self._gpu_as_found = gpus.wait_until_free(gpu_ids) if spec.gpus >= 1 else None
        self._gpu_asleep: Gpu | None = None
        self._peak_bytes = 0
        self._driver = gpus.check_driver() if spec.gpus else ""
        if not self._driver:  # any GPUs are only logical
            spec = replace(spec, gpus=0, sleeps=False)
        self.engine = start(spec)
        self._server = Server(self.engine, fetch)

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        return await self._server.generate(request, seeds)

    async def drop(self, adapter: str) -> None:
        await self._server.drop(adapter)

    async def sleep(self) -> None:
        await self._server.sleep()
        gpu = await asyncio.to_thread(gpus.wait_until_free, self._gpu_ids)
        if gpu and not gpu.is_free:
            raise RuntimeError(f"asleep, {gpu.used / gpu.total:.0%} of its GPU is still in use")
        self._gpu_asleep = gpu

    async def wake(self, slack_bytes: int = WAKE_SLACK) -> None:
        """Waking takes back all that the engine had, so the trainer may have left no more than `slack_bytes`."""
        if self._gpu_asleep:
            max_used = self._gpu_asleep.used + slack_bytes
            gpu = await asyncio.to_thread(gpus.wait_until_free, self._gpu_ids, max_used)
            self._gpu_as_found = gpu
            if gpu and gpu.used > max_used:
                raise RuntimeError(f"the trainer has left {(gpu.used - self._gpu_asleep.used) >> 20} MiB on its GPU")
        await self._server.wake()

    def check(self, stall_seconds: float) -> WorkerReport:
        """Raises if this replica should be replaced."""
        self._server.check(stall_seconds)
        return self.report()

    def report(self) -> WorkerReport:
        gpu = gpus.fullest(self._gpu_ids)
        self._peak_bytes = max(self._peak_bytes, gpu.used if gpu else processes.resident_bytes())
        status = self.engine.status()
        return WorkerReport(
            device=status.device,
            dtype=status.dtype,
            peak_bytes=self._peak_bytes,
            gpu=self._gpu_as_found,
            driver=self._driver,
            waiting=status.waiting,
            agreement=self._server.agreement,
        )

    def close(self) -> None:
        self.engine.close()
