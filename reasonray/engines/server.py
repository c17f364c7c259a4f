"""Serves a run's adapters on an engine: each is loaded and probed before its first request."""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from reasonray.engines.base import MAX_ADAPTERS, Completion, Engine, Request
from reasonray.errors import RunError
from reasonray.records import PROBE_FILE, Probe


class Server:
    def __init__(self, engine: Engine, fetch: Callable[[str], Path]) -> None:
        self._engine, self._fetch = engine, fetch
        self._loaded: list[str] = []
        self._in_use: Counter[str | None] = Counter()
        self._loading = asyncio.Lock()
        self._working, self._steps, self._moved = 0, 0, time.monotonic()

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        self._in_use[request.adapter] += 1
        try:
            if request.adapter and request.adapter not in self._loaded:
                await self._load(request.adapter)
            with self._at_work():
                return await self._engine.generate(request, seeds)
        finally:
            self._in_use[request.adapter] -= 1

    def check(self, stall_seconds: float) -> None:
        """Raise if the engine is dead, or has had work for so long without a step."""
        if (steps := self._engine.steps()) != self._steps:
            self._steps, self._moved = steps, time.monotonic()
        if self._working and time.monotonic() - self._moved > stall_seconds:
            raise TimeoutError(f"the engine has made no progress for {stall_seconds:g} s")

    async def unload_all(self) -> None:
        """Each adapter is then loaded and probed anew, as it must be after the engine has slept."""
        while self._loaded:
            await self._engine.unload(self._loaded.pop())

    async def _load(self, adapter: str) -> None:
        async with self._loading:
            if adapter in self._loaded:
                return
            folder = await asyncio.to_thread(self._fetch, adapter)  # a storage outage is no stall
            idle = [name for name in self._loaded if not self._in_use[name]]
            with self._at_work():
                if len(self._loaded) >= MAX_ADAPTERS and idle:
                    self._loaded.remove(idle[0])
                    await self._engine.unload(idle[0])
                await self._engine.load(adapter, folder)
                try:
                    await check_probe(self._engine, adapter, Probe(**json.loads((folder / PROBE_FILE).read_bytes())))
                except RunError:
                    await self._engine.unload(adapter)
                    raise
            self._loaded.append(adapter)

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        if not self._working:
            self._moved = time.monotonic()
        self._working += 1
        try:
            yield
        finally:
            self._working -= 1


async def check_probe(engine: Engine, adapter: str, probe: Probe) -> None:
    """Fail unless the adapter moves the probe's log-probabilities here as it did in the trainer.

    An adapter whose module names the engine does not know loads without complaint and does nothing.
    """
    base, tuned = await engine.score(probe.token_ids, None), await engine.score(probe.token_ids, adapter)
    effect, served = math.dist(probe.tuned, probe.base), math.dist(tuned, base)
    noise = math.dist(base, probe.base)  # how far the two implementations differ anyway
    miss = math.dist(tuned, probe.tuned)
    if (effect > 1e-3 and served == 0) or not miss <= effect / 2 + 3 * noise + 1e-3:
        raise RunError(
            f"the engine does not serve {adapter} as it was trained: on a probe, the adapter moves "
            f"log-probabilities by {effect:.3g} in the trainer and by {served:.3g} in the engine, and the "
            f"two differ by {miss:.3g}; check that the engine supports LoRA on train.lora.targets"
        )
