"""Everything that can be checked before a cluster starts or a model loads."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import TemplateError

from reasonray.config import plugins
from reasonray.config.schema import Job, Role
from reasonray.config.shipping import pack_plugin
from reasonray.core.errors import UserError, describe, first_line, suggest
from reasonray.core.records import GENERATOR, PROBE_FILE, VERIFIER, Policy, Task, derive_seed
from reasonray.driver.fingerprints import fingerprints
from reasonray.driver.long_prompts import PromptLengths
from reasonray.driver.task_sets import TRAIN_KEY, VALIDATION_KEY, WARM_START_KEY, TaskSets, read_sets
from reasonray.envs import Environment
from reasonray.envs.runtime.load import build_env
from reasonray.methods import Method
from reasonray.methods.verify import procedures
from reasonray.methods.warm_start import demonstration
from reasonray.models.find import Model, find_model, served_model
from reasonray.models.scratch import build_model
from reasonray.rollout.requests import Setup
from reasonray.store.files import Store
from reasonray.store.identity import begun_in
from reasonray.store.manifests import FORMAT
from reasonray.tasks.prompt import Prompt

NEW_MODEL = "models/initial"  # where a run keeps the model of its `architecture`, for every node to read
TOKENIZER_TASKS = 10_000
UNSPLIT = "the tasks that are split"  # their fingerprint, by which runs of different seeds are known as one job


@dataclass(frozen=True)
class Prepared:
    job: Job
    method: Method
    models: dict[str, Model]  # by role
    sources: dict[str, bytes]  # of plug-in files, by kind
    tasks: TaskSets
    prompt: str  # the first task's, as the generator will see it
    start: Policy  # the generator's weights before any training
    breakdown: str | None = None  # the environment's
    votes: bool = False  # the environment gives answers to vote on
    others: Mapping[str, Policy] = field(default_factory=dict)  # the other roles' first weights, if trained

    @property
    def setup(self) -> Setup:
        return Setup(self.job, self.models, self.sources)

    @property
    def trained(self) -> Sequence[str]:
        """The roles that the job trains."""
        by_method = getattr(self.method, "trains", self.method.roles) if self.job.last_round else ()
        return [*([GENERATOR] if self.job.warm_start else []), *by_method]

    def round_tasks(self, number: int) -> list[Task]:
        return self.window(number, self.job.tasks_per_round, "tasks")

    def window(self, number: int, size: int | None, use: str) -> list[Task]:
        """Successive windows on one shuffle of the training tasks, so that every task gets its turn."""
        tasks = self.tasks.train
        if not size or size >= len(tasks):
            return tasks
        shuffled = random.Random(derive_seed(self.job.seed, use)).sample(tasks, len(tasks))
        return [shuffled[i % len(tasks)] for i in range((number - 1) * size, number * size)]

    def fingerprints(self) -> dict[str, str]:
        """What the job's names refer to, which a resumed run must find unchanged."""
        sets = self.tasks.by_key()
        if self.tasks.unsplit:
            sets[UNSPLIT] = self.tasks.unsplit
        return fingerprints(self.job, self.models, sets, [self.start, *self.others.values()])


