"""The local back end: carries out a run's requests in the driver's process, for a debugger, a notebook or one GPU."""

import asyncio
import bdb
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from reasonray.backends import serving
from reasonray.backends.faults import ChunkRetrier, Failed
from reasonray.backends.local.engines import Engines, RunningEngine
from reasonray.backends.local.environments import ChildEnvironments, InProcessEnvironment
from reasonray.backends.local.memory import release_memory
from reasonray.backends.local.plan import LocalPlan, plan_locally
from reasonray.backends.local.terminal import driver_breakpoints
from reasonray.backends.local.training import Training
from reasonray.backends.variables import ONE_MACHINE, QUIET_HUB, set_variables
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import TrainResult
from reasonray.core.tally import Tally
from reasonray.driver.debugger import debugger_attached
from reasonray.driver.display import Display
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Resources
from reasonray.envs.runtime.worker import DebuggerQuit
from reasonray.rollout.requests import ChunkRequest, Play
from reasonray.rollout.worker import RolloutWorker
from reasonray.store.files import Store
from reasonray.training.requests import TrainProgress, TrainRequest

CHECK_SECONDS = 2


class LocalBackend:
    """A `driver.backend.Backend`. The environment's workers, and vLLM's engine, are its only child processes."""

    trackers = ()

    def __init__(self, prepared: Prepared, store: Store) -> None:
        self._prepared = prepared
        self._store = store
        self._local_plans = [plan_locally(prepared, online) for online in prepared.job.phases]
        self._use(self._local_plans[0])
        self._debugging = debugger_attached()  # asked here, since a notebook's run goes on in another thread
        self._chunks = ChunkRetrier(self._attempt, prepared.job.limits.retries)
        self._trainer_free = asyncio.Lock()  # stages may overlap, and there is one trainer
        self._observed = Observations()

    @contextlib.asynccontextmanager
    async def attach(self, display: Display, marker: str) -> AsyncIterator[None]:
        if self._local_plan.note:
            display.note(self._local_plan.note)
        self._display = display
        self._rollout = RolloutWorker(self._prepared.setup)
        self._engines = self._new_engines()
        self._environments = self._new_environments(display)
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(set_variables(ONE_MACHINE | QUIET_HUB))
            if not self._debugging:
                stack.enter_context(driver_breakpoints(display))
            if self.plan.gpus:  # a notebook lives on, and needs its GPU back
                stack.callback(release_memory)
            stack.callback(self._unload)
            stack.push_async_callback(self._environments.close)
            stack.callback(asyncio.create_task(self._keep_checking()).cancel)
            yield

    async def run_chunk(self, request: ChunkRequest) -> Tally:
        return await self._chunks.run(request)

    async def train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        # On shared GPUs the engines leave or sleep, so no chunk may be using them.
        no_chunks = self._chunks.alone() if self.plan.take_turns else contextlib.nullcontext()
        async with self._trainer_free, no_chunks:
            return await self._train(request, report)

    async def _train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        if self.plan.take_turns:
            await self._engines.free_gpu()
        result = await self._training.train(request, report)
        self._observed.trainers = self._training.reports
        if self.plan.take_turns:
            self._training.unload()
            await self._engines.reclaim_gpu()
        return result

    async def go_online(self) -> Resources:
        if self._local_plan != self._local_plans[-1]:
            self._engines.check()  # engines that stop take their reports with them
            self._unload()
            self._use(self._local_plans[-1])
            self._engines = self._new_engines()
        return self.plan

    async def drop(self, adapter: str) -> None:
        await self._engines.drop(adapter)

    async def settle(self) -> None:
        """Nothing starts ahead of its request."""

    async def observe(self) -> Observations:
        self._engines.check()
        return self._observed

    def _use(self, plan: LocalPlan) -> None:
        self._local_plan = plan
        self.plan = plan.resources
        self.chunks_at_once = serving.chunks_at_once(self.plan)
        self._training = Training(self._prepared, plan, self._store)

    def _new_engines(self) -> Engines:
        return Engines(self._prepared, self._local_plan, self._store, self._observed, self._display)

    def _unload(self) -> None:
        try:
            self._engines.close()
        finally:
            self._training.unload()

    async def _keep_checking(self) -> None:
        while True:
            began = time.monotonic()
            await asyncio.sleep(CHECK_SECONDS)
            # When a debugger has held this process up, the engines have had no chance to make progress.
            if time.monotonic() - began < 2 * CHECK_SECONDS:
                self._engines.check()

    def _new_environments(self, display: Display) -> ChildEnvironments | InProcessEnvironment:
        setup = self._prepared.setup
        if self._debugging:
            display.note("A debugger is attached, so the environment runs in this process, with no time limit.")
            return InProcessEnvironment(setup)
        return ChildEnvironments(setup, self.plan.environment.max_replicas, display)

    async def _attempt(self, request: ChunkRequest) -> Tally:
        if request.stage.kind != "explore":
            return await self._roll_out(request, {}, None)
        with self._environments.reserve() as play:
            return await self._roll_out(request, await self._engines.serving(request.policies), play)

    async def _roll_out(self, request: ChunkRequest, engines: dict[str, RunningEngine], play: Play | None) -> Tally:
        generators = {role: engine.replica.generate for role, engine in engines.items()}
        work = asyncio.create_task(self._rollout.run(request, generators, play))
        stops = [engine.stopped for engine in engines.values()]
        endings: list[asyncio.Future[Any]] = [work, *stops]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                return work.result()
            raise next(stop.result() for stop in stops if stop.done())
        except (UserError, RunError):
            raise
        except bdb.BdbQuit:
            raise DebuggerQuit from None
        except Exception as error:
            self._engines.check()
            engine_failed = any(stop.done() for stop in stops)
            raise Failed("crash" if engine_failed else "exception", error) from error
        finally:
            work.cancel()
