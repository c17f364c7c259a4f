"""From a job to all that a run needs of it: its method, tasks and models, checked before any weights are loaded."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError

from reasonray.config.schema import Job, Lora, Role
from reasonray.config.shipping import pack_plugin
from reasonray.core.errors import UserError, describe, first_line
from reasonray.core.records import GENERATOR, VALIDATION_KEY, Policy, Task, derive_seed
from reasonray.driver.chat_checks import chat_notes
from reasonray.driver.fingerprints import fingerprints
from reasonray.driver.first_adapters import FirstAdapter, find_adapter, stored_rank
from reasonray.driver.long_prompts import PromptLengths
from reasonray.driver.method_checks import checked_roles, configured
from reasonray.driver.quantization_checks import check_quantization
from reasonray.driver.task_sets import TRAIN_KEY, WARM_START_KEY, TaskSets, read_sets
from reasonray.envs import Environment
from reasonray.envs.base import Extended
from reasonray.envs.runtime.load import build_env
from reasonray.methods import Method
from reasonray.methods.load import build_method
from reasonray.methods.warm_start import demonstration
from reasonray.models.find import Model, Weights, find_model, served_model
from reasonray.models.memory import Shape
from reasonray.models.scratch import build_model
from reasonray.rollout.requests import Setup
from reasonray.store import format_1
from reasonray.store.files import Store
from reasonray.store.identity import begun_in
from reasonray.store.manifests import FORMAT
from reasonray.tasks.prompt import Prompt, with_worked_examples

NEW_MODEL = "models/initial"  # where a run keeps the model of its `architecture`, for every node to read
TOKENIZER_TASKS = 10_000  # the warm-start tasks that a new model's tokenizer is trained on
UNSPLIT = "the tasks that are split"  # their fingerprint, by which runs of different seeds are known as one job


@dataclass(frozen=True)
class Prepared:
    """A job, with everything that it names found and checked."""

    job: Job  # with the environment's and the method's defaults
    method: Method
    models: dict[str, Model]  # by role
    policies: dict[str, Policy]  # by role, before any training
    first_adapters: dict[str, FirstAdapter]  # by role, those that the job names
    sources: dict[str, bytes]  # of plug-in files, by kind
    tasks: TaskSets
    prompt: str  # the first task's, as the generator will see it
    breakdown: str | None = None  # the environment's
    votes: bool = False  # the environment gives answers to vote on
    judges: tuple[str, ...] = ()  # the roles that the environment asks in the scoring step

    @property
    def setup(self) -> Setup:
        return Setup(self.job, self.models, self.sources, self.judges)

    def judge_policies(self, tasks: Sequence[Task]) -> dict[str, Policy]:
        """The frozen roles that a stage needs to score these tasks. Nothing judges the question of `solve`."""
        if all(task.unlabelled for task in tasks):
            return {}
        return {role: self.policies[role] for role in self.judges}

    @property
    def start(self) -> Policy:
        """The generator's weights before any training."""
        return self.policies[GENERATOR]

    @property
    def trained(self) -> Sequence[str]:
        """The roles that the job trains."""
        by_warm_start = [GENERATOR] if self.job.warm_start else []
        by_method = self.method.trains if self.job.last_round else []
        return [*by_warm_start, *by_method]

    @cached_property
    def shapes(self) -> dict[Weights, Shape | None]:
        """The sizes of the models that the job loads."""
        from reasonray.models.shapes import find_shape

        loaded = {model.weights for model in self.models.values() if not model.endpoint}
        adapted = {self.models[role].weights for role in self.trained if self.job.ppo or not self.job.train.full}
        targets = self.job.train.lora.targets
        return {weights: find_shape(weights, targets if weights in adapted else None) for weights in loaded}

    @cached_property
    def lora_rank(self) -> int:
        """The largest that engines must serve. An adapter that a role begins from keeps its own."""
        copies = {adapter.name: str(adapter.copy) for adapter in self.first_adapters.values() if adapter.copy}
        first = [copies.get(policy.adapter, policy.adapter) for policy in self.policies.values() if policy.adapter]
        return max([self.job.train.lora.rank, *map(stored_rank, first)])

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
        first = self.policies | {role: Policy(adapter=each.identity) for role, each in self.first_adapters.items()}
        others = [policy for role, policy in first.items() if role != GENERATOR and policy.trained]
        return fingerprints(self.job, self.models, sets, [first[GENERATOR], *others])


def prepare(job: Job, weights: Mapping[str, Policy] | None = None, *, remote: bool = False) -> Prepared:
    """Read and check all that a job names. Roles in `weights` begin from those, in place of what the job gives them.

    An `output` that is a URI is looked into only with `remote`: a machine that submits may not reach it.
    """
    run_format = begun_in(Store(job.output)) if remote or "://" not in job.output else FORMAT
    env = build_env(job.env)
    method = build_method(job.method)
    tasks = read_sets(job, env, run_format)
    return prepare_for(job, env, method, tasks, weights or {}, run_format, remote=remote)


