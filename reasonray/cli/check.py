"""`check`: a job's plan in words."""

import math

import psutil

from reasonray.backends.ray import gpus
from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR
from reasonray.driver import preflight
from reasonray.driver.prepare import Prepared, prepare
from reasonray.driver.resources import GIB, Resources, check_requirements, plan_resources, requirements
from reasonray.store.files import Store
from reasonray.store.identity import check_folder

USUAL_GPUS = 8  # of one node


def describe(job: Job) -> str:
    requirements(job)
    prepared = prepare(job)
    plan, asked = _plan(prepared)
    preflight.try_adapters(prepared)
    turns = "; engines and trainer take turns on them" if plan.take_turns else ""
    turns += ", and the engines sleep in between" if plan.sleeps else ""
    then = f", then {job.ppo.steps} steps of PPO by {job.ppo.segment}" if job.ppo else ""
    models = {_model(prepared, role): None for role in prepared.models}
    rows = {
        "Model": "; ".join(models),
        "Method": f"{job.method.name} on {job.env.name}, {job.rounds} rounds{then}",
        "Tasks": ", ".join(f"{len(tasks):,} in {key}" for key, tasks in prepared.tasks.by_key().items()),
        **(_round_rows(prepared) if job.rounds else {}),
        "Resources": f"{plan.cpus:g} logical CPUs, {plan.gpus} GPUs{asked}{turns}",
        "Workers": f"{plan.engine} {', '.join(map(str, plan.needs))}",
        "Memory": _memory(prepared, plan),
        "Output": job.output + _folder(prepared),
        "Grader": _grader(prepared),
    }
    lines = [f"{name:<10}{text}" for name, text in rows.items()]
    lines += [f"{'Note':<10}{note}" for note in prepared.tasks.notes]
    tokens = len(prepared.models[GENERATOR].renderer.encode(prepared.prompt))
    return "\n".join([*lines, "", f"The first task's prompt, {tokens} tokens:", "", prepared.prompt])


def _plan(prepared: Prepared) -> tuple[Resources, str]:
    """For this machine, unless the job says that it is for other GPUs. Also returns how their number was chosen."""
    job, count = prepared.job, len(gpus.local_ids())
    asked = "" if job.gpus is not None else " (as on this machine; a run takes all of a fixed cluster's)"
    names_gpus = job.engine.accelerator or job.train.accelerator or job.gpu_memory or job.engine.gpus > 1
    available = count
    if job.gpus is None and not count and names_gpus:
        available = max(USUAL_GPUS, math.ceil(job.engine.gpus), job.train.workers or 1)
        asked = " (assumed; a run takes all of a fixed cluster's)"
    plan = plan_resources(job, prepared.models, available, gpus.local_card())
    runs_here = "://" not in job.output and plan.gpus <= count
    return preflight.checked_plan(prepared, plan, psutil.virtual_memory().total if runs_here else None), asked


def _grader(prepared: Prepared) -> str:
    if prepared.job.env_workers.gpus:
        return "not tried, since it needs a GPU; `pilot` tries it"
    try:
        check_requirements(prepared.job)
    except UserError as error:
        return f"not tried ({error}); `submit --pilot` tries it"
    return preflight.try_grading(prepared)


def _model(prepared: Prepared, role: str) -> str:
    model = prepared.models[role]
    if model.endpoint:
        return f"the {role} is {model.endpoint.model} at {model.endpoint.url}, and cannot be trained"
    revision = f" at {model.weights.revision[:10]}" if model.weights.revision else ""
    name = "new" if prepared.job.architecture is not None and not prepared.job.role(role).model else model.weights.name
    return f"{name}{revision}, context {model.context}"


def _folder(prepared: Prepared) -> str:
    if "://" in prepared.job.output:  # the cluster may have credentials that this machine lacks
        return ""
    resumes = check_folder(Store(prepared.job.output), prepared.job, prepared.fingerprints())
    return " (resumes)" if resumes else " (new)"


def _round_rows(prepared: Prepared) -> dict[str, str]:
    job, tasks = prepared.job, len(prepared.round_tasks(1))
    sampling, train = job.sampling, job.train
    what = "all weights" if train.full else f"a LoRA adapter of rank {train.lora.rank}"
    start = "round 0's weights" if train.start == "fresh" else "the last round's weights"
    data = "all rounds" if train.data == "all" else "the round"
    roles = " and ".join(dict.fromkeys(prepared.trained))
    examples = "DPO pairs" if train.objective == "dpo" else "examples"
    return {
        "Sampling": f"{tasks:,} tasks x {sampling.samples} samples a round, "
        f"at most {tasks * sampling.samples * sampling.max_tokens:,} new tokens a turn",
        "Training": f"{what} for the {roles}, from {start}, on the {examples} of {data}",
    }


def _memory(prepared: Prepared, plan: Resources) -> str:
    if all(model.endpoint for model in prepared.models.values()):
        return "no model is loaded"
    if not (estimate := preflight.estimate_memory(prepared, plan)):
        return "unknown for this architecture"
    each = f"an engine at least {estimate.engine / GIB:.1f} GiB"
    if estimate.trainer:
        each += f", a training worker about {estimate.trainer / GIB:.1f} GiB"
    if not plan.gpus:
        return f"{each} of host memory"
    card = plan.trainer.card_bytes
    size = f" of {card / GIB:.1f} GiB" if card else " (set engine.accelerator or gpu_memory to have that checked)"
    sizes = f"batches of {plan.max_batch}, and training passes of {estimate.micro_batch_tokens} tokens"
    return f"{each} on each GPU{size}, with {sizes}; about {estimate.host / GIB:.0f} GiB of host memory a GPU"
