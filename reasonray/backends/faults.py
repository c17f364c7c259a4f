"""What to do when a chunk fails: try again, find the tasks that kill their workers, or stop."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Literal

from reasonray.core.errors import MethodFailed, RunError, first_line
from reasonray.core.records import Task
from reasonray.core.tally import Tally
from reasonray.rollout.requests import ChunkRequest

log = logging.getLogger(__name__)

# A node was lost; a process died or hung on a living node; or the work itself raised.
Cause = Literal["node", "crash", "exception"]


class Failed(Exception):
    """One attempt at a request failed, in a way that another attempt might not."""

    def __init__(self, cause: Cause, error: BaseException) -> None:
        kind = "" if isinstance(error, MethodFailed) else f"{type(error).__name__}: "
        super().__init__(kind + first_line(error))
        self.cause = cause


def give_up(what: str, failure: Failed, memory_key: str) -> RunError:
    """The error that stops the run. `memory_key` is the job key to lower if memory ran out."""
    advice = f"; lower {memory_key}" if "memory" in str(failure).lower() else ""
    return RunError(f"{what} failed: {failure}{advice}")


class ChunkRetrier:
    """Attempts each chunk until it is committed, or has failed too often.

    A lost node is nobody's fault, and is never counted. A crash is, but it takes down every chunk on its worker,
    so a chunk is blamed only for the crashes that it causes while it runs alone.
    """

    def __init__(
        self,
        attempt: Callable[[ChunkRequest], Awaitable[Tally]],
        retries: int,
        on_retry: Callable[[Cause], None] = lambda cause: None,
    ) -> None:
        self._attempt = attempt
        self._retries = retries
        self._on_retry = on_retry
        self._admission = asyncio.Lock()  # a chunk that runs alone holds it, which keeps the others from starting
        self._running = 0
        self._none_running = asyncio.Event()
        self._none_running.set()

    async def run(self, request: ChunkRequest) -> Tally:
        failures: Counter[Cause] = Counter()
        while failures["crash"] <= self._retries:
            try:
                async with self._among_others():
                    return await self._attempt_past_lost_nodes(request)
            except Failed as failure:
                failures[failure.cause] += 1
                # Only a stage that plays episodes can go on without the tasks that crash it.
                counted = "exception" if request.stage.kind == "explore" else failure.cause
                if failures[counted] > self._retries:
                    raise _give_up_on(request, failure) from None
        async with self.alone():
            return await self._run_alone(request)

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Wait for the chunks that are running, and hold back all others."""
        async with self._admission:
            await self._none_running.wait()
            yield

    async def _run_alone(self, request: ChunkRequest) -> Tally:
        """After each failure, the tasks that cause it are set aside."""
        for _ in range(self._retries + 1):
            try:
                return await self._attempt_past_lost_nodes(request)
            except Failed as failure:
                last_failure = failure
            suspects = [task for task in request.tasks if task.id not in request.set_aside]
            culprits = await self._find_culprits(request, suspects)
            request = replace(request, set_aside=request.set_aside | culprits)
        try:
            return await self._attempt_past_lost_nodes(request)
        except Failed:
            raise _give_up_on(request, last_failure) from None

    async def _find_culprits(self, request: ChunkRequest, tasks: list[Task]) -> set[str]:
        """By bisection. A single task must fail every one of its tries to count."""
        tries = self._retries + 1 if len(tasks) == 1 else 1
        for _ in range(tries):
            try:
                await self._attempt_past_lost_nodes(replace(request, tasks=tasks, trial=True))
            except Failed:
                continue
            return set()
        if len(tasks) <= 1:
            return {task.id for task in tasks}
        half = len(tasks) // 2
        return await self._find_culprits(request, tasks[:half]) | await self._find_culprits(request, tasks[half:])

    async def _attempt_past_lost_nodes(self, request: ChunkRequest) -> Tally:
        while True:
            try:
                return await self._attempt(request)
            except Failed as failure:
                file = request.stage.file(request.chunk)
                trace = failure.__cause__ if failure.cause == "exception" else None
                log.warning("%s failed (%s): %s", file, failure.cause, failure, exc_info=trace)
                self._on_retry(failure.cause)
                if failure.cause != "node":
                    raise

    @contextlib.asynccontextmanager
    async def _among_others(self) -> AsyncIterator[None]:
        async with self._admission:
            self._running += 1
            self._none_running.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._none_running.set()


def _give_up_on(request: ChunkRequest, failure: Failed) -> RunError:
    return give_up(f"stage '{request.stage.name}'", failure, "engine.max_batch")
