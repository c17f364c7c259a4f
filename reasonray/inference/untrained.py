"""A job that is scored or asked without being run still words its prompts as its run would."""

from collections.abc import Sequence

from reasonray.config.load import load_job
from reasonray.config.schema import Job
from reasonray.config.task_sources import task_sources
from reasonray.driver.inferred_options import infers_options, with_inferred_options
from reasonray.driver.task_sets import read_sets
from reasonray.envs.runtime.environments import Environments
from reasonray.inference.target import Target
from reasonray.store.manifests import FORMAT


def as_its_run_would_be(target: Target, job: Job, overrides: Sequence[str]) -> Job:
    """With the options that its environments would infer. Only if one infers any are the training tasks read."""
    if target.run:  # it has stored them
        return job
    envs = Environments(job)
    if not any(infers_options(envs.of(source)) for source in [None, *task_sources(job)]):
        return job
    whole = load_job(target.source, ["rounds=0", *overrides])
    if not (whole.tasks.train or whole.warm_start):
        return job
    envs = Environments(whole)
    return with_inferred_options(job, envs, read_sets(whole, envs, FORMAT))
