"""Ray Train. Starting a `fit()` is slow, so one serves order after order through a mailbox actor."""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reasonray.cluster.actors import Shared
from reasonray.errors import RunError, UserError
from reasonray.models import Weights
from reasonray.records import TrainResult
from reasonray.resources import Need
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.training.orders import TrainOrder, TrainProgress

CLOSE_SECONDS = 60
START_SECONDS = 60  # usual for a fit whose resources are there


@dataclass(frozen=True)
class FitSpec:
    shared: Shared
    need: Need  # `most` is the number of workers
    cpus: float  # for each worker, if it has no GPU
    preload: Weights | None  # the frozen base that the first order is likely to need


@ray.remote(num_cpus=0)
class Mailbox:
    """Orders go to every worker, and events come back: each one's node, progress, and the result."""

    def __init__(self, workers: int) -> None:
        self._orders: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]
        self._events: asyncio.Queue[Any] = asyncio.Queue()

    async def order(self, order: Any) -> None:
        for queue in self._orders:
            queue.put_nowait(order)

    async def next_order(self, rank: int) -> Any:
        return await self._orders[rank].get()

    async def tell(self, event: Any) -> None:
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
    """Unlike `asyncio.to_thread`, work that waits for nodes for ever does not keep the process from ending."""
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

    def __init__(self, spec: FitSpec) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        name = f"trainer-{uuid.uuid4().hex[:6]}"
        self._mailbox = Mailbox.options(name=f"{name}-mailbox", scheduling_strategy=here).remote(spec.need.most)  # type: ignore[attr-defined]
        self.workers, self.nodes = spec.need.most, list[str]()

        def fit() -> BaseException | None:
            try:
                from reasonray.cluster.fit_worker import torch_trainer

                torch_trainer(name, spec, self._mailbox).fit()
            except BaseException as error:
                return error
            return None

        self.ended = _in_background(fit)

    @property
    def alive(self) -> bool:
        return not self.ended.done()

    async def train(
        self,
        order: TrainOrder,
        read: Callable[[], Any],
        report: Callable[[TrainProgress], None],
        waiting: Callable[[float], None],
    ) -> TrainResult:
        """`read` makes the order's Ray Dataset. `waiting` hears how long that, or the workers, are overdue."""
        started = time.monotonic()

        async def outcome(future: asyncio.Future[Any], may_wait: bool) -> Any:
            while not (await asyncio.wait([future, self.ended], timeout=1, return_when=asyncio.FIRST_COMPLETED))[0]:
                if may_wait:
                    waiting(time.monotonic() - started - START_SECONDS)
            if future.done():
                return future.result()
            error = self.ended.result() or RuntimeError("the trainer ended before its order")
            raise next(iter(getattr(error, "worker_failures", {}).values()), error)

        dataset = await outcome(_in_background(read), may_wait=True)
        await self._mailbox.order.remote((order, dataset.to_arrow_refs()))
        while True:
            event = asyncio.ensure_future(self._mailbox.next_event.remote())
            try:
                news = await outcome(event, may_wait=not self.nodes)
            finally:
                event.cancel()
            match news:
                case TrainResult() as result:
                    return result
                case TrainProgress() as progress:
                    report(progress)
                case UserError() | RunError() as error:
                    raise error
                case node:
                    self.nodes.append(node)

    async def close(self, *, wait: bool = True) -> None:
        """End the fit, which frees its GPUs. Without its mailbox, a busy worker stops after one more step."""
        if wait and self.alive:
            with contextlib.suppress(ray.exceptions.RayError):
                await self._mailbox.order.remote(None)
            await asyncio.wait([self.ended], timeout=CLOSE_SECONDS)
        ray.kill(self._mailbox)
