"""Serves a run's adapters on an engine, which must prove itself right after each load and each sleep."""

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from safetensors.numpy import load_file

from reasonray.core.errors import RunError
from reasonray.core.records import ADAPTER_CONFIG, ADAPTER_WEIGHTS, PROBE_FILE
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import MAX_ADAPTERS, Engine, SleepingEngine
from reasonray.models.probe import Agreement, Probe, allowed_noise, distance
from reasonray.store.files import forget_fetched

ANY_TOKENS = list(range(100, 112))  # ids that every vocabulary has


class NotServed(RunError):
    """An engine's scores of an adapter's probe are not the trainer's."""


class SpoiltBySleep(Exception):
    """An engine failed a probe after it had slept, and must be replaced."""


class Server:
    """Loads each adapter when a request first names it, and watches that the engine makes progress."""

    def __init__(self, engine: Engine, fetch: Callable[[str], Path]) -> None:
        """`fetch` gives the local folder of an adapter, by its name in the run folder."""
        self._engine = engine
        self._fetch = fetch
        self._loaded: list[str] = []  # oldest first
        self._folders: dict[str, Path] = {}  # of the adapters that it has fetched
        self._proven: set[bytes] = set()  # the configs of adapters that have passed a check
        self._in_use: Counter[str | None] = Counter()  # requests, by adapter
        self._loading = asyncio.Lock()
        self._open_calls = 0  # while there are any, the engine's step count must rise
        self._last_steps = 0
        self._last_progress_time = time.monotonic()
        self._scores_before_sleep: list[float] | None = None  # None until it has slept
        self._spoilt = ""  # why this engine must be replaced
        self.agreement: Agreement | None = None  # on the last adapter that it loaded

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        self._in_use[request.adapter] += 1
        try:
            if request.adapter and request.adapter not in self._loaded:
                await self._load(request.adapter)
            with self._expecting_progress():
                return await self._engine.generate(request, seeds)
        finally:
            self._in_use[request.adapter] -= 1

    async def drop(self, adapter: str) -> None:
        """Forget an adapter that no new request will name. One that a lost chunk still uses is evicted later."""
        async with self._loading:
            if self._in_use[adapter]:
                return
            del self._in_use[adapter]
            if adapter in self._loaded:
                self._loaded.remove(adapter)
                await self._engine.unload(adapter)
            if folder := self._folders.pop(adapter, None):
                await asyncio.to_thread(forget_fetched, folder)

    def check(self, stall_seconds: float) -> None:
        """Raise if the engine is dead or spoilt, or has had work for so long without a step."""
        if self._spoilt:
            raise SpoiltBySleep(self._spoilt)
        steps = self._engine.steps()
        if steps != self._last_steps:
            self._last_steps = steps
            self._last_progress_time = time.monotonic()
        if self._open_calls and time.monotonic() - self._last_progress_time > stall_seconds:
            raise TimeoutError(f"the engine has made no progress for {stall_seconds:g} s")

    async def sleep(self) -> None:
        """Free the GPU. The engine's adapters are dropped, so that each is probed anew afterwards."""
        while self._loaded:
            await self._engine.unload(self._loaded.pop())
        self._proven.clear()
        self._scores_before_sleep = await self._engine.score(ANY_TOKENS, None)
        await cast(SleepingEngine, self._engine).sleep()

    async def wake(self) -> None:
        """Take the GPU back, and raise if the engine scores differently than it did before the sleep."""
        assert self._scores_before_sleep
        await cast(SleepingEngine, self._engine).wake()
        change = distance(await self._engine.score(ANY_TOKENS, None), self._scores_before_sleep)
        if not change <= allowed_noise(self._engine.status().dtype):  # written so that NaN fails too
            raise RuntimeError(f"sleeping changed the engine's log-probabilities by {change:.3g}")

    async def _load(self, adapter: str) -> None:
        async with self._loading:
            if adapter in self._loaded:  # another request loaded it while this one waited
                return
            folder = await asyncio.to_thread(self._fetch, adapter)  # a storage outage is no stall
            self._folders[adapter] = folder
            idle = [name for name in self._loaded if not self._in_use[name]]
            with self._expecting_progress():
                if len(self._loaded) >= MAX_ADAPTERS and idle:
                    self._loaded.remove(idle[0])
                    await self._engine.unload(idle[0])
                try:
                    await self._load_checked(adapter, folder)
                except NotServed as error:
                    if self._scores_before_sleep is None:
                        raise
                    # Perhaps only the sleep did this. A new engine will tell.
                    self._spoilt = f"after a sleep, {error}"
                    raise SpoiltBySleep(self._spoilt) from None
            self._loaded.append(adapter)

    async def _load_checked(self, adapter: str, folder: Path) -> None:
        """Most versions in a series have no probe. They adapt the same layers as one that was checked before."""
        config = (folder / ADAPTER_CONFIG).read_bytes()
        if config in self._proven and not (folder / PROBE_FILE).exists():
            await self._engine.load(adapter, folder)
            return
        self.agreement = await load_and_probe(self._engine, adapter, folder)
        self._proven.add(config)

    @contextmanager
    def _expecting_progress(self) -> Iterator[None]:
        if not self._open_calls:
            self._last_progress_time = time.monotonic()
        self._open_calls += 1
        try:
            yield
        finally:
            self._open_calls -= 1


