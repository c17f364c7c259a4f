"""From a job to all that a run needs of it: its method, tasks and models, checked before any weights are loaded."""

import functools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from jinja2 import TemplateError

from reasonray.config.generating import without_training
from reasonray.config.schema import SERVED_MODEL, Job, Role
from reasonray.config.shipping import pack_plugin
from reasonray.config.task_sources import TRAIN_KEY, WARM_START_KEY, by_key, envs_in_use, named_plugins, task_sources
from reasonray.config.training import Lora
from reasonray.core.errors import UserError, describe, first_line
from reasonray.core.records import GENERATOR, Policy, Task, derive_seed
from reasonray.driver.chat_checks import chat_notes, tool_notes
from reasonray.driver.chat_models import chat_models
from reasonray.driver.fingerprints import fingerprints
from reasonray.driver.first_adapters import FirstAdapter, find_adapter, stored_rank
from reasonray.driver.inferred_options import uninformed_notes, with_inferred_options
from reasonray.driver.long_prompts import check_lengths
from reasonray.driver.method_checks import checked_roles, configured, unused_by_grpo
from reasonray.driver.quantization_checks import check_quantization
from reasonray.driver.task_sets import TaskSets, read_sets
from reasonray.envs.runtime.environments import Environments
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
from reasonray.tasks.mixing import Mixture, tasks_by_source
from reasonray.tasks.prompt import Prompt, with_worked_examples

NEW_MODEL = "models/initial"  # where a run keeps the model of its `architecture`, for every node to read
TOKENIZER_TASKS = 10_000  # of each source, the warm-start tasks that a new model's tokenizer is trained on
UNSPLIT = "the tasks that are split"  # their fingerprint, by which runs of different seeds are known as one job

Prompts = Callable[[str | None, str], Prompt]  # for a source's key and a role


@dataclass(frozen=True)
class Prepared:
    """A job, with everything that it names found and checked."""

    job: Job  # with the environment's and the method's defaults
    method: Method
    envs: Environments
    models: dict[str, Model]  # by role
    chat_models: dict[str, Model]  # see `Setup`
    policies: dict[str, Policy]  # by role, before any training
    first_adapters: dict[str, FirstAdapter]  # by role, those that the job names
    sources: dict[str, bytes]  # of plug-in files, by their keys in the job
    tasks: TaskSets
    prompt: str  # the first task's, as the generator will see it

    @property
    def setup(self) -> Setup:
        return Setup(self.job, self.models, self.sources, self.envs.judges, self.chat_models, self.envs.opened_alike)

    def judge_policies(self, tasks: Sequence[Task]) -> dict[str, Policy]:
        """The frozen roles that a stage needs to score these tasks. Nothing judges the question of `solve`."""
        if all(task.unlabelled for task in tasks):
            return {}
        return {role: self.policies[role] for env in self.envs.playing(tasks).values() for role in env.judges}

    @property
    def start(self) -> Policy:
        """The generator's weights before any training."""
        return self.policies[GENERATOR]

    @property
    def trained(self) -> Sequence[str]:
        """The roles that the job trains."""
        by_warm_start = [GENERATOR] if self.job.warm_start else []
        by_method = self.method.trains if self.job.last_round and not self.job.generate else []
        return [*by_warm_start, *by_method]

    @cached_property
    def shapes(self) -> dict[Weights, Shape | None]:
        """The sizes of the models that the job loads."""
        from reasonray.models.shapes import find_shape

        loaded = {model.weights for model in self.models.values() if not model.endpoint}
        adapted = {self.models[role].weights for role in self.trained if self.job.has_series or not self.job.train.full}
        targets = self.job.train.lora.targets
        return {weights: find_shape(weights, targets if weights in adapted else None) for weights in loaded}

    @cached_property
    def lora_rank(self) -> int:
        """The largest that engines must serve. An adapter that a role begins from keeps its own."""
        copies = {adapter.name: str(adapter.copy) for adapter in self.first_adapters.values() if adapter.copy}
        first = [copies.get(policy.adapter, policy.adapter) for policy in self.policies.values() if policy.adapter]
        return max([self.job.train.lora.rank, *map(stored_rank, first)])

    @cached_property
    def mixture(self) -> Mixture:
        weights = {key: source.weight for key, source in by_key(TRAIN_KEY, self.job.tasks.train).items()}
        return Mixture(tasks_by_source(self.tasks.train), weights, self.job.seed)

    def round_tasks(self, number: int) -> list[Task]:
        return self.window(number, self.job.tasks_per_round, "tasks")

    def window(self, number: int, size: int | None, use: str) -> list[Task]:
        """Successive windows on one shuffle of the training tasks, so that every task gets its turn.

        Several sources each have a shuffle, and a share of every window: by their weights, or else by their sizes.
        """
        tasks = self.tasks.train
        if self.mixture.is_mixed:
            return self.mixture.window(number, size, use)
        if not size or size >= len(tasks):
            return tasks
        shuffled = random.Random(derive_seed(self.job.seed, use)).sample(tasks, len(tasks))
        return [shuffled[i % len(tasks)] for i in range((number - 1) * size, number * size)]

    def prompt_of(self, task: Task) -> str:
        """As the generator will see it."""
        return _render(self.envs, self.models[GENERATOR], Prompt.of(self.job, task.source, GENERATOR), task)

    def fingerprints(self) -> dict[str, str]:
        """What the job's names refer to, which a resumed run must find unchanged."""
        sets = self.tasks.by_key()
        if self.tasks.chats or self.tasks.pairs:
            sets[WARM_START_KEY] = [*self.tasks.demonstrations, *self.tasks.pairs]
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
    notes: list[str] = []
    if job.generate:
        job, notes = without_training(job)
    envs = Environments(job)
    method = build_method(job.method)
    tasks = read_sets(job, envs, run_format)
    tasks.notes += notes + uninformed_notes(envs, tasks)
    if (informed := with_inferred_options(job, envs, tasks)) != job:
        job = informed
        envs = Environments(job)
    return prepare_for(job, envs, method, tasks, weights or {}, run_format, remote=remote)


