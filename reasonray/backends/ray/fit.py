"""Ray Train. Starting a `fit()` is slow, so one serves order after order through a mailbox actor."""

import asyncio
import concurrent.futures
import contextlib
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reasonray.backends.ray.actors import Shared, call
from reasonray.config.schema import Limits
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import TrainResult
from reasonray.driver.display import duration
from reasonray.driver.observations import WorkerReport
from reasonray.driver.resources import PoolPlan
from reasonray.models.find import Weights
from reasonray.models.memory import Shape
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.training.requests import PassTooLarge, Phase, TrainProgress, TrainRequest

CLOSE_SECONDS = 60
START_SECONDS = 60  # usual for a fit whose resources are there
QUIET_SECONDS = 60  # without word from any worker, before the run says so


@dataclass(frozen=True)
class FitSpec:
    shared: Shared
    need: PoolPlan  # `most` is the number of workers
    cpus: float  # for each worker, if it has no GPU
    preload: Weights | None  # the frozen base that the first order is likely to need
    shapes: dict[Weights, Shape | None]  # to size forward passes by
    follows_engines: bool  # on the same GPUs, whose memory may be slow to come back


@dataclass(frozen=True)
class Arrival:
    node: str
    actor: Any


@dataclass(frozen=True)
class Pulse:
    rank: int
    phase: Phase


@ray.remote(num_cpus=0)
class Mailbox:
    """Orders go to every worker, and events come back: each one's arrival, pulse and report, and the result.

    It also makes the calls into Ray Train and Ray Data, which block and cannot be cancelled. In the driver,
    a thread that is inside one when Ray shuts down would end the whole process, a user's notebook too.
    """

    def __init__(self, workers: int) -> None:
        self._orders: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._stopping, self._ended = False, asyncio.Event()
        self._serving = asyncio.Event()

    async def fit(self, name: str, spec: FitSpec) -> None:
        me = ray.get_runtime_context().current_actor

        def work() -> None:
            from reasonray.backends.ray.fit_worker import torch_trainer

            # Ray Train keeps only its own notes there. In a bucket, it would ask for rights that a run does not need.
            with tempfile.TemporaryDirectory(prefix="reasonray-train-") as storage:
                torch_trainer(name, spec, me, storage).fit()

        try:
            await _in_background(work)
        except Exception as error:
            raise next(iter(getattr(error, "worker_failures", {}).values()), error) from None
        finally:
            self._ended.set()

    async def blocks(self, read: Callable[[], Any]) -> list[Any]:
        return await _in_background(lambda: read().to_arrow_refs())

    async def stop(self) -> None:
        """Outlives the fit, which must give back its placement group."""
        self._stopping = True
        await self.order(None)
        await self._ended.wait()
        ray.kill(ray.get_runtime_context().current_actor)

    async def order(self, order: Any) -> None:
        for queue in self._orders:
            queue.put_nowait(order)

    async def next_order(self, rank: int) -> Any:
        self._serving.set()
        return await self._orders[rank].get()

    async def serving(self) -> None:
        await self._serving.wait()

    async def tell(self, event: Any) -> None:
        if self._stopping:
            raise RuntimeError("the driver has stopped this fit")
        self._events.put_nowait(event)

    async def next_event(self) -> Any:
        return await self._events.get()


