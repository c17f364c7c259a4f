"""A pool of actors that grows with its backlog, and reserves room on one replica for each chunk.

All of a chunk's requests go to that replica, so prompts and episodes stay where their caches are, and a replica's
queue is bounded by its reservations.
"""

import asyncio
import contextlib
import logging
import math
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from reasonray.backends.ray import nodes
from reasonray.backends.ray.calls import call
from reasonray.backends.ray.start_watch import StartWatch
from reasonray.config.pools import Limits
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.driver.observations import WorkerReport
from reasonray.driver.resources import PoolPlan

log = logging.getLogger(__name__)

CLOSE_SECONDS = 15
CHECK_SECONDS = 2

Fault = Literal["crash", "node"]  # the process died or hung; its whole node was lost


@dataclass(frozen=True)
class PoolSpec:
    plan: PoolPlan
    actor: type  # an `actors.Worker`
    store_args: tuple[Any, ...]  # of its `open_store`
    start_args: tuple[Any, ...]  # of its `start`
    options: dict[str, Any]  # Ray's actor options
    capacity: int  # the episodes that may be reserved on one replica at once
    target: int  # the pool grows when the backlog for each replica passes this
    shrinks: bool  # whether releasing an idle replica could free a node


@dataclass(eq=False)
class Replica:
    name: str
    spec: PoolSpec
    actor: Any
    placement_group: Any  # of a replica with several GPUs
    node: str | None = None  # None while Ray has no place for it
    placed_at: float = 0
    ready: bool = False
    report: WorkerReport | None = None
    load: int = 0  # episodes reserved on it
    last_used: float = field(default_factory=time.monotonic)
    fault: asyncio.Task[Fault] | None = None  # once it has failed
    supervisor: asyncio.Task[None] | None = None  # starts it, and then checks its health


