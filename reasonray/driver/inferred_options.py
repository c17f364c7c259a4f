"""Options that an environment takes from the training tasks, such as a schema of their answers.

They become a part of the job, so every worker has them, and so does a later `eval` or `solve` of the run.
"""

from reasonray.config.schema import Job, Plugin, TaskSource
from reasonray.config.task_sources import with_sources
from reasonray.driver.task_sets import TaskSets
from reasonray.envs.base import Extended
from reasonray.envs.runtime.environments import Environments


def infers_options(env: Extended) -> bool:
    return type(env).infer_options is not Extended.infer_options


def with_inferred_options(job: Job, envs: Environments, tasks: TaskSets) -> Job:
    """An environment sees no held-out task, since what it infers may reach a prompt. The job's own options stand.

    `envs` are those that read the `tasks`. Sources whose environments are alike in the job get the same options.
    """
    trained_on = {(task.source, task.id): task for task in tasks.train + tasks.warm_start}
    completed: list[tuple[Plugin, Plugin]] = []
    for source in dict.fromkeys(task.source for task in trained_on.values()):
        env = envs.of(source)
        plugin = envs.plugin(source)
        if infers_options(env) and all(plugin != earlier for earlier, _ in completed):
            own = [task.as_read for task in trained_on.values() if envs.of(task.source) is env]
            completed.append((plugin, Plugin(name=plugin.name, **(env.infer_options(own) | plugin.options))))
    if not completed:
        return job

    def complete(plugin: Plugin) -> Plugin:
        return next((after for before, after in completed if before == plugin), plugin)

    def complete_source(key: str, source: TaskSource) -> TaskSource:
        return source.model_copy(update={"env": complete(source.env)}) if source.env else source

    return with_sources(job.model_copy(update={"env": complete(job.env)}), complete_source)


def uninformed_notes(envs: Environments, tasks: TaskSets) -> list[str]:
    """A note for each eval set whose environment would have inferred options, and has none."""
    trained_with = list(envs.playing(tasks.train + tasks.warm_start).values())
    notes = []
    for name, (first, *_) in tasks.eval.items():
        env = envs.of(first.source)
        plugin = envs.plugin(first.source)
        if infers_options(env) and not plugin.options and env not in trained_with:
            notes.append(f"{name}: {plugin.name} has no options, and no training tasks to infer them from.")
    return notes
