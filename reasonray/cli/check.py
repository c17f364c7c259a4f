"""The `check` command: validates a job without loading weights, and describes its plan."""

import math
import textwrap
from collections import Counter

import psutil

from reasonray.backends import gpus
from reasonray.config.schema import Job, Plugin, Role
from reasonray.config.task_sources import env_names, for_source, task_sources
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR
from reasonray.driver import preflight
from reasonray.driver.evaluating import teacher_sets
from reasonray.driver.prepare import Prepared, prepare
from reasonray.driver.resources import GIB, Resources, check_requirements, plan_resources, requirements
from reasonray.driver.series import shape_of
from reasonray.driver.task_sets import env_name
from reasonray.models.find import Model
from reasonray.store.files import Store
from reasonray.store.identity import check_folder
from reasonray.tasks.mixing import tasks_by_source

LABEL_WIDTH = 10


def describe(job: Job) -> str:
    requirements(job)
    prepared = prepare(job)
    plans, gpus_remark = _plans(prepared)
    plan = plans[0]
    preflight.try_adapters(prepared)
    models = dict.fromkeys(_model(prepared, role) for role in prepared.models)
    rows = {
        "Model": "; ".join(models),
        "Method": _method(prepared),
        "Tasks": ", ".join(f"{len(tasks):,} in {key}" for key, tasks in prepared.tasks.by_key().items()),
    }
    if chats := _chats(prepared):
        rows["Chats"] = chats
    if sources := _sources(prepared):
        rows["Sources"] = sources
    if job.generate:
        rows["Sampling"] = _sampling(prepared)
        rows["Cap"] = f"{job.generate.token_cap:,} tokens" if job.generate.token_cap else "none on the tokens"
    elif job.rounds and not job.is_grpo:
        rows["Sampling"] = _sampling(prepared)
        rows["Training"] = _training(prepared)
    if prepared.method.scores_teacher and prepared.job.rounds:
        rows["Teacher"] = _teacher(prepared)
    if prepared.job.grpo and job.has_series:
        rows["Steps"] = _steps(prepared)
    rows["Resources"] = f"{plan.cpus:g} logical CPUs, {plan.gpus} GPUs{gpus_remark}{_turns(plan)}"
    rows["Workers"] = f"{plan.engine} {', '.join(map(str, plan.all_pools))}"
    if plans[-1] != plan:
        rows["Workers"] += f"; for the steps, {', '.join(map(str, [*plans[-1].engines, plans[-1].trainer]))}"
    if batches := _batches(prepared, plan):
        rows["Batches"] = batches
    rows["Memory"] = _memory(prepared, plan)
    rows["Output"] = _output(prepared)
    rows["Grader"] = _grader(prepared)
    lines = [_row(name, text) for name, text in rows.items()]
    lines += [_row("Note", note) for note in prepared.tasks.notes]
    return "\n".join([*lines, *_prompts(prepared)])


def _row(name: str, text: str) -> str:
    return f"{name:<{LABEL_WIDTH}}{textwrap.indent(text, ' ' * LABEL_WIDTH).lstrip()}"


def _chats(prepared: Prepared) -> str:
    """What the warm start takes as it is written."""
    sets = prepared.tasks
    parts = []
    if sets.chats:
        replies = sum(exchange.trained for chat in sets.chats for exchange in chat.exchanges)
        parts.append(f"SFT on {len(sets.chats):,} conversations, with {replies:,} replies")
    if sets.pairs:
        parts.append(f"DPO on {len(sets.pairs):,} pairs")
    return f"in the warm start, {', then '.join(parts)}" if parts else ""


def _sources(prepared: Prepared) -> str:
    """A line for each source, if the job has a list of them or any with settings of its own."""
    job = prepared.job
    of_chats = {chat.source for chat in prepared.tasks.chats + prepared.tasks.pairs}
    sources = [key for key in task_sources(job) if key not in of_chats]
    if not prepared.mixture.is_mixed and all(for_source(job, key) == job for key in sources):
        return ""
    in_a_round = Counter(task.source for task in prepared.round_tasks(1))
    trained_on = Counter(task.source for task in prepared.tasks.train)
    lines = []
    for key in sources:
        own = for_source(job, key)
        max_tokens = (own.sampling if trained_on[key] else own.eval_sampling).max_tokens
        line = f"{key}: {env_name(own.env)}, up to {max_tokens:,} new tokens"
        if trained_on[key]:
            line += f"; a round takes {in_a_round[key]:,} of its {trained_on[key]:,} tasks"
        lines.append(line)
    return "\n".join(lines)


def _prompts(prepared: Prepared) -> list[str]:
    """The first task's prompt, and that of each later source which poses its tasks in another way."""
    shown: list[tuple[Plugin, Role]] = []
    lines = []
    every_task = (task for tasks in prepared.tasks.by_key().values() for task in tasks)
    for key, (first, *_) in tasks_by_source(every_task).items():
        own = for_source(prepared.job, key)
        way = (own.env, own.role(GENERATOR))
        if way in shown:
            continue
        prompt = prepared.prompt_of(first)
        tokens = len(prepared.models[GENERATOR].renderer.encode(prompt))
        whose = f"The first prompt of {key}" if shown or first.source_name else "The first task's prompt"
        lines += ["", f"{whose}, {tokens} tokens:", "", prompt]
        shown.append(way)
    return lines


