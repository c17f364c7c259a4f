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
    runs: list[RunFolder],
    after: list[RoundSummary],
    before: list[RoundSummary],
    name: str,
    metric: Metric,
    source: str | None = None,
) -> Difference:
    """A group's change on a set, or on one source of it. `after` and `before` have a result for each run."""
    changes = []
    for run, later, earlier in zip(runs, after, before, strict=True):
        later_scores, earlier_scores = _scores([(run, later), (run, earlier)], name, metric, source)
        changes.append(_minus(later_scores, earlier_scores))
    return mean_change(changes)


def between(
    group: list[RunFolder], baseline: list[RunFolder], number: int | None, name: str, metric: Metric
) -> Difference:
    """How much higher one group scores than another on an eval set, in round `number` or else each run's best.

    Where seeds held out different tasks, each run is set against the other job's run on the same ones.
    """

    def fingerprint(run: RunFolder) -> str:
        return run.fingerprints[eval_key(name)]

    def scores(*runs: RunFolder) -> list[dict[str, float]]:
        return _scores([(run, run.round(number)) for run in runs], name, metric)

    if len({fingerprint(run) for run in group + baseline}) == 1:
        by_run = [list(by_task.values()) for by_task in scores(*group, *baseline)]
        return difference(by_run[: len(group)], by_run[len(group) :])

    group = sorted(group, key=fingerprint)
    baseline = sorted(baseline, key=fingerprint)
    if [fingerprint(run) for run in group] != [fingerprint(run) for run in baseline]:
        raise _different_tasks(group, baseline, name)
    return mean_change([_minus(*scores(run, other)) for run, other in zip(group, baseline, strict=True)])


def _different_tasks(group: list[RunFolder], baseline: list[RunFolder], name: str) -> UserError:
    folders = [", ".join(run.store.uri for run in side) for side in (baseline, group)]
    if all(run.job.tasks.eval[name].part for run in group + baseline):
        advice = "Each seed splits `tasks` its own way, so give both jobs the same file and the same seeds"
    else:
        advice = "To score both on one set: reasonray eval RUN --tasks FILE output=DIR, and compare those folders"
    return UserError(f"the eval set '{name}' holds different tasks in {' and '.join(folders)}. {advice}")


def _scores(
    results: list[tuple[RunFolder, RoundSummary]], name: str, metric: Metric, source: str | None = None
) -> list[dict[str, float]]:
    """Each result's metric by task id. A task with an error in any of them has the same value in all."""
    sides = without_errors([task_scores(run.store, run.summary, result, name, source) for run, result in results])
    return [{task: getattr(score, metric) for task, score in side.items()} for side in sides]


def _minus(scores: dict[str, float], baseline: dict[str, float]) -> dict[str, float]:
    return {task: score - baseline[task] for task, score in scores.items()}
