"""How a job uses a number of GPUs. `check` prints this plan, and a back end carries it out."""

import importlib.metadata
import importlib.util
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from reasonray.config.pools import EnginePool, EnvWorkers
from reasonray.config.schema import Job
from reasonray.core.errors import UserError, first_line
from reasonray.models.memory import GIB

# Logical CPUs. They only place processes: each uses the cores that it finds. A process that holds a GPU
# takes none, so that CPU workers can never keep it from its GPU.
MODEL_CPUS = 1.0
WORKER_CPUS = 0.5
DATA_CPUS = 0.5

ROUNDING = 1e-9  # of sums of GPU fractions
ENGINES_SHARE = 0.45  # of a GPU that also holds the learner
FULL_GPU = 0.9  # engines that take more of one leave a learner no room

# By Ray's names. Where cards of several sizes share a name, this is the largest, so that no job is wrongly refused.
CARD_GIB = {
    "T4": 15,
    "V100": 32,
    "A10G": 22.5,
    "L4": 22.5,
    "L40S": 45,
    "A100": 80,
    "A100-40G": 40,
    "A100-80G": 80,
    "H100": 80,
    "H20": 96,
    "RTX-PRO-6000": 96,
    "H200": 140,
    "B200": 180,
}
LARGE_CARD = 70 * GIB  # from here, vLLM's own default batch is 1,024

EngineKind = Literal["vllm", "transformers"]


@dataclass(frozen=True)
class Card:
    """A kind of GPU."""

    accelerator: str | None
    memory: float  # bytes

    @classmethod
    def named(cls, accelerator: str | None) -> "Card | None":
        return cls(accelerator, CARD_GIB[accelerator] * GIB) if accelerator in CARD_GIB else None


@dataclass(frozen=True)
class PoolPlan:
    """A set of like processes: the replicas of a pool, or the training workers."""

    name: str
    max_replicas: int
    min_replicas: int
    gpus: float = 0  # for each replica
    accelerator: str | None = None
    card_bytes: float | None = None  # the memory of a whole GPU, if that is known

    @property
    def total_gpus(self) -> float:
        return self.max_replicas * self.gpus

    @property
    def gpu_bytes(self) -> float | None:
        """The memory that one replica may use on each of its GPUs, if that is known."""
        if self.card_bytes is None:
            return None
        return self.card_bytes * min(1, self.gpus)

    def __str__(self) -> str:
        if not self.gpus:
            return f"{self.name}: {self.max_replicas}"
        unit = f"{self.accelerator} GPU" if self.accelerator else "GPU"
        return f"{self.name}: {self.max_replicas} x {self.gpus:g} {unit}"


@dataclass(frozen=True)
class Resources:
    """The plan for a whole job."""

    gpus: int
    engine: EngineKind
    max_batch: int
    pools: dict[str, PoolPlan]  # the engines, by role; roles that share a pool have the same plan
    trainer: PoolPlan
    environment: PoolPlan
    rollout: PoolPlan
    sleeps: bool = False  # the engines are made so that they can sleep while the trainer has their GPUs

    @property
    def engines(self) -> list[PoolPlan]:
        """Each engine pool once."""
        return list(dict.fromkeys(self.pools.values()))

    @property
    def all_pools(self) -> list[PoolPlan]:
        return [*self.engines, self.trainer, self.environment, self.rollout]

    @property
    def take_turns(self) -> bool:
        """Whether engines and trainer need the same GPUs, so that one must make way for the other."""
        wanted = sum(pool.total_gpus for pool in (*self.engines, self.trainer))
        return wanted > self.gpus - _whole_gpus(self.environment) + ROUNDING

    @property
    def overlaps(self) -> bool:
        """Whether engines and trainer have GPUs of their own, so that working at once slows neither."""
        return self.trainer.gpus == 1 and not self.take_turns

    @property
    def cpus(self) -> float:
        """All pools at their largest, with some left for Ray Data, which would otherwise wait for ever."""
        models = sum(pool.max_replicas for pool in (*self.engines, self.trainer) if not pool.gpus)
        workers = self.environment.max_replicas + self.rollout.max_replicas
        return MODEL_CPUS * models + WORKER_CPUS * workers + DATA_CPUS


