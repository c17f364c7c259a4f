"""The driver's handle on one group of Ray Train workers. Starting a group is slow, so it serves many requests."""

import asyncio
import contextlib
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reasonray.backends.ray.calls import call
from reasonray.backends.ray.train_mailbox import Mailbox
from reasonray.backends.ray.train_messages import GroupSpec, Heartbeat, WorkerStarted
from reasonray.config.pools import Limits
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import TrainResult
from reasonray.driver.display import duration
from reasonray.driver.observations import WorkerReport
from reasonray.training.requests import PassTooLarge, Phase, TrainProgress, TrainRequest

CLOSE_SECONDS = 60
START_SECONDS = 60  # usual for a group whose resources are there
QUIET_SECONDS = 60  # without word from any worker, before the run says so


class WorkerGroup:
    """One `TorchTrainer.fit()`, running in the background."""

    def __init__(self, spec: GroupSpec, limits: Limits, show_waiting: Callable[[str], None]) -> None:
        self.workers = spec.plan.max_replicas
        self.reports: list[WorkerReport] = []  # after the last request
        self._limits = limits
        self._show_waiting = show_waiting
        self._can_hang = self.workers > 1 or bool(spec.plan.gpus)  # a lone CPU worker may only be slow
        self._started: list[WorkerStarted] = []
        self._phases: dict[int, Phase] = {}  # by rank
        name = f"trainer-{uuid.uuid4().hex[:6]}"
        this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        variables = {key: value for key, value in os.environ.items() if key.startswith(("RAY_TRAIN_", "RAY_DATA_"))}
        options = {"name": f"{name}-mailbox", "scheduling_strategy": this_node, "runtime_env": {"env_vars": variables}}
        self._mailbox = Mailbox.options(**options).remote(self.workers)  # type: ignore[attr-defined]
        # Its result is a list of one item: the error that ended the workers, or None.
        self.ended = asyncio.gather(call(self._mailbox.run_workers.remote(name, spec)), return_exceptions=True)

    @property
    def alive(self) -> bool:
        return not self.ended.done()

    @property
    def nodes(self) -> list[str]:
        return [worker.node for worker in self._started]

    async def train(
        self,
        request: TrainRequest,
        read: Callable[[], Any] | None,
        report: Callable[[TrainProgress], None],
        on_overdue: Callable[[float], None],
    ) -> TrainResult:
        """`read` makes the request's Ray Dataset, if any. `on_overdue` hears how long it or the workers are overdue."""
        began = time.monotonic()

        def while_starting(_: float) -> None:
            on_overdue(time.monotonic() - began - START_SECONDS)

        blocks = await self._result_of(self._mailbox.read_blocks.remote(read), while_starting) if read else None
        await self._result_of(self._mailbox.broadcast.remote((request, blocks)), while_starting)
        self.reports = []
        while True:
            each_second = self._check_silence if self._started else while_starting
            event = await self._result_of(self._mailbox.next_event.remote(), each_second)
            match event:
                case TrainResult():
                    return event
                case TrainProgress():
                    report(event)
                case Heartbeat():
                    self._phases[event.rank] = event.phase
                case WorkerReport():
                    self.reports.append(event)
                case WorkerStarted():
                    self._started.append(event)
                case UserError() | RunError() | PassTooLarge():
                    raise event

    async def wait_until_ready(self, on_overdue: Callable[[float], None]) -> None:
        """Until the group could begin a request, or has failed, which its first request will show."""
        with contextlib.suppress(Exception):
            serving = self._mailbox.wait_until_serving.remote()
            await self._result_of(serving, lambda seconds: on_overdue(seconds - START_SECONDS))

    def kill(self) -> None:
        """For workers that wait in a collective, and so would never hear that they should stop."""
        for worker in self._started:
            ray.kill(worker.actor)

    async def close(self, *, wait: bool = True) -> None:
        """End the workers, which frees their GPUs. A busy worker stops after one more step."""
        self._mailbox.stop.remote()
        if wait:
            await asyncio.wait([self.ended], timeout=CLOSE_SECONDS)

    async def _result_of(self, reference: Any, each_second: Callable[[float], None]) -> Any:
        """A remote call's result, unless the workers end first. `each_second` hears how long it has taken."""
        began = time.monotonic()
        reply = asyncio.create_task(call(reference))
        try:
            while True:
                await asyncio.wait([reply, self.ended], timeout=1, return_when=asyncio.FIRST_COMPLETED)
                if reply.done():
                    return reply.result()
                if self.ended.done():
                    (error,) = self.ended.result()
                    raise error or RuntimeError("the trainer ended before its request")
                each_second(time.monotonic() - began)
        finally:
            reply.cancel()

    def _check_silence(self, seconds: float) -> None:
        """While any worker is loading or storing, the others rightly wait for it."""
        phases = set(self._phases.values())
        all_computing = phases == {"computing"} and len(self._phases) == self.workers
        if all_computing:
            awaited = "finish a pass"
        elif "storing" in phases:
            awaited = "store its weights"
        else:
            awaited = "load its model"
        limit = self._limits.stall_seconds if all_computing and self._can_hang else self._limits.wait_seconds
        if seconds > limit:
            raise TimeoutError(f"the trainer did not {awaited} in {duration(seconds)}")
        if seconds > QUIET_SECONDS:
            self._show_waiting(f"Waiting for the trainer to {awaited}, {duration(seconds)} so far.")
