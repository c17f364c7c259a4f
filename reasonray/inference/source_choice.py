"""`--source`: tasks that come from outside a job are posed and graded as those of one of its sources."""

from collections.abc import Sequence
from dataclasses import replace

from reasonray.config.schema import Job
from reasonray.config.task_sources import ENV_KEY, TRAIN_KEY, by_key, envs_in_use, for_source, task_sources
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import eval_key
from reasonray.inference.target import Target


def as_source(target: Target, name: str | None, overrides: Sequence[str]) -> Target:
    """The target with one source's environment, prompt and limits as its job's own.

    Without a `name` the job's settings stand, unless the `overrides` bring tasks to an environment that no source used.
    """
    job = target.job_with_sources()
    keys = _keys_by_name(job)
    if name is not None:
        if name not in keys:
            hint = suggest(name, keys) if keys else "it has no named source or eval set"
            raise UserError(f"--source: the job has no '{name}'; {hint}")
        return _with_settings_of(target, job, keys[name])

    names_env = any(override.partition("=")[0] in ("env", "env.name") for override in overrides)
    if names_env or ENV_KEY in envs_in_use(job) or ENV_KEY not in envs_in_use(target.job(overrides)):
        return target
    if TRAIN_KEY in task_sources(job):  # it is the only one
        return _with_settings_of(target, job, TRAIN_KEY)
    raise UserError(f"--source: each of the job's sources has its own environment; name one of: {', '.join(keys)}")


def _keys_by_name(job: Job) -> dict[str, str]:
    training = {source.name: key for key, source in by_key(TRAIN_KEY, job.tasks.train).items() if source.name}
    return training | {name: eval_key(name) for name in job.tasks.eval if name not in training}


def _with_settings_of(target: Target, job: Job, key: str) -> Target:
    raw = for_source(job, key).model_dump(mode="json", exclude_unset=True)  # or its method could not give it defaults
    # An environment may infer its options from the training source. No other source belongs to this job.
    training = by_key(TRAIN_KEY, job.tasks.train).get(key)
    raw["tasks"] = {"train": training.model_dump(mode="json")} if training else {}
    return replace(target, source=raw)