def plan_resources(
    job: Job, roles: Collection[str], available_gpus: int, card: Card | None = None, *, online: bool = False
) -> Resources:
    """`card` is the kind of GPU that the machine or the cluster has been found to have.

    The steps of a series are too quick for taking turns, so the plan that is `online` keeps everything loaded.
    """
    total_gpus = available_gpus if job.gpus is None else job.gpus
    environment = _environment_pool(job.env_workers, total_gpus)
    model_gpus = total_gpus - _whole_gpus(environment)
    if total_gpus and model_gpus < 1:
        raise UserError(f"gpus: the job has {total_gpus}, and {environment} leaves none for the models")

    planner = _ModelPlanner(job, model_gpus, card)
    dedicated = planner.dedicated_pools(roles)
    spare_gpus = model_gpus - sum(pool.total_gpus for pool in dedicated.values())
    trainer = planner.trainer(model_gpus)
    if online:
        trainer = planner.trainer(_online_workers(job, spare_gpus, has_shared_pool=len(dedicated) < len(roles)))
        spare_gpus -= trainer.total_gpus
    shared = planner.engine_pool("engine", job.engine, _replicas_within(max(0, spare_gpus), job.engine.gpus))
    pools = {role: dedicated.get(role, shared) for role in roles}
    if online and model_gpus == 1:
        pools, trainer = _sharing_one_gpu(pools, trainer, set(pools.values()))
    elif online and model_gpus and spare_gpus == 0 and shared in pools.values():
        pools, trainer = _sharing_one_gpu(pools, trainer, {shared})
    plan = Resources(
        gpus=total_gpus,
        engine=planner.engine_kind,
        max_batch=job.engine.max_batch or _default_batch(shared),
        pools=pools,
        trainer=trainer,
        environment=environment,
        rollout=PoolPlan("rollout", max(1, model_gpus // 2), 0),
    )
    _check_gpus_suffice(plan, model_gpus, online)
    return replace(plan, sleeps=job.engine.sleep and _can_sleep(job, plan))


@dataclass(frozen=True)
class _ModelPlanner:
    """Plans the pools that hold a model, on the GPUs that the environment leaves them."""

    job: Job
    gpus: int
    card: Card | None

    @property
    def engine_kind(self) -> EngineKind:
        if self.job.engine.kind != "auto":
            return self.job.engine.kind
        return "vllm" if self.gpus else "transformers"

    def engine_pool(self, name: str, settings: EnginePool, default_replicas: int) -> PoolPlan:
        if self.engine_kind == "transformers" and settings.gpus > 1:
            raise UserError(f"{name}: only vLLM can spread a model over several GPUs")
        replicas = settings.replicas or max(1, default_replicas, settings.min_replicas)
        pool = PoolPlan(name, replicas, min(replicas, settings.min_replicas))
        return self._on_gpus(pool, settings.gpus, settings.accelerator)

    def dedicated_pools(self, roles: Collection[str]) -> dict[str, PoolPlan]:
        """For the roles that do not use the job's shared pool."""
        pools = {}
        for role in roles:
            settings = self.job.role(role)
            if settings.endpoint:
                pools[role] = PoolPlan(f"endpoint-{role}", 1, 0)
            elif settings.model or settings.engine:
                pools[role] = self.engine_pool(f"engine-{role}", settings.engine or EnginePool(), 1)
        return pools

    def trainer(self, default_workers: int) -> PoolPlan:
        job = self.job
        workers = job.train.workers or max(1, default_workers)
        pool = PoolPlan("training", workers, min(workers, job.train.min_workers or workers))
        return self._on_gpus(pool, 1, job.train.accelerator or job.engine.accelerator)

    def _on_gpus(self, pool: PoolPlan, gpus_each: float, accelerator: str | None) -> PoolPlan:
        if not self.gpus:
            return pool
        return replace(pool, gpus=gpus_each, accelerator=accelerator, card_bytes=self._card_bytes(accelerator))

    def _card_bytes(self, accelerator: str | None) -> float | None:
        if self.job.gpu_memory:
            return self.job.gpu_memory * GIB
        if self.card and accelerator in (None, self.card.accelerator):
            return self.card.memory
        named = Card.named(accelerator)
        return named.memory if named else None


def _online_workers(job: Job, spare_gpus: float, has_shared_pool: bool) -> int:
    """The trainer takes what the shared pool of engines leaves, which is half unless the job sizes that pool."""
    gpus = int(spare_gpus + ROUNDING)
    if not has_shared_pool:
        return gpus
    for_engines = math.ceil((job.engine.replicas or 1) * job.engine.gpus - ROUNDING)
    return gpus - for_engines if job.engine.replicas else min(gpus // 2, gpus - for_engines)


def _sharing_one_gpu(
    pools: dict[str, PoolPlan], trainer: PoolPlan, sharing: set[PoolPlan]
) -> tuple[dict[str, PoolPlan], PoolPlan]:
    """A lone training worker gets what these engines leave of a GPU. Engines that would fill it shrink."""
    taken = sum(pool.total_gpus for pool in sharing)
    if trainer.max_replicas > 1 or taken > 1 + ROUNDING:
        return pools, trainer
    scale = ENGINES_SHARE if taken > FULL_GPU else 1
    shrunk = {pool: replace(pool, gpus=math.floor(100 * scale * pool.gpus + ROUNDING) / 100) for pool in sharing}
    left = 1 - sum(pool.total_gpus for pool in shrunk.values())
    return {role: shrunk.get(pool, pool) for role, pool in pools.items()}, replace(trainer, gpus=round(left, 2))


def _environment_pool(settings: EnvWorkers, job_gpus: int) -> PoolPlan:
    gpus_each = settings.gpus if job_gpus else 0
    default_replicas = _replicas_within(1, gpus_each) if gpus_each else 4 * job_gpus
    replicas = settings.replicas or max(1, default_replicas, settings.min_replicas)
    return PoolPlan("environment", replicas, min(replicas, settings.min_replicas), gpus_each)


def _replicas_within(gpus: float, gpus_each: float) -> int:
    if gpus_each >= 1:
        return int(gpus // gpus_each)
    # A fraction cannot straddle two GPUs.
    on_whole_gpus = int(gpus) * int(1 / gpus_each + ROUNDING)
    on_the_rest = int(gpus % 1 / gpus_each + ROUNDING)
    return on_whole_gpus + on_the_rest


def _whole_gpus(pool: PoolPlan) -> int:
    """How many GPUs are touched by a pool whose replicas take one at most."""
    if not pool.gpus:
        return 0
    return math.ceil(pool.max_replicas / _replicas_within(1, pool.gpus))


def _default_batch(engine: PoolPlan) -> int:
    return 1024 if (engine.gpu_bytes or 0) >= LARGE_CARD else 256


def _check_gpus_suffice(plan: Resources, model_gpus: int, online: bool) -> None:
    for pools in (plan.engines, [plan.trainer]):
        if sum(pool.total_gpus for pool in pools) > model_gpus + ROUNDING:
            raise UserError(f"gpus: the job has {model_gpus}, which is too few for {'; '.join(map(str, pools))}")
    if online and plan.take_turns:
        together = "; ".join(map(str, (*plan.engines, plan.trainer)))
        raise UserError(
            f"gpus: the job has {model_gpus}, and reinforcement learning keeps all of these loaded: {together}. "
            "Add GPUs, or lower train.workers, engine.replicas or engine.gpus"
        )


def _can_sleep(job: Job, plan: Resources) -> bool:
    if plan.engine != "vllm" or not plan.take_turns:
        return False
    if job.train.full:  # it replaces the base, so the engines must start anew anyway
        return False
    # Ray can put a trainer beside a sleeping engine only by shares of one GPU, and nothing else may take the share.
    on_gpus = [pool for pool in plan.engines if pool.gpus]
    if plan.environment.gpus or any(pool.gpus != 1 for pool in on_gpus):
        return False
    return sum(pool.max_replicas for pool in on_gpus) == plan.trainer.max_replicas


def check_engine(plan: Resources) -> None:
    if plan.engine == "vllm" and importlib.util.find_spec("vllm") is None:
        raise UserError(
            "engine.kind: this job needs vLLM, which is not installed; install the `vllm` extra, "
            "or set engine.kind=transformers"
        )


def requirements(job: Job) -> list[Requirement]:
    try:
        return [Requirement(line) for line in job.pip]
    except InvalidRequirement as error:
        raise UserError(f"pip: {first_line(error)}") from None


def check_requirements(job: Job) -> None:
    """Refuse a job whose `pip` requirements are not installed here."""
    for requirement in requirements(job):
        try:
            found = importlib.metadata.version(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            found = None
        applies = requirement.marker is None or requirement.marker.evaluate()
        satisfied = found is not None and requirement.specifier.contains(found, prereleases=True)
        if applies and not satisfied:
            raise UserError(f"pip: the job needs {requirement}, and here there is {found or 'none'}")
