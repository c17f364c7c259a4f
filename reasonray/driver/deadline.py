"""`max_hours`: how many tasks the next round can take, judging by the last one."""

import json

from reasonray.core.records import Task
from reasonray.driver.run import Run
from reasonray.evaluation.summary import Summary
from reasonray.store.manifests import round_name

MARGIN = 1.15  # estimates are taken this much longer


def tasks_in_time(run: Run, summary: Summary) -> list[Task]:
    """The next round's tasks: all, fewer, or none. A round that has begun keeps its size."""
    job, number = run.prepared.job, len(summary.rounds)
    tasks, folder = run.prepared.round_tasks(number), f"allocations/{round_name(number)}"
    record = f"{folder}/.size.json"
    if run.store.exists(record):
        return tasks[: json.loads(run.store.read(record))["tasks"]]
    if job.max_hours is None or run.store.exists(folder):
        return tasks
    seconds = 3600 * job.max_hours - sum(result.seconds for result in summary.rounds)
    count = affordable(summary, seconds, job.sampling.samples, cumulative=job.train.data == "all")
    if count >= len(tasks):
        return tasks
    if count < 1 or run.store.exists(f"allocations/{round_name(number - 1)}/.size.json"):  # that was the last
        return []
    run.store.write(record, json.dumps({"tasks": int(count)}).encode())
    run.display.note(f"Round {number} takes {int(count)} of {len(tasks)} tasks, to end within max_hours.")
    return tasks[: int(count)]


def affordable(summary: Summary, seconds: float, samples: int, cumulative: bool) -> float:
    last = summary.rounds[-1]
    evals = [stage for stage in last.stages if stage.evaluates and not stage.before_warm_start]
    fixed = sum(stage.seconds for stage in evals)
    if last.round == 0:
        # Nothing is known but evaluation's pace. Training is taken to cost as much as sampling.
        per_task = 2 * samples * fixed / max(1, sum(sum(stage.outcomes.values()) for stage in evals))
    else:
        training = sum(stage.seconds for stage in last.stages if stage.loss is not None)
        trained = sum(stage.examples for stage in last.stages if stage.loss is not None)
        tasks = max(stage.tasks for stage in last.stages if not stage.evaluates)
        per_task = (last.seconds - fixed - training) / tasks + training / max(1, trained) * last.examples / tasks
        fixed += training if cumulative else 0  # the earlier examples are trained on again
    spare = seconds / MARGIN - fixed
    return spare / per_task if per_task else float("inf") if spare > 0 else 0