async def load_and_probe(engine: Engine, adapter: str, folder: Path) -> Agreement | None:
    """Load an adapter, unless it moves its probe's log-probabilities here in another way than in the trainer."""
    if not (folder / PROBE_FILE).exists():
        await _load_imported(engine, adapter, folder)
        return None
    probe = Probe.read(folder)
    scaled_adapter = f"{adapter} (probe)"
    with _scaled_copy(folder, probe.gain) as scaled_folder:
        await engine.load(scaled_adapter, scaled_folder)
        try:
            # Together, so that an adapter that leaks into its neighbours in a batch shows.
            base, tuned = await asyncio.gather(
                engine.score(probe.token_ids, None), engine.score(probe.token_ids, scaled_adapter)
            )
        finally:
            await engine.unload(scaled_adapter)
    agreement = Agreement.of(probe, base, tuned, engine.status().dtype)
    if not agreement.same_base:
        base_alone = await engine.score(probe.token_ids, None)
        leaks = distance(base_alone, probe.base) <= agreement.allowed_noise
        cause = "it also changes requests that do not name it" if leaks else "it was trained on another base model"
    elif not agreement.same_movement:
        cause = "check that the engine supports LoRA on train.lora.targets"
    else:
        await engine.load(adapter, folder)
        return agreement
    raise NotServed(f"the engine does not serve {adapter} as it was trained: {agreement}; {cause}")


async def _load_imported(engine: Engine, adapter: str, folder: Path) -> None:
    """The engine must at least not ignore an adapter that has no probe, such as one that was trained elsewhere."""
    await engine.load(adapter, folder)
    base = await engine.score(ANY_TOKENS, None)
    tuned = await engine.score(ANY_TOKENS, adapter)
    if tuned == base and not _is_untrained(folder):
        await engine.unload(adapter)
        raise NotServed(f"{adapter} changes nothing in the engine; check that it supports LoRA on those layers")


def _is_untrained(folder: Path) -> bool:
    """A new adapter's B matrices are zero."""
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    return not any(tensor.any() for key, tensor in tensors.items() if ".lora_B." in key)


@contextmanager
def _scaled_copy(folder: Path, gain: float) -> Iterator[Path]:
    """A temporary adapter folder with the same weights, whose config multiplies the update by `gain`."""
    with tempfile.TemporaryDirectory(prefix="reasonray-probe-") as scratch:
        for file in folder.iterdir():
            if file.name == ADAPTER_CONFIG:
                config = json.loads(file.read_bytes())
                config["lora_alpha"] *= gain
                Path(scratch, file.name).write_text(json.dumps(config))
            else:
                Path(scratch, file.name).symlink_to(file.absolute())
        yield Path(scratch)