def prepare(
    job: Job, start: Policy | None = None, others: Mapping[str, Policy] | None = None, *, remote: bool = False
) -> Prepared:
    """An `output` that is a URI is looked into only with `remote`: a machine that submits may not reach it."""
    run_format = begun_in(Store(job.output)) if remote or "://" not in job.output else FORMAT
    env, method = build_env(job.env), plugins.build("method", job.method)
    if not job.sampling.stop:
        job = job.model_copy(update={"sampling": job.sampling.model_copy(update={"stop": list(env.stop)})})
    if job.tasks.validation and not job.patience:
        job = job.model_copy(update={"patience": getattr(method, "default_patience", None)})
    tasks = read_sets(job, env, run_format)
    _check_demonstrations(job, tasks.warm_start)
    if configure := getattr(method, "configure", None):
        job = configure(job, has_guidance(env, tasks.train))
    _check_procedures(job, env, method)
    prompts = {role: Prompt(role, job.role(role)) for role in _roles(job, method)}
    everything = [task for group in tasks.by_key().values() for task in group]
    if not everything:
        raise UserError("tasks: names no tasks to train on or to evaluate")
    for role in prompts:
        if job.role(role).template != Role().template:
            for task in everything:
                prompts[role].question(task, task.question)

    if getattr(method, "needs_guidance", False) and job.rounds:
        _check_guidance(job, env, tasks.train)

    name = job.model
    if job.architecture is not None:
        name = str(build_model(job.architecture, _warm_texts(env, prompts[GENERATOR], tasks.warm_start), job.seed))
    models = _find_models(job, name, list(prompts))
    model = models[GENERATOR]

    def prompt_tokens(task: Task) -> int:
        return len(model.renderer.encode(_render(env, model, prompts[GENERATOR], task)))

    least = prompt_tokens(min(everything, key=lambda task: len(task.question)))
    for key, limit in (("engine.context", model.context), ("train.max_length", job.train.max_length)):
        if limit and least >= limit and (key == "engine.context" or job.role(GENERATOR).examples_in_training):
            raise UserError(f"{key}: {limit} tokens leave no room to answer; the shortest prompt has {least}")
    lengths = PromptLengths(model.context, prompt_tokens, least)
    _check_lengths(lengths, tasks, job.eval_sampling.max_tokens, strict=run_format > 1)
    prompt = _render(env, model, prompts[GENERATOR], everything[0])
    sources = {"env": pack_plugin(job.env), "method": pack_plugin(job.method)}
    if job.evaluation.samples > 1 and not job.evaluation.temperature:
        tasks.notes.append("evaluation.temperature is 0, so a task's answers will all be the same.")
    start = start or Policy(NEW_MODEL if job.architecture is not None else None, _first_adapter(job, GENERATOR))
    given = {r: Policy(None, adapter) for r in models if r != GENERATOR and (adapter := _first_adapter(job, r))}
    others = given | dict(others or {})
    prepared = Prepared(job, method, models, sources, tasks, prompt, start, env.breakdown, env.gives_answers, others)
    for role in filter(lambda role: job.role(role).endpoint, prepared.trained):
        raise UserError(
            f"roles.{role}.endpoint: this job trains the {role}, and a role on an endpoint cannot be trained"
        )
    return prepared


def _roles(job: Job, method: Method) -> list[str]:
    """Those that take part. The job may hold settings for others that it could use."""
    roles = [GENERATOR, *method.roles, *([VERIFIER] if job.select.verified else [])]
    roles += [role for name in job.evaluation.procedures for role in procedures(method)[name].roles]
    for role in job.roles:
        if role not in (known := dict.fromkeys([*roles, VERIFIER])):
            raise UserError(f"unknown key 'roles.{role}'; {suggest(role, known)}")
    _check_bases(job, getattr(method, "eval_roles", ()), "method")
    return list(dict.fromkeys(roles))


def _first_adapter(job: Job, role: str) -> str | None:
    adapter, key = job.first_adapter(role), f"roles.{role}.adapter" if job.role(role).adapter else "adapter"
    if adapter and "://" not in adapter:
        if not Path(adapter, PROBE_FILE).exists():
            raise UserError(f"{key}: {adapter} is not an adapter of a run, such as adapters/{role}/round-000")
        if (rank := json.loads(Path(adapter, "adapter_config.json").read_bytes())["r"]) != job.train.lora.rank:
            raise UserError(f"{key}: has rank {rank}, so set train.lora.rank={rank}")
    return adapter


def _warm_texts(env: Environment, prompt: Prompt, tasks: list[Task]) -> Iterator[str]:
    for task in tasks[:TOKENIZER_TASKS]:
        yield from (message["content"] for message in prompt.ask(task, env.open(task).messages))
        yield from demonstration(task)


def has_guidance(env: Environment, tasks: list[Task]) -> bool:
    return any(env.guide(task, ["", ""], 1, random.Random(0)) for task in tasks)


