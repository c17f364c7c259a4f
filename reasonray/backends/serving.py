"""Which engines a set of policies needs, and the spec that each is started from."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from reasonray.core.errors import UserError
from reasonray.core.records import Policy
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import PoolPlan, Resources
from reasonray.engines.base import EngineSpec

# A chunk keeps its place on an engine until its longest episode ends, so a full batch needs several batches in flight.
OVERSUBSCRIBE = 4
MAX_FAILED_SLEEPS = 2  # after which the engines stop instead of sleeping; one may be a lost node's doing


@dataclass(frozen=True)
class EngineKey:
    """Roles with the same key are served by the same engines."""

    pool: PoolPlan
    base: str | None  # fully fine-tuned weights in the run folder, or None for the role's own model


def engine_keys(plan: Resources, policies: Mapping[str, Policy]) -> dict[str, EngineKey]:
    """By role."""
    keys = {}
    for role, policy in policies.items():
        pool = plan.pools[role]
        bases = {other.base for other_role, other in policies.items() if plan.pools[other_role] == pool}
        keys[role] = EngineKey(_divided(pool, len(bases), role), policy.base)
    return keys


def superseded(running: Collection[EngineKey], wanted: Collection[EngineKey]) -> list[EngineKey]:
    """The running engines whose pool must serve another base, as after full fine-tuning."""
    names = {key.pool.name for key in wanted}
    return [key for key in running if key.pool.name in names and key not in wanted]


def engine_spec(prepared: Prepared, plan: Resources, role: str, pool: PoolPlan) -> EngineSpec:
    job = prepared.job
    model = prepared.models[role]
    serves_adapters = not job.train.full or job.has_series or prepared.start.adapter  # a series trains one, on any base
    versions_ahead = job.grpo.ahead if job.grpo and plan.overlaps else 0
    return EngineSpec(
        kind=plan.engine,
        weights=model.weights,
        context=model.context,
        max_batch=plan.max_batch,
        gpus=pool.gpus,
        lora_rank=prepared.lora_rank if serves_adapters else None,
        roles=sum(other.name == pool.name for other in plan.pools.values()) + versions_ahead,
        sleeps=plan.sleeps and pool.gpus == 1,
        vllm_args=job.engine.vllm_args,
        endpoint=model.endpoint,
        patience=job.limits.wait_seconds,
    )


def chunks_at_once(plan: Resources) -> int:
    """Enough to fill every engine even if a chunk is one episode."""
    replicas = sum(pool.max_replicas for pool in plan.engines)
    return replicas * plan.max_batch * OVERSUBSCRIBE


def _divided(pool: PoolPlan, bases: int, role: str) -> PoolPlan:
    """One base's part of a pool that must serve several at once, as after full fine-tuning of several roles."""
    if bases == 1:
        return pool
    if pool.max_replicas >= bases or not pool.gpus:
        replicas = max(1, pool.max_replicas // bases)
        return replace(pool, max_replicas=replicas, min_replicas=min(pool.min_replicas, replicas))
    if pool.gpus > 1:
        raise UserError(
            f"roles.{role}.engine: with train.full, {bases} models must be served at once, and the pool that they "
            f"share ({pool}) has too few replicas; give this role a pool of its own, or lower engine.gpus"
        )
    share = pool.gpus / math.ceil(bases / pool.max_replicas)
    return replace(pool, max_replicas=1, min_replicas=min(pool.min_replicas, 1), gpus=math.floor(100 * share) / 100)