def _plans(prepared: Prepared) -> tuple[list[Resources], str]:
    """For this machine, unless the job says that it is for other GPUs. Also returns how their number was chosen."""
    job = prepared.job
    gpu_ids = gpus.visible_ids()
    available = len(gpu_ids)
    names_gpus = job.engine.accelerator or job.train.accelerator or job.gpu_memory or job.engine.gpus > 1
    if job.gpus is not None:
        remark = ""
    elif names_gpus and not gpu_ids:
        available = max(preflight.GPUS_PER_NODE, math.ceil(job.engine.gpus), job.train.workers or 1)
        remark = " (assumed; a run takes all of a fixed cluster's)"
    else:
        remark = " (as on this machine; a run takes all of a fixed cluster's)"
    plans = [plan_resources(job, prepared.models, available, gpus.card(gpu_ids), online=each) for each in job.phases]
    runs_here = "://" not in job.output and plans[0].gpus <= len(gpu_ids)
    host_bytes = psutil.virtual_memory().total if runs_here else None
    return [preflight.checked_plan(prepared, plan, host_bytes) for plan in plans], remark


def _method(prepared: Prepared) -> str:
    job = prepared.job
    rounds = "1 round" if job.rounds == 1 else f"{job.rounds} rounds"
    if job.generate:
        rounds = "to generate data; nothing is trained"
    text = f"{job.method.name} on {', '.join(env_names(job))}, {rounds}"
    if job.ppo:
        text += f", then {job.ppo.steps} steps of PPO by {job.ppo.segment}"
    elif job.follow_up:
        text += ", then one of grpo"
    return text


def _steps(prepared: Prepared) -> str:
    assert prepared.job.grpo
    shape = shape_of(prepared, "grpo")
    sources = prepared.job.grpo.help
    helped = f"all-wrong groups are helped by {', '.join(sources)}" if sources else "no help for all-wrong groups"
    return f"{shape.steps:,} a round, each of {shape.tasks_per_step} tasks x {shape.sampling.samples} samples; {helped}"


def _turns(plan: Resources) -> str:
    if not plan.take_turns:
        return ""
    text = "; engines and trainer take turns on them"
    if plan.sleeps:
        text += ", and the engines sleep in between"
    return text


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
    precision = ", in 4 bits" if model.weights.quantization else ""
    return f"{name}{revision}{precision}, context {model.context}"


def _batches(prepared: Prepared, plan: Resources) -> str:
    """How the trainer and the Transformers engine will run each of their models. vLLM makes its own batches."""
    roles = prepared.trained if plan.engine == "vllm" else prepared.models
    models = [prepared.models[role] for role in roles]
    return "; ".join(dict.fromkeys(_batching(model, plan) for model in models if not model.endpoint))


def _batching(model: Model, plan: Resources) -> str:
    from reasonray.models.loading import load_config
    from reasonray.models.packing import unpackable_layers
    from reasonray.models.rope import longrope_switches

    try:
        config = load_config(model.weights).get_text_config()
    except ValueError:
        return "unknown for this architecture"
    if layers := unpackable_layers(config):
        text = f"padded, because of the model's {' and '.join(layers)} layers"
    else:
        text = "packed, or padded if the model fails a trial as it loads"
    if plan.engine != "vllm":
        return text
    text = f"in training, {text}"
    switch = min(longrope_switches(config), default=model.context)
    if switch < model.context:
        text += (
            f". vLLM will use the long rope at every length, and the trainer only above {switch} tokens: "
            f"set engine.context={switch} if the episodes fit"
        )
    return text


def _output(prepared: Prepared) -> str:
    output = prepared.job.output
    if "://" in output:  # the cluster may have credentials that this machine lacks
        return output
    resumes = check_folder(Store(output), prepared.job, prepared.fingerprints())
    return f"{output} (resumes)" if resumes else f"{output} (new)"


def _sampling(prepared: Prepared) -> str:
    sampling = prepared.job.sampling
    tasks = prepared.round_tasks(1)
    tokens = 0
    for key, own in tasks_by_source(tasks).items():
        tokens += len(own) * sampling.samples * for_source(prepared.job, key).sampling.max_tokens
    return f"{len(tasks):,} tasks x {sampling.samples} samples a round, at most {tokens:,} new tokens a turn"


def _teacher(prepared: Prepared) -> str:
    """The most that it can be asked in the whole job."""
    job = prepared.job
    tasks = {task.id for number in range(1, job.rounds + 1) for task in prepared.round_tasks(number)}
    tries = "1 try" if job.teacher.tries == 1 else f"{job.teacher.tries} tries"
    text = f"at most {tries} at each of {len(tasks):,} tasks, where the generator fails"
    scored = sum(len(tasks) for _, _, tasks in teacher_sets(prepared))
    return f"{text}; scored once, on {scored:,} tasks" if scored else text


def _training(prepared: Prepared) -> str:
    train = prepared.job.train
    what = "all weights" if train.full else f"a LoRA adapter of rank {train.lora.rank}"
    if prepared.first_adapters:
        what = "the given LoRA adapter"
    start = "round 0's weights" if train.start == "fresh" else "the last round's weights"
    data = {"all": "all rounds", "replay": "the round and some earlier ones", "round": "the round"}[train.data]
    roles = " and ".join(dict.fromkeys(prepared.trained))
    examples = "DPO pairs" if train.objective == "dpo" else "examples"
    return f"{what} for the {roles}, from {start}, on the {examples} of {data}"


def _memory(prepared: Prepared, plan: Resources) -> str:
    if all(model.endpoint for model in prepared.models.values()):
        return "no model is loaded"
    estimate = preflight.estimate_memory(prepared, plan)
    if estimate is None:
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