def _check_guidance(job: Job, env: Environment, tasks: list[Task]) -> None:
    if not has_guidance(env, tasks):
        raise UserError(
            f"method: {job.method.name} needs guidance, and {job.env.name} has none for these tasks. `countdown` has; "
            "so has `math` with worked solutions, and `code` with reference programs and env.attempts above 1"
        )


def _check_procedures(job: Job, env: Environment, method: Method) -> None:
    for name in job.evaluation.procedures:
        if name not in (offered := procedures(method)):
            others = "`rerest` has `reflection`, `smart` has `strategies`, and `lm2` has `plain`"
            hint = f"{suggest(name, offered).rstrip('?')} ({others})"
            raise UserError(f"evaluation.procedures: the method {job.method.name} has no '{name}'; {hint}")
        if offered[name].votes and not env.gives_answers:
            raise UserError(f"evaluation.procedures: '{name}' votes, and {job.env.name} has no answers to vote on")
        if (offered[name].votes or name == "best") and not (job.evaluation.temperature and job.evaluation.samples > 1):
            example = "evaluation.samples=3 evaluation.temperature=0.7"
            raise UserError(f"evaluation: '{name}' votes among several varied answers; set, say, {example}")
        _check_bases(job, offered[name].roles, f"evaluation.procedures: '{name}'")


def _check_bases(job: Job, together: Sequence[str], what: str) -> None:
    sharing = [role for role in together if not ((own := job.role(role)).model or own.engine or own.endpoint)]
    if job.train.full and len(sharing) > 1:  # each role has a base of its own, and a pool serves one
        raise UserError(f"{what} needs roles.{sharing[-1]}.engine with train.full")


def _find_models(job: Job, name: str, roles: list[str]) -> dict[str, Model]:
    found: dict[str, Model] = {}
    for role in roles:
        key, own = job.model_key(role), job.role(role)
        if own.endpoint:
            found[key] = served_model(own.endpoint)
        elif key not in found:
            found[key] = find_model(job, key, own.model or name, own.revision if own.model else job.revision)
            _check_targets(job, found[key])
    return {role: found[job.model_key(role)] for role in roles}


def _render(env: Environment, model: Model, prompt: Prompt, task: Task) -> str:
    try:
        return model.renderer.render(prompt.with_examples(prompt.ask(task, env.open(task).messages)))
    except TemplateError as error:
        hint = " (roles.generator.system='' drops the system prompt)" if "system" in str(error).lower() else ""
        raise UserError(f"model: its chat template refuses the prompt: {first_line(error)}{hint}") from None
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"env: opening task '{task.id}' raised {describe(error)}") from error


def _check_targets(job: Job, model: Model) -> None:
    if job.train.lora.targets and (job.ppo or not job.train.full):
        from reasonray.models.loading import linear_layers

        layers = linear_layers(model.weights)
        for target in job.train.lora.targets:
            if not any(f".{layer}".endswith(f".{target}") for layer in layers):
                names = sorted({layer.rpartition(".")[2] for layer in layers})
                raise UserError(f"train.lora.targets: the model has no layer '{target}'; {suggest(target, names)}")


def _check_demonstrations(job: Job, tasks: list[Task]) -> None:
    for task in tasks:
        if not demonstration(task):
            path = (job.warm_start.tasks or job.tasks.train).path  # type: ignore[union-attr]
            raise UserError(f"warm_start: task '{task.id}' of {path} has no `response` or `solution` to imitate")


def _check_lengths(lengths: PromptLengths, tasks: TaskSets, max_tokens: int, strict: bool) -> None:
    for key, own in tasks.by_key().items():
        if key == VALIDATION_KEY and tasks.validation_is_trained_on:
            tasks.too_long[key] = tasks.too_long[TRAIN_KEY if tasks.train else WARM_START_KEY]
            continue
        tasks.too_long[key] = lengths.too_long(key, own, tasks.notes, strict)
        if key not in (TRAIN_KEY, WARM_START_KEY):
            lengths.note_cramped(key, own, tasks.notes, max_tokens)
