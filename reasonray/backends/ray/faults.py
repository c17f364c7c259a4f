"""What to do when a chunk fails: try again, find the tasks that kill their workers, or stop."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Literal

from reasonray.core.errors import RunError, first_line
from reasonray.core.records import Task
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.manifests import Tally

log = logging.getLogger(__name__)

# A node was lost; a process died or hung on a living node; or the work itself raised.
Cause = Literal["node", "crash", "exception"]


class Failed(Exception):
    def __init__(self, cause: Cause, error: BaseException) -> None:
        super().__init__(f"{type(error).__name__}: {first_line(error)}")
        self.cause = cause


def give_up(what: str, failure: Failed, memory_key: str) -> RunError:
    return RunError(f"{what} failed: {failure}" + (f"; lower {memory_key}" if "memory" in str(failure).lower() else ""))


class ChunkRetrier:
    """A lost node is nobody's fault, and is never counted. Crashes are, but a crash takes down every chunk
    on its worker, so a chunk is blamed only for those that it causes while it runs alone.
    """

    def __init__(
        self, attempt: Callable[[ChunkRequest], Awaitable[Tally]], retries: int, on_retry: Callable[[Cause], None]
    ) -> None:
        self._attempt, self._retries, self._on_retry = attempt, retries, on_retry
        self._door, self._running, self._empty = asyncio.Lock(), 0, asyncio.Event()
        self._empty.set()

    async def run(self, order: ChunkRequest) -> Tally:
        failures: Counter[Cause] = Counter()
        while failures["crash"] <= self._retries:
            try:
                async with self._among_others():
                    return await self._past_lost_nodes(order)
            except Failed as failure:
                failures[failure.cause] += 1
                if failures["exception" if order.stage.kind == "explore" else failure.cause] > self._retries:
                    raise give_up(f"stage '{order.stage.name}'", failure, "engine.max_batch") from None
        async with self._door:
            await self._empty.wait()
            for _ in range(self._retries + 1):
                try:
                    return await self._past_lost_nodes(order)
                except Failed as failure:
                    last = failure
                culprits = await self._culprits(order, [t for t in order.tasks if t.id not in order.set_aside])
                order = replace(order, set_aside=order.set_aside | culprits)
            try:
                return await self._past_lost_nodes(order)
            except Failed:
                raise give_up(f"stage '{order.stage.name}'", last, "engine.max_batch") from None

    async def _culprits(self, order: ChunkRequest, tasks: list[Task]) -> set[str]:
        for _ in range(self._retries + 1 if len(tasks) == 1 else 1):
            try:
                await self._past_lost_nodes(replace(order, tasks=tasks, trial=True))
            except Failed:
                continue
            return set()
        if len(tasks) <= 1:
            return {task.id for task in tasks}
        half = len(tasks) // 2
        return await self._culprits(order, tasks[:half]) | await self._culprits(order, tasks[half:])

    async def _past_lost_nodes(self, order: ChunkRequest) -> Tally:
        while True:
            try:
                return await self._attempt(order)
            except Failed as failure:
                trace = failure.__cause__ if failure.cause == "exception" else None
                log.warning("%s failed (%s): %s", order.stage.file(order.chunk), failure.cause, failure, exc_info=trace)
                self._on_retry(failure.cause)
                if failure.cause != "node":
                    raise

    @contextlib.asynccontextmanager
    async def _among_others(self) -> AsyncIterator[None]:
        async with self._door:
            self._running += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._empty.set()
