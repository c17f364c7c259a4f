"""`grade --job`: the verdicts of a job's judge on replies that rows already hold."""

from collections.abc import Iterator
from dataclasses import replace

from reasonray.config.schema import Source
from reasonray.config.task_sources import ENV_KEY
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.judge_trials import judge_stored_reply
from reasonray.driver.prepare import prepare_for
from reasonray.driver.task_sets import TaskSets, env_name
from reasonray.envs.runtime.environments import Environments
from reasonray.envs.runtime.grading import grade_rows
from reasonray.envs.runtime.read import read_for
from reasonray.evaluation.agreement import agreement
from reasonray.inference.source_choice import as_source
from reasonray.inference.target import Target
from reasonray.inference.workspace import Workspace
from reasonray.methods.load import build_method
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_stage

ROWS = "rows"  # the name of their set

# A row that cannot be judged is reported as an `error`, and the others still get their verdicts.
_OVERRIDES = ("tasks.eval=null", "evaluation.procedures=[]", "limits.max_error_share=1")


def grade_with_job(
    job_file: str, source: Source, workers: int, seconds: float | None, source_name: str | None = None
) -> Iterator[tuple[Task, Verdict]]:
    """Each row with its verdict from the job's `env`, or from that of the job's source of this name, in order."""
    workspace = Workspace()
    limit = [f"limits.step_seconds={seconds}"] if seconds else []
    overrides = [workspace.override, *_OVERRIDES, *limit]
    job = as_source(Target(job_file), source_name, overrides).job(overrides)
    envs = Environments(job)
    rows = read_for(envs.of(ENV_KEY), source, graded=True)
    if not envs.of(ENV_KEY).judges:
        yield from grade_rows(job.env, rows, workers, job.limits.step_seconds)
        return

    # Rows may share an id, and a stage's tasks may not.
    named = [replace(row, source=ROWS, env=env_name(job.env)) for row in rows]
    tasks = [row.mixed_in(str(number)) for number, row in enumerate(named, 1)]
    prepared = prepare_for(job, envs, build_method(job.method), TaskSets(eval={ROWS: tasks}), {})
    with workspace.open(prepared, None) as session:
        run = session.run
        inputs = StageInputs(tasks, {}, job.eval_sampling)
        stage = session.complete(explore(run, Stage(round=0, name="grade", kind="explore"), judge_stored_reply, inputs))
        episodes = read_stage(run.store, stage)
        by_id = {episode.task_id: episode for episode in episodes if episode.outcome != Outcome.UNGRADED}
        if stage.tally.judge_confusion.n:
            run.display.note(f"The judge against the labels: {agreement(stage.tally.judge_confusion)}")
    for row, task in zip(rows, tasks, strict=True):
        episode = by_id[task.id]
        yield row, Verdict(episode.reward, episode.outcome, episode.feedback, metrics=episode.metrics)