class Pool:
    def __init__(
        self,
        spec: PoolSpec,
        limits: Limits,
        watch: StartWatch | None = None,
        after_fault: Callable[[PoolSpec, BaseException], PoolSpec | None] = lambda spec, error: None,
    ) -> None:
        """`after_fault` may answer a replica's error with another spec for its successors."""
        self.spec = spec
        self._limits = limits
        self._watch = watch
        self._after_fault = after_fault
        self.waiting_since = time.monotonic()  # for a node
        self.replicas: list[Replica] = []
        self.backlog = 0  # episodes that are reserved, or wait to be
        self._changed = asyncio.Condition()
        self._queue = asyncio.Lock()  # so that a change wakes the first chunk in line, and not thousands
        self._failed_starts = 0
        self._failure: Exception | None = None

    @property
    def reports(self) -> list[WorkerReport]:
        return [replica.report for replica in self.replicas if replica.report]

    def grow(self) -> None:
        """Start as many replicas as the backlog calls for, and at least one."""
        wanted = min(self.spec.plan.max_replicas, max(1, self._replicas_needed()))
        while len(self.replicas) < wanted and not self._failure:
            self.replicas.append(self._new_replica())

    @contextlib.asynccontextmanager
    async def reserve(self, episodes: int) -> AsyncIterator[Replica]:
        """Wait for a replica with room, and count these episodes against it inside the context."""
        self.backlog += episodes
        try:
            replica = await self._wait_for_room(episodes)
            try:
                yield replica
            finally:
                replica.load -= episodes
                replica.last_used = time.monotonic()
                await self._notify()
        finally:
            self.backlog -= episodes

    async def diagnose(self, replica: Replica) -> Fault | None:
        """None for a healthy replica. Any other is dropped, and the next reservation starts its successor."""
        if not replica.fault:
            try:
                replica.report = await call(replica.actor.check.remote(), self._limits.stall_seconds)
                return None
            except Exception as error:
                log.warning("%s failed: %s: %s", replica.name, type(error).__name__, first_line(error))
                self.spec = self._after_fault(replica.spec, error) or self.spec
        return await self._drop(replica)

    async def release_idle(self) -> None:
        """Release what has been idle for long, and first the replicas that were asked for and have not started."""
        if not self.spec.shrinks:
            return
        for replica in sorted(self.replicas, key=lambda replica: replica.ready):
            idle = not replica.load and time.monotonic() - replica.last_used > self._limits.idle_seconds
            if idle and replica in self.replicas and len(self.replicas) > self._replicas_needed():
                await self._release(replica)

    async def fail(self, error: Exception) -> None:
        """Raise this error in everything that waits for a replica."""
        self._failure = error
        await self._notify()

    async def stop(self) -> None:
        await asyncio.gather(*map(self._release, list(self.replicas)))

    def _replicas_needed(self) -> int:
        return max(self.spec.plan.min_replicas, math.ceil(self.backlog / self.spec.target))

    def _new_replica(self) -> Replica:
        plan = self.spec.plan
        name = f"{plan.name}-{uuid.uuid4().hex[:6]}"
        options = dict(self.spec.options)
        placement_group = None
        if plan.gpus > 1:
            placement_group = ray.util.placement_group([nodes.bundle(plan, plan.gpus)], name=name)
            options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(placement_group)
        actor = ray.remote(self.spec.actor).options(name=name, **options).remote()
        replica = Replica(name, self.spec, actor, placement_group)
        replica.supervisor = asyncio.create_task(self._supervise(replica))
        return replica

    async def _wait_for_room(self, episodes: int) -> Replica:
        self.grow()
        async with self._queue, self._changed:
            while True:
                if replica := self._least_loaded():
                    replica.load += episodes
                    return replica
                self.grow()
                if self._failure:
                    raise self._failure
                await self._changed.wait()

    def _least_loaded(self) -> Replica | None:
        with_room = [replica for replica in self.replicas if replica.ready and replica.load < self.spec.capacity]
        return min(with_room, key=lambda replica: replica.load, default=None)

    async def _supervise(self, replica: Replica) -> None:
        failed_before = self._failed_starts  # replicas that start together and fail together count once
        try:
            await self._start(replica)
        except Exception as error:
            log.exception("%s did not start", replica.name)
            if isinstance(error, UserError | RunError):
                self._failure = error
            elif changed := self._after_fault(replica.spec, error):
                self.spec = changed
            elif replica.node and not await nodes.node_is_lost(replica.node):
                self._failed_starts = max(self._failed_starts, failed_before + 1)
                if self._failed_starts > self._limits.retries:
                    self._failure = RunError(f"{replica.name} did not start: {type(error).__name__}: {error}")
            await self._drop(replica)
            return
        replica.ready = True
        replica.last_used = time.monotonic()
        self._failed_starts = 0
        await self._notify()
        while not await self.diagnose(replica):
            await asyncio.sleep(CHECK_SECONDS)

    async def _start(self, replica: Replica) -> None:
        node, pid = await call(replica.actor.locate.remote())
        replica.node = node
        replica.placed_at = time.monotonic()
        await call(replica.actor.open_store.remote(*replica.spec.store_args))  # storage has its own time limit
        starting = call(replica.actor.start.remote(*replica.spec.start_args), self._limits.wait_seconds)
        tasks = [asyncio.create_task(starting)]
        if self._watch:
            tasks.append(asyncio.create_task(self._watch.raise_if_frozen(node, pid)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()

    async def _drop(self, replica: Replica) -> Fault:
        """Kill a replica that has failed. Every chunk that was on it is given the same fault."""

        async def kill_and_find_fault() -> Fault:
            self._kill(replica)
            await self._notify()
            if not replica.node or await nodes.node_is_lost(replica.node):
                return "node"
            return "crash"

        if replica.fault is None:
            replica.fault = asyncio.create_task(kill_and_find_fault())
        return await asyncio.shield(replica.fault)

    async def _release(self, replica: Replica) -> None:
        assert replica.supervisor
        replica.supervisor.cancel()
        if replica.ready:
            replica.ready = False
            with contextlib.suppress(Exception):  # it is killed next, whatever happened
                await call(replica.actor.close.remote(), CLOSE_SECONDS)
        self._kill(replica)
        await self._notify()

    def _kill(self, replica: Replica) -> None:
        if replica in self.replicas:
            self.replicas.remove(replica)
            ray.kill(replica.actor)
            if replica.placement_group:
                ray.util.remove_placement_group(replica.placement_group)

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()
