"""A job's plan for one process: one GPU at most, one replica of each engine, and one training worker."""

import math
from dataclasses import dataclass, replace

import psutil

from reasonray.backends import gpus
from reasonray.config.pools import EnginePool
from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.driver import preflight, resources
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Resources


@dataclass(frozen=True)
class LocalPlan:
    resources: Resources
    gpu_ids: list[str]  # one, or none
    note: str  # tells the user what the job or the machine offers and is not used; empty if nothing


def fits_one_process(job: Job) -> bool:
    """Whether one process gives the job all the GPUs that a cluster on this machine would."""
    return _gpus_wanted(job) <= 1


def plan_locally(prepared: Prepared, online: bool = False) -> LocalPlan:
    """Settings that only spread the work are scaled down, since no result depends on them."""
    job = prepared.job
    gpu_ids = gpus.visible_ids()[:1] if job.gpus != 0 else []
    if job.gpus and not gpu_ids:
        raise UserError(f"gpus: the job asks for {job.gpus}, and this machine has 0; gpus=0 runs it on the CPU")
    if gpu_ids and job.env_workers.gpus:
        raise UserError(
            "env_workers.gpus: a local run has one GPU, which the models need; "
            "run the job on Ray, or set env_workers.gpus=0"
        )
    ignored = _ignored_settings(job)
    note = ""
    if ignored:
        where = "one GPU" if gpu_ids else "the CPU"
        note = f"A local run is one process on {where}, so it goes without {', '.join(ignored)}."

    card = gpus.card(gpu_ids)
    scaled = _scaled_down(prepared, len(gpu_ids), card.accelerator if card else None)
    try:
        plan = resources.plan_resources(scaled, prepared.models, len(gpu_ids), card, online=online)
        resources.check_engine(plan)
        plan = preflight.checked_plan(replace(prepared, job=scaled), plan, psutil.virtual_memory().total)
    except UserError as error:
        if note:
            raise UserError(f"{error}. {note}") from None
        raise
    return LocalPlan(plan, gpu_ids, note)


def _gpus_wanted(job: Job) -> int:
    return len(gpus.visible_ids()) if job.gpus is None else job.gpus


def _ignored_settings(job: Job) -> list[str]:
    counts = {"gpus": _gpus_wanted(job), "train.workers": job.train.workers}
    pools: dict[str, EnginePool | None] = {"engine": job.engine}
    pools |= {f"roles.{name}.engine": role.engine for name, role in job.roles.items()}
    for key, pool in pools.items():
        if pool:
            counts[f"{key}.replicas"] = pool.replicas
            counts[f"{key}.gpus"] = int(pool.gpus)
    ignored = [f"{key}={count}" for key, count in counts.items() if count and count > 1]
    if job.train.fsdp:
        ignored.append("train.fsdp")
    return ignored


def _scaled_down(prepared: Prepared, gpu_count: int, accelerator: str | None) -> Job:
    """The job as it would be written for one process here. It is only planned with, and never stored."""
    job = prepared.job
    served = {name: job.role(name) for name in prepared.models if not job.role(name).endpoint}
    dedicated = {name: role.engine or EnginePool() for name, role in served.items() if role.model or role.engine}
    in_use = list(dedicated.values())
    if len(dedicated) < len(served):
        in_use.append(job.engine)
    crowded = sum(min(1, pool.gpus) for pool in in_use) > 1 + resources.ROUNDING

    def one_replica(pool: EnginePool) -> EnginePool:
        share = math.floor(100 / len(in_use)) / 100 if crowded else min(1, pool.gpus)
        return pool.model_copy(update={"replicas": 1, "min_replicas": 0, "gpus": share, "accelerator": accelerator})

    roles = dict(job.roles)
    for name, pool in dedicated.items():
        roles[name] = roles[name].model_copy(update={"engine": one_replica(pool)})
    train = job.train.model_copy(update={"workers": 1, "min_workers": None, "fsdp": False, "accelerator": accelerator})
    changes = {"gpus": gpu_count, "gpu_memory": None, "engine": one_replica(job.engine), "roles": roles, "train": train}
    return job.model_copy(update=changes)
