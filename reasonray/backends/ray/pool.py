"""A pool of actors that grows with its backlog, and lends each chunk one replica.

All of a chunk's requests go to the replica that it was lent, so prompts and episodes stay where their
caches are, and a replica's queue is bounded by what it has been lent for.
"""

import asyncio
import contextlib
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from reasonray.backends.ray import nodes
from reasonray.backends.ray.actors import call
from reasonray.backends.ray.processes import StartWatch
from reasonray.config.schema import Limits
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.driver.observations import WorkerReport
from reasonray.driver.resources import PoolPlan

log = logging.getLogger(__name__)

CLOSE_SECONDS = 15
CHECK_SECONDS = 2

Fault = Literal["crash", "node"]  # the process died or hung; its whole node was lost


@dataclass(frozen=True)
class PoolSpec:
    need: PoolPlan
    actor: type  # an `actors.Worker`
    arrive_args: tuple[Any, ...]
    start_args: tuple[Any, ...]
    options: dict[str, Any]  # Ray's actor options
    capacity: int  # the episodes that one replica is lent for at once
    target: int  # the pool grows when the backlog for each replica passes this
    shrinks: bool  # whether releasing an idle replica could free a node


@dataclass(eq=False)
class Replica:
    name: str
    spec: PoolSpec
    actor: Any
    group: Any  # the placement group of a replica with several GPUs
    node: str | None = None  # None while Ray has no place for it
    placed: float = 0  # when it got its node
    ready: bool = False
    report: WorkerReport | None = None
    load: int = 0
    used: float = field(default_factory=time.monotonic)
    fault: asyncio.Task[Fault] | None = None
    life: asyncio.Task[None] | None = None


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
        self.backlog = 0  # episodes lent for or waiting
        self._changed = asyncio.Condition()
        self._failed_starts = 0
        self._failure: Exception | None = None

    @property
    def reports(self) -> list[WorkerReport]:
        return [replica.report for replica in self.replicas if replica.report]

    def grow(self) -> None:
        need = self.spec.need
        wanted = min(need.most, max(1, need.least, -(-self.backlog // self.spec.target)))
        while len(self.replicas) < wanted and not self._failure:
            name, options, group = f"{need.name}-{uuid.uuid4().hex[:6]}", dict(self.spec.options), None
            if need.gpus > 1:
                group = ray.util.placement_group([nodes.bundle(need, need.gpus)], name=name)
                options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group)
            actor = ray.remote(self.spec.actor).options(name=name, **options).remote()
            replica = Replica(name, self.spec, actor, group)
            replica.life = asyncio.create_task(self._live(replica))
            self.replicas.append(replica)

    @contextlib.asynccontextmanager
    async def lend(self, episodes: int) -> AsyncIterator[Replica]:
        self.backlog += episodes
        try:
            async with self._changed:
                while not (replica := self._least_loaded()):
                    self.grow()
                    if self._failure:
                        raise self._failure
                    await self._changed.wait()
                replica.load += episodes
            self.grow()
            try:
                yield replica
            finally:
                replica.load, replica.used = replica.load - episodes, time.monotonic()
                await self._notify()
        finally:
            self.backlog -= episodes

    async def diagnose(self, replica: Replica) -> Fault | None:
        """None for a healthy replica. Any other is dropped, and the next loan starts its successor."""
        if not replica.fault:
            try:
                replica.report = await call(replica.actor.check.remote(), self._limits.stall_seconds)
                return None
            except Exception as error:
                log.warning("%s failed: %s: %s", replica.name, type(error).__name__, first_line(error))
                self.spec = self._after_fault(replica.spec, error) or self.spec
        return await self._drop(replica)

    async def fail(self, error: Exception) -> None:
        self._failure = error
        await self._notify()

    async def stop(self) -> None:
        await asyncio.gather(*map(self._release, list(self.replicas)))

    def _least_loaded(self) -> Replica | None:
        ready = [replica for replica in self.replicas if replica.ready and replica.load < self.spec.capacity]
        return min(ready, key=lambda replica: replica.load, default=None)

    async def _live(self, replica: Replica) -> None:
        tries = self._failed_starts  # replicas that start together and fail together count once
        try:
            await self._start(replica)
        except Exception as error:
            log.exception("%s did not start", replica.name)
            if isinstance(error, UserError | RunError):
                self._failure = error
            elif changed := self._after_fault(replica.spec, error):
                self.spec = changed
            elif replica.node and not await nodes.node_is_lost(replica.node):
                self._failed_starts = max(self._failed_starts, tries + 1)
                if self._failed_starts > self._limits.retries:
                    self._failure = RunError(f"{replica.name} did not start: {type(error).__name__}: {error}")
            await self._drop(replica)
            return
        replica.ready, replica.used, self._failed_starts = True, time.monotonic(), 0
        await self._notify()
        while not await self.diagnose(replica):
            await asyncio.sleep(CHECK_SECONDS)

    async def _start(self, replica: Replica) -> None:
        node, pid = await call(replica.actor.locate.remote())
        replica.node, replica.placed = node, time.monotonic()
        await call(replica.actor.arrive.remote(*replica.spec.arrive_args))  # storage has its own time limit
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

    async def shed_idle(self) -> None:
        """Release what has been idle for long, and replicas that were asked for and are no longer needed."""
        for replica in sorted(self.replicas, key=lambda replica: replica.ready) if self.spec.shrinks else ():
            idle = not replica.load and time.monotonic() - replica.used > self._limits.idle_seconds
            needed = max(self.spec.need.least, -(-self.backlog // self.spec.target))
            if idle and replica in self.replicas and len(self.replicas) > needed:
                await self._release(replica)

    async def _drop(self, replica: Replica) -> Fault:
        async def blame() -> Fault:
            self._kill(replica)
            await self._notify()
            return "node" if not replica.node or await nodes.node_is_lost(replica.node) else "crash"

        replica.fault = replica.fault or asyncio.create_task(blame())
        return await asyncio.shield(replica.fault)

    async def _release(self, replica: Replica) -> None:
        assert replica.life
        replica.life.cancel()
        was_ready, replica.ready = replica.ready, False
        if was_ready:
            with contextlib.suppress(Exception):  # it is killed next, whatever happened
                await call(replica.actor.close.remote(), CLOSE_SECONDS)
        self._kill(replica)
        await self._notify()

    def _kill(self, replica: Replica) -> None:
        if replica in self.replicas:
            self.replicas.remove(replica)
            ray.kill(replica.actor)
            if replica.group:
                ray.util.remove_placement_group(replica.group)

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()