def read_examples(store: Store, files: list[str], cpus: float) -> Any:
    """The examples as a Ray Dataset in the object store, which the workers of a node share.

    Every worker sees every row and takes those that the plan gives it. Ray Train's own split would drop
    rows and part a task's examples.
    """
    import ray.data

    def read(batch: pa.Table) -> pa.Table:
        return tables.read_examples(store, batch["file"].to_pylist())

    # Not `read_parquet`: it samples the files in tasks that need a whole CPU, which a small cluster may never free.
    names = ray.data.from_items([{"file": file} for file in files], override_num_blocks=max(1, len(files) // 64))
    return names.map_batches(read, batch_format="pyarrow", batch_size=None, num_cpus=cpus).materialize()


def _in_background(work: Callable[[], Any]) -> asyncio.Future[Any]:
    """Unlike `asyncio.to_thread`, work that waits for nodes for ever does not keep a process from ending."""
    result: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


class Fit:
    """One `TorchTrainer.fit()`, running in the background."""

    def __init__(self, spec: FitSpec, limits: Limits, tell: Callable[[str], None]) -> None:
        """`tell` shows the user what it is waiting for."""
        self._limits, self._tell = limits, tell
        self._can_hang = spec.need.most > 1 or bool(spec.need.gpus)  # a lone CPU worker may only be slow
        self._arrivals: list[Arrival] = []
        self._phases: dict[int, Phase] = {}
        self.reports: list[WorkerReport] = []
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        name = f"trainer-{uuid.uuid4().hex[:6]}"
        settings = {key: value for key, value in os.environ.items() if key.startswith(("RAY_TRAIN_", "RAY_DATA_"))}
        options = {"name": f"{name}-mailbox", "scheduling_strategy": here, "runtime_env": {"env_vars": settings}}
        self._mailbox = Mailbox.options(**options).remote(spec.need.most)  # type: ignore[attr-defined]
        self.workers = spec.need.most
        self.ended = asyncio.gather(call(self._mailbox.fit.remote(name, spec)), return_exceptions=True)

    @property
    def alive(self) -> bool:
        return not self.ended.done()

    @property
    def nodes(self) -> list[str]:
        return [arrival.node for arrival in self._arrivals]

    async def train(
        self,
        order: TrainRequest,
        read: Callable[[], Any],
        report: Callable[[TrainProgress], None],
        waiting: Callable[[float], None],
    ) -> TrainResult:
        """`read` makes the order's Ray Dataset. `waiting` hears how long that, or the workers, are overdue."""
        started = time.monotonic()

        def overdue(_: float) -> None:
            waiting(time.monotonic() - started - START_SECONDS)

        blocks = await self._outcome(self._mailbox.blocks.remote(read), overdue)
        await self._mailbox.order.remote((order, blocks))
        self.reports = []
        while True:
            event = await self._outcome(self._mailbox.next_event.remote(), self._silent if self._arrivals else overdue)
            match event:
                case TrainResult():
                    return event
                case TrainProgress():
                    report(event)
                case Pulse():
                    self._phases[event.rank] = event.phase
                case WorkerReport():
                    self.reports.append(event)
                case Arrival():
                    self._arrivals.append(event)
                case UserError() | RunError() | PassTooLarge():
                    raise event

    async def ready(self, waiting: Callable[[float], None]) -> None:
        """Until it could begin an order, or has failed, which its first order will show."""
        with contextlib.suppress(Exception):
            await self._outcome(self._mailbox.serving.remote(), lambda seconds: waiting(seconds - START_SECONDS))

    def kill(self) -> None:
        """For workers that wait in a collective, and so would never hear that they should stop."""
        for arrival in self._arrivals:
            ray.kill(arrival.actor)

    async def _outcome(self, reference: Any, each_second: Callable[[float], None]) -> Any:
        """A remote call's result, unless the fit ends first. `each_second` hears how long it has taken."""
        started = time.monotonic()
        reply = asyncio.create_task(call(reference))
        try:
            while not (await asyncio.wait([reply, self.ended], timeout=1, return_when=asyncio.FIRST_COMPLETED))[0]:
                each_second(time.monotonic() - started)
            if reply.done():
                return reply.result()
            raise self.ended.result()[0] or RuntimeError("the trainer ended before its order")
        finally:
            reply.cancel()

    def _silent(self, seconds: float) -> None:
        """While any worker is loading or storing, the others rightly wait for it."""
        phases = set(self._phases.values())
        computing = phases == {"computing"} and len(self._phases) == self.workers
        limit = self._limits.stall_seconds if computing and self._can_hang else self._limits.wait_seconds
        doing = "finish a pass" if computing else "store its weights" if "storing" in phases else "load its model"
        if seconds > limit:
            raise TimeoutError(f"the trainer did not {doing} in {duration(seconds)}")
        if seconds > QUIET_SECONDS:
            self._tell(f"Waiting for the trainer to {doing}, {duration(seconds)} so far.")

    async def close(self, *, wait: bool = True) -> None:
        """End the fit, which frees its GPUs. A busy worker stops after one more step."""
        self._mailbox.stop.remote()
        if wait:
            await asyncio.wait([self.ended], timeout=CLOSE_SECONDS)
