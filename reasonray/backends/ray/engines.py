"""A run's engine pools: one for each base that is in use, and their turns with the trainer on shared GPUs."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from reasonray.backends.ray import actors
from reasonray.backends.ray.calls import call
from reasonray.backends.ray.nodes import Cluster
from reasonray.backends.ray.pool import Pool, PoolSpec, Replica
from reasonray.backends.ray.start_watch import StartWatch
from reasonray.backends.serving import (
    MAX_FAILED_SLEEPS,
    OVERSUBSCRIBE,
    EngineKey,
    engine_keys,
    engine_spec,
    superseded,
)
from reasonray.core.errors import first_line
from reasonray.core.records import Policy
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Resources
from reasonray.engines.server import SpoiltBySleep

# A sleeping engine keeps its share of a GPU. Nearly all: the autoscaler adds up what is left of a node's GPUs,
# and must not find room for another engine there.
SLEEPER_GPUS = 0.95
SMALLEST_BATCH = 16  # if this runs out of memory too, the batch is not the cause


class Engines:
    def __init__(
        self,
        prepared: Prepared,
        plan: Resources,
        cluster: Cluster,
        shared: actors.SharedStore,
        cpus: float,
        observed: Observations,
        note: Callable[[str], None],
    ) -> None:
        """`cpus` are for each replica that has no GPU."""
        self._prepared = prepared
        self._job = prepared.job
        self._plan = plan
        self._cluster = cluster
        self._shared = shared
        self._cpus = cpus
        self._observed = observed
        self._note = note
        self._watch = StartWatch(self._job.limits.stall_seconds)
        self._pools: dict[EngineKey, Pool] = {}
        self._max_batch: dict[str, int] = {}  # by pool name, where memory has run out
        self.asleep = False

    @property
    def pools(self) -> list[Pool]:
        return list(self._pools.values())

    async def serving(self, policies: Mapping[str, Policy]) -> dict[str, Pool]:
        """Each role's pool. Pools on a base that full fine-tuning has replaced are stopped."""
        keys = engine_keys(self._plan, policies)
        for role, key in keys.items():
            if key not in self._pools:
                self._pools[key] = self._new_pool(role, key)
        pools = {role: self._pools[key] for role, key in keys.items()}
        stale = [self._pools.pop(key) for key in superseded(self._pools, keys.values())]
        await asyncio.gather(*(pool.stop() for pool in stale))
        return pools

    async def drop(self, adapter: str) -> None:
        """It does not wait for the replicas, which may be busy or dead."""
        for pool in self.pools:
            for replica in pool.replicas:
                if replica.ready:
                    replica.actor.drop.remote(adapter).future().add_done_callback(lambda call: call.exception())

    async def free_gpus(self) -> float:
        """Free the GPUs for the trainer, and return the share of one that each worker may ask for.

        No chunk is running, so the engines are drained.
        """
        self._observed.hand_overs += 1
        may_sleep = self._plan.sleeps and len(self._observed.failed_sleeps) < MAX_FAILED_SLEEPS
        if may_sleep and self._has_sleeper_on_every_gpu():
            self.asleep = True
            if await self._call_all("sleep"):
                return round(1 - SLEEPER_GPUS, 2)
        await self.stop_on_gpus()
        return self._plan.trainer.gpus

    async def reclaim_gpus(self) -> None:
        """Once the trainer's processes have ended. Engines that were stopped start again with the next chunk."""
        if self.asleep and not await self._call_all("wake"):
            await self.stop_on_gpus()
        self.asleep = False

    async def stop_on_gpus(self) -> None:
        await asyncio.gather(*(pool.stop() for pool in self.pools if pool.spec.plan.gpus))
        self.asleep = False

    def _replicas_on_gpus(self) -> list[Replica]:
        return [replica for pool in self.pools if pool.spec.plan.gpus for replica in pool.replicas]

    def _has_sleeper_on_every_gpu(self) -> bool:
        """Only then does what is left of each GPU of the cluster hold exactly one training worker."""
        replicas = self._replicas_on_gpus()
        if not all(replica.ready and replica.spec.options["num_gpus"] == SLEEPER_GPUS for replica in replicas):
            return False
        return len(replicas) == self._plan.trainer.max_replicas == self._cluster.refreshed().live_gpus

    async def _call_all(self, method: Literal["sleep", "wake"]) -> bool:
        """Whether every replica on a GPU did it in time."""
        seconds = self._job.limits.stall_seconds
        calls = [call(getattr(replica.actor, method).remote(), seconds) for replica in self._replicas_on_gpus()]
        errors = [error for error in await asyncio.gather(*calls, return_exceptions=True) if error]
        if errors:
            self._sleep_failed(f"an engine did not {method}: {first_line(errors[0])}")
        return not errors

    def _sleep_failed(self, reason: str) -> None:
        self._observed.failed_sleeps.append(reason)
        self._note(f"Restarting, since {reason}")

    def _new_pool(self, role: str, key: EngineKey) -> Pool:
        name = key.pool.name

        def after_fault(failed: PoolSpec, error: BaseException) -> PoolSpec | None:
            if isinstance(error, SpoiltBySleep):
                self._sleep_failed(str(error))
            if "out of memory" not in str(error).lower() or failed.target <= SMALLEST_BATCH:
                return None
            half = failed.target // 2
            if half < self._max_batch.get(name, self._plan.max_batch):
                self._max_batch[name] = half
                self._note(f"{name} ran out of memory, and goes on with batches of {half}.")
            return self._pool_spec(role, key)

        return Pool(self._pool_spec(role, key), self._job.limits, self._watch, after_fault)

    def _pool_spec(self, role: str, key: EngineKey) -> PoolSpec:
        pool_plan = key.pool
        max_batch = self._max_batch.get(pool_plan.name, self._plan.max_batch)
        engine = replace(engine_spec(self._prepared, self._plan, role, pool_plan), max_batch=max_batch)
        options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": actors.CONCURRENCY}
        if pool_plan.gpus:
            options["num_gpus"] = SLEEPER_GPUS if engine.sleeps else pool_plan.gpus
            options["accelerator_type"] = pool_plan.accelerator
        else:
            options["num_cpus"] = self._cpus
            options["runtime_env"] = actors.KEEP_MEMORY if engine.kind == "transformers" else None
        if not self._cluster.autoscales:  # its GPUs are paid for either way
            pool_plan = replace(pool_plan, min_replicas=pool_plan.max_replicas)
        return PoolSpec(
            plan=pool_plan,
            actor=actors.Engine,
            store_args=(self._shared, key.base),
            start_args=(engine, pool_plan.max_replicas, self._job.limits.stall_seconds),
            options=options,
            capacity=max_batch * OVERSUBSCRIBE,
            target=max_batch,
            shrinks=self._cluster.autoscales,
        )
