"""Differences between groups of runs, paired by task. A group is one job under several seeds."""

from typing import Literal

from reasonray.core.errors import UserError
from reasonray.core.records import eval_key
from reasonray.evaluation.gains import task_scores, without_errors
from reasonray.evaluation.paired import Difference, difference, mean_change
from reasonray.evaluation.summary import RoundSummary
from reasonray.results.folder import RunFolder

Metric = Literal["accuracy", "reward"]


def gain(
    runs: list[RunFolder], after: list[RoundSummary], before: list[RoundSummary], name: str, metric: Metric
) -> Difference:
    """`after` and `before` have a result for each run."""
    changes = []
    for run, later, earlier in zip(runs, after, before, strict=True):
        changes.append(_minus(*_scores([(run, later), (run, earlier)], name, metric)))
    return mean_change(changes)


def between(
    ours: list[RunFolder], theirs: list[RunFolder], number: int | None, name: str, metric: Metric
) -> Difference:
    """Where seeds held out different tasks, each run is set against the other job's run on the same ones."""

    def tasks(run: RunFolder) -> str:
        return run.fingerprints[eval_key(name)]

    def scores(*runs: RunFolder) -> list[dict[str, float]]:
        return _scores([(run, run.round(number)) for run in runs], name, metric)

    if len({tasks(run) for run in ours + theirs}) == 1:
        by_run = [list(each.values()) for each in scores(*ours, *theirs)]
        return difference(by_run[: len(ours)], by_run[len(ours) :])
    ours, theirs = sorted(ours, key=tasks), sorted(theirs, key=tasks)
    if list(map(tasks, ours)) != list(map(tasks, theirs)):
        folders = " and ".join(", ".join(run.store.uri for run in side) for side in (theirs, ours))
        advice = "To score both on one set: reasonray eval RUN --tasks FILE output=DIR, and compare those folders"
        if all(run.job.tasks.eval[name].part for run in ours + theirs):
            advice = "Each seed splits `tasks` its own way, so give both jobs the same file and the same seeds"
        raise UserError(f"the eval set '{name}' holds different tasks in {folders}. {advice}")
    return mean_change([_minus(*scores(one, other)) for one, other in zip(ours, theirs, strict=True)])


def _scores(results: list[tuple[RunFolder, RoundSummary]], name: str, metric: Metric) -> list[dict[str, float]]:
    """Of results that are set against one another."""
    sides = without_errors([task_scores(run.store, result, name) for run, result in results])
    return [{task: getattr(score, metric) for task, score in side.items()} for side in sides]


def _minus(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
    return {task: score - theirs[task] for task, score in ours.items()}