def prepare_for(
    job: Job,
    envs: Environments,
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
    job, method = configured(job, method, envs, tasks.train)
    roles = checked_roles(job, method, envs, tasks.train)
    prompts = functools.cache(functools.partial(Prompt.of, job))
    every_task = [task for group in tasks.by_key().values() for task in group]
    chats = tasks.chats + tasks.pairs
    if chats and not every_task:
        raise UserError("tasks.eval is missing; a warm start from conversations needs tasks to be measured on")
    if not every_task:
        raise UserError("tasks: names no tasks to train on or to evaluate")
    _check_templates(prompts, roles, every_task)

    name = job.model
    if job.architecture is not None:
        name = str(build_model(job.architecture, _warm_texts(envs, prompts, tasks), job.seed))
    models = _find_models(job, name, roles)
    tasks.notes.extend(chat_notes(job, envs.playing(tasks.train).values(), models))
    openings = [envs.opening(first) for first, *_ in tasks_by_source(every_task).values()]
    openings += [chat.opening for chat in chats]
    players = {role: model for role, model in models.items() if role not in envs.judges}
    tasks.notes.extend(tool_notes(job, openings, players))
    tasks.notes.extend(unused_by_grpo(job))
    generator = models[GENERATOR]

    def prompt_tokens(task: Task) -> int:
        return len(generator.renderer.encode(_render(envs, generator, prompts(task.source, GENERATOR), task)))

    check_lengths(job, tasks, generator.context, prompt_tokens, strict=run_format > 1)
    if job.evaluation.samples > 1 and not job.evaluation.temperature:
        tasks.notes.append("evaluation.temperature is 0, so a task's answers will all be the same.")

    first_adapters = _first_adapters(job, models, weights, remote)
    prepared = Prepared(
        job=job,
        method=method,
        envs=envs,
        models=models,
        chat_models=chat_models(job, generator, chats, tasks.notes),
        policies=_first_policies(job, list(models), weights, first_adapters),
        first_adapters=first_adapters,
        sources={key: pack_plugin(plugin) for key, plugin in named_plugins(job).items()},
        tasks=tasks,
        prompt=_render(envs, generator, prompts(every_task[0].source, GENERATOR), every_task[0]),
    )
    for role in prepared.trained:
        if job.role(role).endpoint:
            raise UserError(
                f"roles.{role}.endpoint: this job trains the {role}, and a role on an endpoint cannot be trained; "
                "`reasonray generate` makes data with it, and trains nothing"
            )
    check_quantization(job, models, prepared.trained)
    tasks.notes.extend(prepared.mixture.notes(job.tasks_per_round))
    if job.env not in (Job.model_fields["env"].default, *envs_in_use(job).values()):
        tasks.notes.append(f"env: {job.env.name} plays no task, since every source has its own environment.")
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


def _warm_texts(envs: Environments, prompts: Prompts, tasks: TaskSets) -> Iterator[str]:
    for chat in (tasks.chats + tasks.pairs)[:TOKENIZER_TASKS]:
        yield from (message["content"] for message in chat.messages)
    for source, own in tasks_by_source(tasks.warm_start).items():
        for task in own[:TOKENIZER_TASKS]:
            yield from (message["content"] for message in prompts(source, GENERATOR).ask(task, envs.opening(task)))
            yield from demonstration(task)


def _find_models(job: Job, name: str, roles: list[str]) -> dict[str, Model]:
    """By role. `name` is the job's own model, and roles that have none of their own share one object."""
    by_key: dict[str, Model] = {}
    for role in roles:
        key = job.model_key(role)
        settings = job.role(role)
        if settings.endpoint:
            by_key[key] = served_model(settings.endpoint)
        elif name == SERVED_MODEL and not settings.model:
            raise UserError(f"roles.{role}: the job has no `model`, so give this role a `model` or an `endpoint`")
        elif key not in by_key:
            revision = settings.revision if settings.model else job.revision
            by_key[key] = find_model(job, key, settings.model or name, revision)
    return {role: by_key[job.model_key(role)] for role in roles}


def _render(envs: Environments, model: Model, prompt: Prompt, task: Task) -> str:
    try:
        opening = prompt.ask(task, envs.opening(task))
        return model.renderer.render(with_worked_examples(opening, prompt.worked_examples))
    except TemplateError as error:
        raise UserError(f"model: its chat template refuses the prompt: {first_line(error)}") from None
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{envs.key(task.source)}: opening task '{task.id}' raised {describe(error)}") from error


def _check_templates(prompts: Prompts, roles: list[str], tasks: list[Task]) -> None:
    """Fill each template that the job sets with every task, since one may lack a column."""
    for source, own in tasks_by_source(tasks).items():
        for role in roles:
            prompt = prompts(source, role)
            if prompt.role.template != Role().template:
                for task in own:
                    prompt.question(task, task.question)


def _check_demonstrations(job: Job, tasks: list[Task]) -> None:
    for task in tasks:
        if not demonstration(task):
            where = f"task '{task.as_read.id}' of {task_sources(job)[str(task.source)].path}"
            raise UserError(f"warm_start: {where} has no `response` or `solution` to imitate")
