"""`check`: a job's plan in words."""

from reasonray import memory
from reasonray.cluster.connect import local_gpus
from reasonray.config.schema import Job
from reasonray.prepare import Prepared, prepare
from reasonray.records import GENERATOR
from reasonray.resources import Resources, plan_resources, requirements
from reasonray.store.files import Store
from reasonray.store.identity import check_folder


def describe(job: Job) -> str:
    requirements(job)
    prepared = prepare(job)
    plan = plan_resources(job, prepared.models, local_gpus())
    asked = "" if job.gpus is not None else " (as on this machine; a run takes all of a fixed cluster's)"
    turns = "; engines and trainer take turns on them" if plan.take_turns else ""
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
    }
    lines = [f"{name:<10}{text}" for name, text in rows.items()]
    lines += [f"{'Note':<10}{note}" for note in prepared.tasks.notes]
    tokens = len(prepared.models[GENERATOR].chat.encode(prepared.prompt))
    return "\n".join([*lines, "", f"The first task's prompt, {tokens} tokens:", "", prepared.prompt])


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
    try:
        shapes = {role: memory.Shape.of(model.config) for role, model in prepared.models.items() if not model.endpoint}
    except KeyError:
        return "unknown for this architecture"
    if not shapes:
        return "no model is loaded"
    train, largest = prepared.job.train, max(shapes.values(), key=lambda shape: shape.parameters)
    engine = max(memory.engine_bytes(s, prepared.models[r].context, plan.pools[r].gpus) for r, s in shapes.items())
    trainer = memory.trainer_bytes(largest, train, plan.trainer.most, bool(plan.gpus))
    each = f"an engine at least {engine / memory.GIB:.1f} GiB, a training worker about {trainer / memory.GIB:.1f} GiB"
    if not plan.gpus:
        return f"{each} of host memory"
    return f"{each} on each GPU; about {memory.host_bytes(largest, train) / memory.GIB:.0f} GiB of host memory a GPU"
