"""A local run's engines: one for each pool and base that is in use, and their turns with the trainer on the GPU."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.machinery import ModuleSpec

from reasonray.backends import processes, serving
from reasonray.backends.local.children import EngineProcesses
from reasonray.backends.local.memory import release_memory
from reasonray.backends.local.plan import LocalPlan
from reasonray.backends.replica import EngineReplica
from reasonray.backends.serving import EngineKey
from reasonray.backends.threads import in_background
from reasonray.backends.variables import set_variables
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.records import Policy
from reasonray.driver.display import Display
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared
from reasonray.engines.base import Engine, EngineSpec
from reasonray.engines.server import SpoiltBySleep
from reasonray.engines.start import start_engine
from reasonray.models.find import Weights
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE

log = logging.getLogger(__name__)

# The trainer's CUDA context and kernels stay until this process ends. They fit in what vLLM leaves of a GPU.
WAKE_SLACK = 3 * 2**29  # bytes


@dataclass(frozen=True)
class RunningEngine:
    replica: EngineReplica
    children: EngineProcesses
    # Gets the reason when the engine is stopped, after which its requests may never return.
    stopped: asyncio.Future[Exception] = field(default_factory=asyncio.Future)


class Engines:
    def __init__(
        self, prepared: Prepared, plan: LocalPlan, store: Store, observed: Observations, display: Display
    ) -> None:
        self._prepared = prepared
        self._plan = plan.resources
        self._gpu_ids = plan.gpu_ids
        self._store = store
        self._observed = observed
        self._display = display
        self._stall_seconds = prepared.job.limits.stall_seconds
        self._running: dict[EngineKey, RunningEngine] = {}
        self._starting = asyncio.Lock()  # Transformers cannot load two models at once
        self._start_error: Exception | None = None

    async def serving(self, policies: Mapping[str, Policy]) -> dict[str, RunningEngine]:
        """Each role's engine. Engines on a base that full fine-tuning has replaced are stopped first."""
        keys = serving.engine_keys(self._plan, policies)
        engines = {}
        async with self._starting:
            if self._start_error:
                raise self._start_error
            for key in serving.superseded(self._running, keys.values()):
                self._stop(key)
            for role, key in keys.items():
                if key not in self._running:
                    self._running[key] = await self._start(role, key)
                engines[role] = self._running[key]
        return engines

    async def drop(self, adapter: str) -> None:
        for key, engine in list(self._running.items()):
            try:
                await engine.replica.drop(adapter)
            except Exception as error:  # it has died, and the next chunk starts another
                self._stop(key, error)

    def check(self) -> None:
        """Record each engine's report. One that has died or stalled is stopped, and the next chunk starts another."""
        for key in list(self._running):
            try:
                report = self._running[key].replica.check(self._stall_seconds)
            except Exception as error:
                log.warning("%s failed: %s: %s", key.pool.name, type(error).__name__, first_line(error))
                if isinstance(error, SpoiltBySleep):
                    self._sleep_failed(str(error))
                self._stop(key, error)
                continue
            self._observed.engines[key.pool.name] = [report]
            if report.waiting:
                self._display.waiting(f"Waiting: {report.waiting}.")

    async def free_gpu(self) -> None:
        """For the trainer. No chunk is running, so the engines are drained."""
        self.check()  # engines that stop take their reports with them
        self._observed.hand_overs += 1
        may_sleep = self._plan.sleeps and len(self._observed.failed_sleeps) < serving.MAX_FAILED_SLEEPS
        for key in self._on_gpu():
            if not may_sleep:
                self._stop(key)
                continue
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await self._running[key].replica.sleep()
            except Exception as error:
                self._sleep_failed(f"an engine did not sleep: {first_line(error)}")
                self._stop(key)

    async def reclaim_gpu(self) -> None:
        """Once the trainer has let go of it. Engines that were stopped start again with the next chunk."""
        for key in self._on_gpu():
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await self._running[key].replica.wake(WAKE_SLACK)
            except Exception as error:
                self._sleep_failed(f"an engine did not wake: {first_line(error)}")
                self._stop(key)

    def close(self) -> None:
        for key in list(self._running):
            self._stop(key)

    def _on_gpu(self) -> list[EngineKey]:
        return [key for key in self._running if key.pool.gpus]

    def _sleep_failed(self, reason: str) -> None:
        self._observed.failed_sleeps.append(reason)
        self._display.note(f"Restarting, since {reason}")

    def _stop(self, key: EngineKey, reason: Exception | None = None) -> None:
        if engine := self._running.pop(key, None):
            engine.stopped.set_result(reason or RuntimeError("the engine was stopped"))
            try:
                engine.replica.close()
            finally:
                engine.children.kill()

    async def _start(self, role: str, key: EngineKey) -> RunningEngine:
        children = EngineProcesses()
        loading = in_background(partial(self._load, role, key))
        try:
            replica = await asyncio.wrap_future(loading)
        except asyncio.CancelledError:
            # The thread cannot be stopped. vLLM's processes can, and whatever the thread still makes is closed.
            children.collect()
            children.kill()
            loading.add_done_callback(_close_if_started)
            raise
        except (UserError, RunError) as error:
            self._start_error = error
            raise
        except Exception as error:
            log.exception("%s did not start", key.pool.name)
            self._start_error = RunError(f"the engine did not start: {self._cause_of(error)}")
            raise self._start_error from error
        children.collect()
        children.kill_when_driver_dies()
        return RunningEngine(replica, children)

    def _load(self, role: str, key: EngineKey) -> EngineReplica:
        release_memory()  # of any engine that this one replaces
        spec = serving.engine_spec(self._prepared, self._plan, role, key.pool)
        if key.base:
            spec = replace(spec, weights=Weights(str(self._store.fetch(key.base))))
        gpu_ids = self._gpu_ids if spec.gpus else []
        return EngineReplica(spec, self._store.fetch, gpu_ids, _start_here)

    def _cause_of(self, error: Exception) -> str:
        """vLLM's process leaves the real cause in the log alone."""
        if "root cause" in str(error) and self._store.exists(LOG_FILE):
            logged = processes.last_exception(self._store.read(LOG_FILE))
            if logged:
                return logged
        return f"{type(error).__name__}: {first_line(error)}"


def _close_if_started(loading: Future[EngineReplica]) -> None:
    if not loading.exception():
        loading.result().close()


def _start_here(spec: EngineSpec) -> Engine:
    if spec.endpoint or spec.kind != "vllm":
        return start_engine(spec)
    variables = {
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # a process that has threads and CUDA cannot be forked
        "VLLM_CACHE_ROOT": os.environ.get("VLLM_CACHE_ROOT", ""),  # to be put back, since the engine changes it
    }
    with set_variables(variables), _main_script_hidden():
        return start_engine(spec)


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """A spawned process runs its parent's script again, and so would start the run a second time.

    `multiprocessing` leaves that out if the script's spec is named `__main__`, as that of `python folder/` is.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", loader=None)
    try:
        yield
    finally:
        main.__spec__ = spec
