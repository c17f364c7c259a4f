"""A job's sources of tasks, each under its key, and what a source sets for its own tasks in place of the job."""

from collections.abc import Callable, Iterable
from typing import Any

from reasonray.config.built_ins import parts_of
from reasonray.config.schema import Job, Plugin, Sampling, Sources, TaskSource
from reasonray.core.records import GENERATOR, VALIDATION_KEY, Task, eval_key

TRAIN_KEY = "tasks.train"
WARM_START_KEY = "warm_start.tasks"
ENV_KEY = "env"  # of the job's own environment

_PROMPT_KEYS = ("system", "template", "examples")  # that a source shares with a role
_LIMIT_KEYS = ("max_tokens", "stop")  # that a source shares with `sampling` and `evaluation`
TASK_SETTINGS = ("env", *_PROMPT_KEYS, *_LIMIT_KEYS)  # how a source's tasks are posed and graded


def by_key(set_key: str, given: Sources) -> dict[str, TaskSource]:
    """The sources of one set. Where it has several, a source's key ends with its name, as `tasks.train.sums` does."""
    if given is None:
        return {}
    sources = given if isinstance(given, list) else [given]
    if len(sources) == 1:
        return {set_key: sources[0]}
    return {f"{set_key}.{source.name}": source for source in sources}


def task_sources(job: Job) -> dict[str, TaskSource]:
    """Every source, by the key that its tasks have as their `source`."""
    sources = by_key(TRAIN_KEY, job.tasks.train) | by_key(VALIDATION_KEY, job.tasks.validation)
    sources |= {eval_key(name): source for name, source in job.tasks.eval.items()}
    if job.warm_start:
        sources |= by_key(WARM_START_KEY, job.warm_start.tasks)
    return sources


def with_sources(job: Job, change: Callable[[str, TaskSource], TaskSource]) -> Job:
    """The job with `change(key, source)` in place of each source."""

    def changed(set_key: str, given: Sources) -> Sources:
        sources = [change(key, source) for key, source in by_key(set_key, given).items()]
        return sources if isinstance(given, list) else next(iter(sources), None)

    sets = {
        "train": changed(TRAIN_KEY, job.tasks.train),
        "validation": changed(VALIDATION_KEY, job.tasks.validation),
        "eval": {name: change(eval_key(name), source) for name, source in job.tasks.eval.items()},
    }
    updates: dict[str, Any] = {"tasks": job.tasks.model_copy(update=sets)}
    if job.warm_start and job.warm_start.tasks:
        warm_tasks = changed(WARM_START_KEY, job.warm_start.tasks)
        updates["warm_start"] = job.warm_start.model_copy(update={"tasks": warm_tasks})
    return job.model_copy(update=updates)


def named_envs(job: Job) -> dict[str, Plugin]:
    """The job's environment and each source's own, by their keys, such as `tasks.train.sums.env`."""
    own = {f"{key}.env": source.env for key, source in task_sources(job).items() if source.env}
    return {ENV_KEY: job.env} | own


def named_plugins(job: Job) -> dict[str, Plugin]:
    """The environments, the plug-ins among their options, and the method, by their keys."""
    envs = named_envs(job)
    parts = {f"{key}.{option}": part for key, env in envs.items() for option, part in env_parts(env).items()}
    return envs | parts | {"method": job.method}


def env_parts(env: Plugin) -> dict[str, Plugin]:
    """The plug-ins among an environment's options."""
    return {option: Plugin.model_validate(env.options[option]) for option in parts_of(dict(env))}


def env_keys(job: Job) -> dict[str, str]:
    """By each source's key, the key of its environment."""
    return {key: f"{key}.env" if source.env else ENV_KEY for key, source in task_sources(job).items()}


def envs_in_use(job: Job) -> dict[str, Plugin]:
    """The environments that play some source, by their keys. With no source, as under `solve`, that is the job's."""
    named = named_envs(job)
    return {key: named[key] for key in env_keys(job).values()} or {ENV_KEY: job.env}


def env_names(job: Job) -> list[str]:
    """Of the environments that the job trains in, or if it trains on nothing, of those that it is scored in."""
    sources = by_key(TRAIN_KEY, job.tasks.train) or task_sources(job)
    envs = [source.env or job.env for source in sources.values()] or [job.env]
    return list(dict.fromkeys(env.name for env in envs))


def longest_reply(job: Job) -> int:
    """The highest token limit of the training tasks."""
    limits = [source.max_tokens or job.sampling.max_tokens for source in by_key(TRAIN_KEY, job.tasks.train).values()]
    return max(limits, default=job.sampling.max_tokens)


def for_source(job: Job, key: str | None) -> Job:
    """The job as it applies to the tasks of one source: with that source's environment, prompt and limits."""
    source = task_sources(job).get(key or "")
    if source is None:  # the task was not read from a source, as the question that `solve` is asked
        return job
    updates: dict[str, Any] = {}
    if source.env:
        updates["env"] = source.env
    if prompt := _given(source, _PROMPT_KEYS):
        updates["roles"] = job.roles | {GENERATOR: job.role(GENERATOR).model_copy(update=prompt)}
    if limits := _given(source, _LIMIT_KEYS):
        updates["sampling"] = job.sampling.model_copy(update=limits)
        updates["evaluation"] = job.evaluation.model_copy(update=limits)
    return job.model_copy(update=updates)


def sampling_for(job: Job, key: str | None, sampling: Sampling) -> Sampling:
    """A stage's settings, with the limits of one source."""
    source = task_sources(job).get(key or "")
    return sampling.model_copy(update=_given(source, _LIMIT_KEYS)) if source else sampling


def max_tokens_of(job: Job, tasks: Iterable[Task], sampling: Sampling) -> int:
    """The highest token limit that any of these tasks has in a stage with these settings."""
    sources = {task.source for task in tasks}
    return max((sampling_for(job, source, sampling).max_tokens for source in sources), default=sampling.max_tokens)


def prompt_key(job: Job, key: str | None, role: str, setting: str) -> str:
    """Where the job sets a part of a role's prompt for one source, such as `roles.generator.template`."""
    source = task_sources(job).get(key or "")
    is_own = role == GENERATOR and source is not None and getattr(source, setting) is not None
    return f"{key}.{setting}" if is_own else f"roles.{role}.{setting}"


def own_settings(job: Job) -> dict[str, Any]:
    """What the sources set for their own tasks, by dotted key. Unlike a source's path, these are part of a run."""
    settings: dict[str, Any] = {}
    for key, source in task_sources(job).items():
        given = _given(source, ("weight", *TASK_SETTINGS))
        settings |= {f"{key}.{name}": value for name, value in given.items()}
    return settings


def _given(source: TaskSource, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names if getattr(source, name) is not None}
