"""The actor between the driver and Ray Train's workers, through which one `fit()` serves many requests."""

import asyncio
import tempfile
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import ray

from reasonray.backends.ray.train_messages import GroupSpec
from reasonray.backends.threads import in_background
from reasonray.store import tables
from reasonray.store.files import Store

FILES_PER_BLOCK = 64


@ray.remote(num_cpus=0)
class Mailbox:
    """Requests go to every worker, and events come back: each one's start, heartbeats and report, and the result.

    It also makes the calls into Ray Train and Ray Data, which block and cannot be cancelled. In the driver,
    a thread that is inside one when Ray shuts down would end the whole process, a user's notebook too.
    """

    def __init__(self, workers: int) -> None:
        self._requests: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(workers)]  # by rank
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self._stopping = False
        self._serving = asyncio.Event()
        self._ended = asyncio.Event()

    # What the driver calls.

    async def run_workers(self, name: str, spec: GroupSpec) -> None:
        """Returns when the workers have ended, or raises what ended them."""
        mailbox = ray.get_runtime_context().current_actor

        def fit() -> None:
            from reasonray.backends.ray.train_worker import torch_trainer  # imports torch, which the driver need not

            # Ray Train keeps only its own notes there. In a bucket, it would ask for rights that a run does not need.
            with tempfile.TemporaryDirectory(prefix="reasonray-train-") as storage:
                torch_trainer(name, spec, mailbox, storage).fit()

        try:
            await asyncio.wrap_future(in_background(fit))
        except Exception as error:
            worker_errors = list(getattr(error, "worker_failures", {}).values())
            raise (worker_errors[0] if worker_errors else error) from None
        finally:
            self._ended.set()

    async def wait_until_serving(self) -> None:
        await self._serving.wait()

    async def read_blocks(self, read: Callable[[], Any]) -> list[Any]:
        """References to the blocks of the Ray Dataset that `read` makes."""
        return await asyncio.wrap_future(in_background(lambda: read().to_arrow_refs()))

    async def broadcast(self, request: Any) -> None:
        """None tells the workers to end."""
        for queue in self._requests:
            queue.put_nowait(request)

    async def next_event(self) -> Any:
        return await self._events.get()

    async def stop(self) -> None:
        """The mailbox outlives the `fit()`, which must give back its placement group."""
        self._stopping = True
        await self.broadcast(None)
        await self._ended.wait()
        ray.kill(ray.get_runtime_context().current_actor)

    # What the workers call.

    async def next_request(self, rank: int) -> Any:
        self._serving.set()
        return await self._requests[rank].get()

    async def post_event(self, event: Any) -> None:
        if self._stopping:
            raise RuntimeError("the driver has stopped these workers")
        self._events.put_nowait(event)


def read_examples(store: Store, files: list[str], cpus: float) -> Any:
    """The examples as a Ray Dataset in the object store, which the workers of a node share.

    Every worker sees every row and takes those that the plan gives it. Ray Train's own split would drop
    rows and part a task's examples.
    """
    import ray.data

    def read(batch: pa.Table) -> pa.Table:
        return tables.read_examples(store, batch["file"].to_pylist())

    # Not `read_parquet`: it samples the files in tasks that need a whole CPU, which a small cluster may never free.
    blocks = max(1, len(files) // FILES_PER_BLOCK)
    names = ray.data.from_items([{"file": file} for file in files], override_num_blocks=blocks)
    return names.map_batches(read, batch_format="pyarrow", batch_size=None, num_cpus=cpus).materialize()
