"""Serves a run's adapters on an engine, which must prove itself right after each load and each sleep."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reasonray.core.errors import RunError
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import MAX_ADAPTERS, Engine
from reasonray.models.probe import Agreement, Probe, allowed_noise, distance

SLEEP_PROBE = list(range(100, 112))  # any tokens that every vocabulary has


class NotServed(RunError):
    """An engine's scores of an adapter's probe are not the trainer's."""


class SpoiltBySleep(Exception):
    """An engine failed a probe after it had slept, and must be replaced."""


class Server:
    def __init__(self, engine: Engine, fetch: Callable[[str], Path]) -> None:
        self._engine, self._fetch = engine, fetch
        self._loaded: list[str] = []
        self._in_use: Counter[str | None] = Counter()
        self._loading = asyncio.Lock()
        self._working, self._steps, self._moved = 0, 0, time.monotonic()
        self._before_sleep: list[float] | None = None
        self._spoilt = ""  # why this engine must be replaced
        self.agreement: Agreement | None = None  # on the last adapter that it loaded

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
        """Raise if the engine is dead or spoilt, or has had work for so long without a step."""
        if self._spoilt:
            raise SpoiltBySleep(self._spoilt)
        if (steps := self._engine.steps()) != self._steps:
            self._steps, self._moved = steps, time.monotonic()
        if self._working and time.monotonic() - self._moved > stall_seconds:
            raise TimeoutError(f"the engine has made no progress for {stall_seconds:g} s")

    async def sleep(self) -> None:
        """Its adapters are dropped, so that each is probed anew afterwards."""
        while self._loaded:
            await self._engine.unload(self._loaded.pop())
        self._before_sleep = await self._engine.score(SLEEP_PROBE, None)
        sleeper: Any = self._engine  # only vLLM can
        await sleeper.sleep()

    async def wake(self) -> None:
        assert self._before_sleep
        sleeper: Any = self._engine
        await sleeper.wake()
        change = distance(await self._engine.score(SLEEP_PROBE, None), self._before_sleep)
        if not change <= allowed_noise(self._engine.status().dtype):
            raise RuntimeError(f"sleeping changed the engine's log-probabilities by {change:.3g}")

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
                try:
                    self.agreement = await load_and_probe(self._engine, adapter, folder)
                except NotServed as error:
                    if self._before_sleep is None:
                        raise
                    # Perhaps only the sleep did this. A new engine will tell.
                    self._spoilt = f"after a sleep, {error}"
                    raise SpoiltBySleep(self._spoilt) from None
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


async def load_and_probe(engine: Engine, adapter: str, folder: Path) -> Agreement:
    """Load an adapter, unless it moves its probe's log-probabilities here in another way than in the trainer."""
    probe = Probe.read(folder)
    trial = f"{adapter} (probe)"
    with _scaled_copy(folder, probe.gain) as copy:
        await engine.load(trial, copy)
        try:
            # Together, so that an adapter that leaks into its neighbours in a batch shows.
            base, tuned = await asyncio.gather(*(engine.score(probe.token_ids, name) for name in (None, trial)))
        finally:
            await engine.unload(trial)
    agreement = Agreement.of(probe, base, tuned, engine.status().dtype)
    if not agreement.same_base:
        alone = await engine.score(probe.token_ids, None)
        leaks = distance(alone, probe.base) <= agreement.allowed_noise
        cause = "it also changes requests that do not name it" if leaks else "it was trained on another base model"
    elif not agreement.same_movement:
        cause = "check that the engine supports LoRA on train.lora.targets"
    else:
        await engine.load(adapter, folder)
        return agreement
    raise NotServed(f"the engine does not serve {adapter} as it was trained: {agreement}; {cause}")


@contextmanager
def _scaled_copy(folder: Path, gain: float) -> Iterator[Path]:
    """The same files, with a config that multiplies the adapter's update."""
    with tempfile.TemporaryDirectory(prefix="reasonray-probe-") as scratch:
        for file in folder.iterdir():
            if file.name == "adapter_config.json":
                config = json.loads(file.read_bytes())
                config["lora_alpha"] *= gain
                Path(scratch, file.name).write_text(json.dumps(config))
            else:
                Path(scratch, file.name).symlink_to(file.absolute())
        yield Path(scratch)