def prepare_for(
    job: Job,
    env: Extended,
    method: Method,
    tasks: TaskSets,
    weights: Mapping[str, Policy],
    run_format: int = FORMAT,
    *,
    remote: bool = True,
) -> Prepared:
    """As `prepare`, for tasks that are at hand."""
    _check_demonstrations(job, tasks.warm_start)
    if run_format == 1:
        job = format_1.with_its_rules(job)
    job, method = configured(job, method, env, tasks.train)
    prompts = {role: Prompt(role, job.role(role)) for role in checked_roles(job, method, env, tasks.train)}
    every_task = [task for group in tasks.by_key().values() for task in group]
    if not every_task:
        raise UserError("tasks: names no tasks to train on or to evaluate")
    _check_templates(prompts, every_task)

    name = job.model
    if job.architecture is not None:
        name = str(build_model(job.architecture, _warm_texts(env, prompts[GENERATOR], tasks.warm_start), job.seed))
    models = _find_models(job, name, list(prompts))
    tasks.notes.extend(chat_notes(job, env, models))
    _check_lengths(job, env, models[GENERATOR], prompts[GENERATOR], tasks, strict=run_format > 1)
    if job.evaluation.samples > 1 and not job.evaluation.temperature:
        tasks.notes.append("evaluation.temperature is 0, so a task's answers will all be the same.")

    first_adapters = _first_adapters(job, models, weights, remote)
    prepared = Prepared(
        job=job,
        method=method,
        models=models,
        policies=_first_policies(job, list(models), weights, first_adapters),
        first_adapters=first_adapters,
        sources={"env": pack_plugin(job.env), "method": pack_plugin(job.method)},
        tasks=tasks,
        prompt=_render(env, models[GENERATOR], prompts[GENERATOR], every_task[0]),
        breakdown=env.breakdown,
        votes=env.gives_answers,
        judges=tuple(env.judges),
    )
    for role in prepared.trained:
        if job.role(role).endpoint:
            raise UserError(
                f"roles.{role}.endpoint: this job trains the {role}, and a role on an endpoint cannot be trained"
            )
    check_quantization(job, models, prepared.trained)
    if job.train.lora != Lora():
        for role in sorted(first_adapters.keys() & set(prepared.trained)):
            tasks.notes.append(f"The {role}'s first adapter keeps its own rank and targets, whatever train.lora says.")
    return prepared


def _first_adapters(
    job: Job, models: Mapping[str, Model], weights: Mapping[str, Policy], remote: bool
) -> dict[str, FirstAdapter]:
    adapters = {}
    for role, model in models.items():
        if role not in weights and (adapter := find_adapter(job, role, model.weights, remote=remote)):
            adapters[role] = adapter
    return adapters


def _first_policies(
    job: Job, roles: list[str], weights: Mapping[str, Policy], adapters: Mapping[str, FirstAdapter]
) -> dict[str, Policy]:
    policies = {}
    for role in roles:
        is_new = role == GENERATOR and job.architecture is not None
        adapter = adapters[role].name if role in adapters else None
        policies[role] = weights.get(role) or Policy(NEW_MODEL if is_new else None, adapter)
    return policies


def _warm_texts(env: Environment, prompt: Prompt, tasks: list[Task]) -> Iterator[str]:
    for task in tasks[:TOKENIZER_TASKS]:
        yield from (message["content"] for message in prompt.ask(task, env.open(task).messages))
        yield from demonstration(task)


def _find_models(job: Job, name: str, roles: list[str]) -> dict[str, Model]:
    """By role. `name` is the job's own model, and roles that have none of their own share one object."""
    by_key: dict[str, Model] = {}
    for role in roles:
        key = job.model_key(role)
        settings = job.role(role)
        if settings.endpoint:
            by_key[key] = served_model(settings.endpoint)
        elif key not in by_key:
            revision = settings.revision if settings.model else job.revision
            by_key[key] = find_model(job, key, settings.model or name, revision)
    return {role: by_key[job.model_key(role)] for role in roles}


def _render(env: Environment, model: Model, prompt: Prompt, task: Task) -> str:
    try:
        opening = prompt.ask(task, env.open(task).messages)
        return model.renderer.render(with_worked_examples(opening, prompt.worked_examples))
    except TemplateError as error:
        raise UserError(f"model: its chat template refuses the prompt: {first_line(error)}") from None
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"env: opening task '{task.id}' raised {describe(error)}") from error


def _check_templates(prompts: Mapping[str, Prompt], tasks: list[Task]) -> None:
    """Fill each template that the job sets with every task, since one may lack a column."""
    for prompt in prompts.values():
        if prompt.role.template != Role().template:
            for task in tasks:
                prompt.question(task, task.question)


def _check_demonstrations(job: Job, tasks: list[Task]) -> None:
    for task in tasks:
        if not demonstration(task):
            path = (job.warm_start.tasks or job.tasks.train).path  # type: ignore[union-attr]
            raise UserError(f"warm_start: task '{task.id}' of {path} has no `response` or `solution` to imitate")


def _check_lengths(job: Job, env: Environment, model: Model, prompt: Prompt, tasks: TaskSets, strict: bool) -> None:
    """Refuse limits that leave no room to answer, and note in `tasks` the prompts that are too long."""

    def prompt_tokens(task: Task) -> int:
        return len(model.renderer.encode(_render(env, model, prompt, task)))

    sets = tasks.by_key()
    shortest = prompt_tokens(min((task for each in sets.values() for task in each), key=lambda t: len(t.question)))
    limits = {"engine.context": model.context}
    if job.train.max_length and prompt.role.examples_in_training:
        limits["train.max_length"] = job.train.max_length
    for key, limit in limits.items():
        if shortest >= limit:
            raise UserError(f"{key}: {limit} tokens leave no room to answer; the shortest prompt has {shortest}")

    lengths = PromptLengths(model.context, prompt_tokens, shortest)
    for key, task_set in sets.items():
        if key == VALIDATION_KEY and tasks.validation_is_trained_on:
            tasks.too_long[key] = tasks.too_long[TRAIN_KEY if tasks.train else WARM_START_KEY]
            continue
        tasks.too_long[key] = lengths.too_long(key, task_set, tasks.notes, strict)
        if key not in (TRAIN_KEY, WARM_START_KEY):
            lengths.note_cramped(key, task_set, tasks.notes, job.eval_sampling.max_tokens)
