"""How a job uses a number of GPUs. `check` prints this, and the cluster asks for it."""

import importlib.metadata
import importlib.util
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement

from reasonray.config.schema import EnginePool, EnvWorkers, Job
from reasonray.core.errors import UserError, first_line
from reasonray.models.memory import GIB

# Logical CPUs. They only place processes: each uses the cores that it finds. A process that holds a GPU
# takes none, so that CPU workers can never keep it from its GPU.
MODEL_CPUS, WORKER_CPUS, DATA_CPUS = 1.0, 0.5, 0.5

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
    """Like processes: the replicas of a pool, or the training workers."""

    name: str
    most: int
    least: int
    gpus: float = 0  # each
    accelerator: str | None = None
    card_bytes: float | None = None  # the memory of a whole GPU, if that is known

    def __str__(self) -> str:
        each = f" x {self.gpus:g} {self.accelerator + ' ' if self.accelerator else ''}GPU" if self.gpus else ""
        return f"{self.name}: {self.most}{each}"


@dataclass(frozen=True)
class Resources:
    gpus: int
    engine: Literal["vllm", "transformers"]
    max_batch: int
    pools: dict[str, PoolPlan]  # by role; roles that share a pool share its `Need`
    trainer: PoolPlan
    environment: PoolPlan
    rollout: PoolPlan
    sleeps: bool = False  # the engines are made so that they can sleep while the trainer has their GPUs

    @property
    def engines(self) -> list[PoolPlan]:
        return list(dict.fromkeys(self.pools.values()))

    @property
    def needs(self) -> list[PoolPlan]:
        return [*self.engines, self.trainer, self.environment, self.rollout]

    @property
    def take_turns(self) -> bool:
        """Whether engines and trainer need the same GPUs, so that one must make way for the other."""
        models = sum(need.most * need.gpus for need in (*self.engines, self.trainer))
        return models > self.gpus - _whole_gpus(self.environment) + 1e-9

    def memory_of(self, need: PoolPlan) -> float | None:
        """The bytes that one process may use on each of its GPUs."""
        return need.card_bytes and need.card_bytes * min(1, need.gpus)

    @property
    def cpus(self) -> float:
        """All pools at their largest, with some left for Ray Data, which would otherwise wait for ever."""
        models = sum(need.most for need in (*self.engines, self.trainer) if not need.gpus)
        return MODEL_CPUS * models + WORKER_CPUS * (self.environment.most + self.rollout.most) + DATA_CPUS


def plan_resources(job: Job, roles: Iterable[str], available_gpus: int, card: Card | None = None) -> Resources:
    """`card` is the kind of GPU that the machine or the cluster has been found to have."""
    total = available_gpus if job.gpus is None else job.gpus
    environment = _environment(job.env_workers, total)
    gpus = total - _whole_gpus(environment)
    if total and gpus < 1:
        raise UserError(f"gpus: the job has {total}, and {environment} leaves none for the models")
    engine = job.engine.kind if job.engine.kind != "auto" else "vllm" if gpus else "transformers"

    def placed(need: PoolPlan, each: float, accelerator: str | None) -> PoolPlan:
        if not gpus:
            return need
        return replace(need, gpus=each, accelerator=accelerator, card_bytes=_card_bytes(job, accelerator, card))

    def pool(name: str, settings: EnginePool, default: int) -> PoolPlan:
        if engine == "transformers" and settings.gpus > 1:
            raise UserError(f"{name}: only vLLM can spread a model over several GPUs")
        most = settings.replicas or max(1, default, settings.min_replicas)
        return placed(PoolPlan(name, most, min(most, settings.min_replicas)), settings.gpus, settings.accelerator)

    own = {
        role: pool(f"engine-{role}", settings.engine or EnginePool(), 1)
        for role in roles
        if (settings := job.role(role)).model or settings.engine
    }
    own |= {role: PoolPlan(f"endpoint-{role}", 1, 0) for role in roles if job.role(role).endpoint}
    # PPO's steps are too quick for taking turns, so its trainer and engines each keep their own part.
    workers = job.train.workers or max(1, gpus // 2 if job.ppo else gpus)
    worker_gpus = 1 - job.engine.gpus % 1 if job.ppo and gpus == 1 else min(1, gpus)
    spare = gpus - sum(need.most * need.gpus for need in own.values()) - (workers * worker_gpus if job.ppo else 0)
    each = job.engine.gpus  # a fraction cannot straddle two GPUs
    fitting = spare // each if each >= 1 else int(spare) * int(1 / each + 1e-9) + int(spare % 1 / each + 1e-9)
    shared = pool("engine", job.engine, int(fitting))
    trainer = PoolPlan("training", workers, min(workers, job.train.min_workers or workers))
    plan = Resources(
        gpus=total,
        engine=engine,
        max_batch=job.engine.max_batch or _default_batch(shared),
        pools={role: own.get(role, shared) for role in roles},
        trainer=placed(trainer, worker_gpus, job.train.accelerator or job.engine.accelerator),
        environment=environment,
        rollout=PoolPlan("rollout", max(1, gpus // 2), 0),
    )
    for needs in (plan.engines, [plan.trainer]):
        if sum(need.most * need.gpus for need in needs) > gpus + 1e-9:
            raise UserError(f"gpus: the job has {gpus}, which is too few for {'; '.join(map(str, needs))}")
    if job.ppo and plan.take_turns:
        hint = "set engine.gpus=0.4 to share it" if gpus == 1 else "lower engine.replicas or train.workers"
        raise UserError(f"gpus: the job has {gpus}, and PPO keeps engines and trainer loaded together; {hint}")
    return replace(plan, sleeps=job.engine.sleep and _can_sleep(job, plan))


def _card_bytes(job: Job, accelerator: str | None, found: Card | None) -> float | None:
    if job.gpu_memory:
        return job.gpu_memory * GIB
    card = found if found and accelerator in (None, found.accelerator) else Card.named(accelerator)
    return card.memory if card else None


def _default_batch(engine: PoolPlan) -> int:
    if not engine.gpus:
        return 64
    return 1024 if (engine.card_bytes or 0) * min(1, engine.gpus) >= LARGE_CARD else 256


def _can_sleep(job: Job, plan: Resources) -> bool:
    """Ray can put a trainer beside a sleeper only by shares of one GPU, and nothing else may take the share."""
    on_gpus = [need for need in plan.engines if need.gpus]
    one_each = all(need.gpus == 1 for need in on_gpus) and sum(need.most for need in on_gpus) == plan.trainer.most
    # Full fine-tuning replaces the base, so the engines must start anew anyway.
    return plan.engine == "vllm" and plan.take_turns and one_each and not plan.environment.gpus and not job.train.full


def _whole_gpus(need: PoolPlan) -> int:
    return math.ceil(need.most / int(1 / need.gpus + 1e-9)) if need.gpus else 0


def _environment(settings: EnvWorkers, gpus: int) -> PoolPlan:
    each = settings.gpus if gpus else 0
    most = settings.replicas or max(1, int(1 / each + 1e-9) if each else 4 * gpus, settings.min_replicas)
    return PoolPlan("environment", most, min(most, settings.min_replicas), each)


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
    for requirement in requirements(job):
        try:
            found = importlib.metadata.version(requirement.name)
        except importlib.metadata.PackageNotFoundError:
            found = None
        applies = requirement.marker is None or requirement.marker.evaluate()
        if applies and not (found and requirement.specifier.contains(found, prereleases=True)):
            raise UserError(f"pip: the job needs {requirement}, and here there is {found or 'none'}")
