"""`max_hours`: how many tasks or seconds the next round can take, judging by the last one."""

import json

from reasonray.config.training import Train
from reasonray.core.records import Task
from reasonray.driver.replay import earlier_examples
from reasonray.driver.run import Run
from reasonray.evaluation.summary import StageSummary, Summary
from reasonray.store.files import Store
from reasonray.store.manifests import round_name
from reasonray.store.progress import has_begun

MARGIN = 1.15  # estimates are taken this much longer


def tasks_in_time(run: Run, summary: Summary, number: int) -> list[Task]:
    """The next round's tasks: all, fewer, or none. A round that has begun keeps its size."""
    job = run.job
    tasks = run.prepared.round_tasks(number)
    if size := recorded_size(run.store, number):
        return tasks[:size]
    if job.max_hours is None or has_begun(run.store, number):
        return tasks

    affordable = _affordable_tasks(summary, _seconds_left(job.max_hours, summary), job.sampling.samples, job.train)
    if affordable >= len(tasks):
        return tasks
    if affordable < 1 or recorded_size(run.store, number - 1):  # a shortened round is the last
        return []
    size = int(affordable)
    record_size(run.store, number, size)
    run.display.note(f"Round {number} takes {size} of {len(tasks)} tasks, to end within max_hours.")
    return tasks[:size]


def seconds_for_steps(run: Run, summary: Summary) -> float | None:
    """How long the steps of the next round's series may take, and still leave time for its evaluation."""
    if run.job.max_hours is None:
        return None
    return _seconds_left(run.job.max_hours, summary) - MARGIN * sum(stage.seconds for stage in _evaluations(summary))


def record_size(store: Store, number: int, tasks: int) -> None:
    """Commit how many tasks a round takes, where that depends on how the run has gone."""
    store.write(_size_file(number), json.dumps({"tasks": tasks}).encode())


def recorded_size(store: Store, number: int) -> int | None:
    file = _size_file(number)
    return json.loads(store.read(file))["tasks"] if store.exists(file) else None


def _seconds_left(max_hours: float, summary: Summary) -> float:
    return 3600 * max_hours - sum(result.seconds for result in summary.rounds)


def _evaluations(summary: Summary) -> list[StageSummary]:
    """The last round's, as far as every round has them."""
    stages = summary.rounds[-1].stages
    return [stage for stage in stages if stage.evaluates and not (stage.before_warm_start or stage.role)]


def _size_file(number: int) -> str:
    return f"allocations/{round_name(number)}/.size.json"


def _affordable_tasks(summary: Summary, seconds: float, samples: int, settings: Train) -> float:
    """How many tasks fit in so many seconds."""
    last = summary.rounds[-1]
    evaluations = _evaluations(summary)
    fixed_seconds = sum(stage.seconds for stage in evaluations)
    if last.round == 0:
        # Nothing is known but evaluation's pace. Training is taken to cost as much as sampling.
        episodes = sum(stage.episodes for stage in evaluations)
        seconds_per_task = 2 * samples * fixed_seconds / max(1, episodes)
    else:
        trainings = [stage for stage in last.stages if stage.loss is not None]
        training_seconds = sum(stage.seconds for stage in trainings)
        sampling_seconds = last.seconds - fixed_seconds - training_seconds
        seconds_per_example = training_seconds / max(1, sum(stage.examples for stage in trainings))
        tasks = max(stage.tasks for stage in last.stages if not stage.evaluates)
        seconds_per_task = sampling_seconds / tasks + seconds_per_example * last.examples / tasks
        earlier = sum(stage.examples for stage in trainings)
        fixed_seconds += seconds_per_example * earlier_examples(settings, earlier, last.examples)

    spare_seconds = seconds / MARGIN - fixed_seconds
    if seconds_per_task:
        return spare_seconds / seconds_per_task
    return float("inf") if spare_seconds > 0 else 0
