"""A run's engine pools: one for each base that is in use, and their turns with the trainer on shared GPUs."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from reasonray.backends.ray import actors
from reasonray.backends.ray.nodes import Cluster
from reasonray.backends.ray.pool import Pool, PoolSpec
from reasonray.backends.ray.processes import StartWatch
from reasonray.core.errors import UserError, first_line
from reasonray.core.records import Policy
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import PoolPlan, Resources
from reasonray.engines.base import EngineSpec
from reasonray.engines.server import SpoiltBySleep

log = logging.getLogger(__name__)

# A chunk holds its loan until its longest episode ends, so a full batch needs several batches lent.
OVERSUBSCRIBE = 4
# A sleeping engine keeps its share of a GPU. Nearly all: the autoscaler adds up what is left of a node's GPUs,
# and must not find room for another engine there.
SLEEPER_GPUS = 0.95
MOST_FAILED_SLEEPS = 2  # after which the engines no longer try; one may be a lost node's doing
SMALLEST_BATCH = 16  # if this runs out of memory too, the batch is not the cause


class Engines:
    def __init__(
        self,
        prepared: Prepared,
        plan: Resources,
        cluster: Cluster,
        shared: actors.Shared,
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
        self._pools: dict[tuple[PoolPlan, str | None], Pool] = {}  # by what it takes, and its base weights
        self._max_batch: dict[str, int] = {}  # by pool name, where memory has run out
        self.asleep = False

    @property
    def pools(self) -> list[Pool]:
        return list(self._pools.values())

    async def serving(self, policies: Mapping[str, Policy]) -> dict[str, Pool]:
        """Each role's pool. Pools on a base that full fine-tuning has replaced are stopped."""
        keys = {}
        for role, policy in policies.items():
            need = self._plan.pools[role]
            bases = {other.base for name, other in policies.items() if self._plan.pools[name] == need}
            keys[role] = (divided(need, len(bases), role), policy.base)
        for role, key in keys.items():
            if key not in self._pools:
                self._pools[key] = self._new_pool(role, *key)
        pools = {role: self._pools[key] for role, key in keys.items()}

        names = {need.name for need, _ in keys.values()}
        stale = [key for key in self._pools if key[0].name in names and key not in keys.values()]
        await asyncio.gather(*(self._pools.pop(key).stop() for key in stale))
        return pools

    async def make_way(self) -> float:
        """Free the GPUs for the trainer, and return the share of one that each worker may ask for.

        No chunk is running, so the engines are drained.
        """
        self._observed.hand_overs += 1
        # Only with a sleeper on every GPU of the cluster does what is left of each hold exactly one worker.
        replicas = [replica for pool in self._on_gpus() for replica in pool.replicas]
        sleepers = sum(replica.ready and replica.spec.options["num_gpus"] == SLEEPER_GPUS for replica in replicas)
        covered = sleepers == len(replicas) == self._plan.trainer.most == self._cluster.refreshed().live_gpus
        if self._plan.sleeps and covered and len(self._observed.failed_sleeps) < MOST_FAILED_SLEEPS:
            self.asleep = True
            if await self._tell("sleep"):
                return round(1 - SLEEPER_GPUS, 2)
        await self.leave_gpus()
        return self._plan.trainer.gpus

    async def come_back(self) -> None:
        """Once the trainer's processes have ended. Engines that were stopped start again with the next chunk."""
        if self.asleep and not await self._tell("wake"):
            await self.leave_gpus()
        self.asleep = False

    async def leave_gpus(self) -> None:
        await asyncio.gather(*(pool.stop() for pool in self._on_gpus()))
        self.asleep = False

    def _on_gpus(self) -> list[Pool]:
        return [pool for pool in self.pools if pool.spec.need.gpus]

    async def _tell(self, method: str) -> bool:
        """Whether every replica did it in time."""
        calls = [getattr(replica.actor, method).remote() for pool in self._on_gpus() for replica in pool.replicas]
        timed = [actors.call(call, self._job.limits.stall_seconds) for call in calls]
        errors = [error for error in await asyncio.gather(*timed, return_exceptions=True) if error]
        if errors:
            self._sleep_failed(f"an engine did not {method}: {first_line(errors[0])}")
        return not errors

    def _sleep_failed(self, reason: str) -> None:
        self._observed.failed_sleeps.append(reason)
        self._note(f"Restarting, since {reason}")

    def _new_pool(self, role: str, need: PoolPlan, base: str | None) -> Pool:
        def after_fault(failed: PoolSpec, error: BaseException) -> PoolSpec | None:
            if isinstance(error, SpoiltBySleep):
                self._sleep_failed(str(error))
            if "out of memory" not in str(error).lower() or failed.target <= SMALLEST_BATCH:
                return None
            half = failed.target // 2
            if half < self._max_batch.get(need.name, self._plan.max_batch):
                self._max_batch[need.name] = half
                self._note(f"{need.name} ran out of memory, and goes on with batches of {half}.")
            return self._spec(role, need, base)

        return Pool(self._spec(role, need, base), self._job.limits, self._watch, after_fault)

    def _spec(self, role: str, need: PoolPlan, base: str | None) -> PoolSpec:
        plan, job, model = self._plan, self._job, self._prepared.models[role]
        max_batch = self._max_batch.get(need.name, plan.max_batch)
        sleeps = plan.sleeps and need.gpus == 1
        adapted = job.ppo or self._prepared.start.adapter  # PPO trains an adapter, on any base
        engine = EngineSpec(
            kind=plan.engine,
            weights=model.weights,
            context=model.context,
            max_batch=max_batch,
            gpus=need.gpus,
            lora_rank=None if job.train.full and not adapted else job.train.lora.rank,
            roles=sum(other.name == need.name for other in plan.pools.values()),
            sleeps=sleeps,
            vllm_args=job.engine.vllm_args,
            endpoint=model.endpoint,
            patience=job.limits.wait_seconds,
        )
        options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": actors.CONCURRENCY}
        if need.gpus:
            options |= {"num_gpus": SLEEPER_GPUS if sleeps else need.gpus, "accelerator_type": need.accelerator}
        else:
            options["num_cpus"] = self._cpus
            options["runtime_env"] = actors.KEEP_MEMORY if plan.engine == "transformers" else None
        if not self._cluster.autoscales:  # its GPUs are paid for either way
            need = replace(need, least=need.most)
        return PoolSpec(
            need=need,
            actor=actors.Engine,
            arrive_args=(self._shared, base),
            start_args=(engine, need.most, job.limits.stall_seconds),
            options=options,
            capacity=max_batch * OVERSUBSCRIBE,
            target=max_batch,
            shrinks=self._cluster.autoscales,
        )


def divided(need: PoolPlan, bases: int, role: str) -> PoolPlan:
    """One base's part of a pool that must serve several at once, as after full fine-tuning of several roles."""
    if bases == 1:
        return need
    if need.most >= bases or not need.gpus:
        most = max(1, need.most // bases)
        return replace(need, most=most, least=min(need.least, most))
    if need.gpus > 1:
        raise UserError(
            f"roles.{role}.engine: with train.full, {bases} models must be served at once, and the pool that they "
            f"share ({need}) has too few replicas; give this role a pool of its own, or lower engine.gpus"
        )
    share = need.gpus / math.ceil(bases / need.most)
    return replace(need, most=1, least=min(need.least, 1), gpus=math.floor(100 * share) / 100)
