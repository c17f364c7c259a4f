"""Differences in score on the same tasks, with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float
    verdict: str


class _Variance(NamedTuple):
    """One independent part of the variance of a mean."""

    value: float
    degrees_of_freedom: int


def difference(scores: ArrayLike, baseline: ArrayLike) -> Difference:
    """The mean of `scores` minus that of `baseline`.

    Each side has a row for each seed and a column for each task. Both tasks and seeds count as drawn by chance.
    """
    sides = [np.atleast_2d(side) for side in (scores, baseline)]
    by_task = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    from_seeds = [_between_seeds(side) for side in sides if len(side) > 1]
    return _interval(float(by_task.mean()), by_task, from_seeds)


def mean_change(by_seed: Sequence[Mapping[str, float]]) -> Difference:
    """The mean of each seed's changes, which are by task id. The seeds may have held out different tasks of a file."""
    first = by_seed[0]
    if all(changes.keys() == first.keys() for changes in by_seed):
        return difference([[changes[task] for task in first] for changes in by_seed], 0)

    by_task: dict[str, list[float]] = {}
    for changes in by_seed:
        for task, change in changes.items():
            by_task.setdefault(task, []).append(change)
    task_means = np.array([fmean(changes) for changes in by_task.values()])

    rows = [np.array(list(changes.values())) for changes in by_seed]
    seed_means = np.array([row.mean() for row in rows])
    noise = fmean(row.var() / len(row) for row in rows)
    between_seeds = max(0.0, seed_means.var(ddof=1) - noise) / len(rows)
    return _interval(float(seed_means.mean()), task_means, [_Variance(between_seeds, len(rows) - 1)])


def _interval(mean: float, by_task: np.ndarray, from_seeds: list[_Variance]) -> Difference:
    """Student's t interval around the mean of the tasks' differences."""
    bound = max(1.0, float(np.abs(by_task).max()))
    # One made-up gain and one loss keep a few tasks that all agree from looking certain.
    padded = np.append(by_task, [bound, -bound])
    from_tasks = _Variance(padded.var(ddof=1) / len(padded), len(padded) - 1)
    parts = [from_tasks, *from_seeds]
    variance = sum(part.value for part in parts)
    # The Welch-Satterthwaite equation.
    degrees_of_freedom = variance**2 / sum(part.value**2 / part.degrees_of_freedom for part in parts)
    half_width = stdtrit(degrees_of_freedom, 0.975) * variance**0.5
    centre = mean * len(by_task) / len(padded)
    low = float(max(centre - half_width, -bound))
    high = float(min(centre + half_width, bound))
    verdict = "no evidence of a difference"
    if low > 0:
        verdict = "better"
    elif high < 0:
        verdict = "worse"
    return Difference(mean, min(low, mean), max(high, mean), verdict)


def _between_seeds(side: np.ndarray) -> _Variance:
    """What seeds add to the variance of the mean, beyond the noise that the tasks' variance holds already."""
    seeds, tasks = side.shape
    residuals = side - side.mean(axis=0) - side.mean(axis=1, keepdims=True) + side.mean()
    noise = (residuals**2).sum() / ((seeds - 1) * max(1, tasks - 1))
    between_seeds = max(0.0, side.mean(axis=1).var(ddof=1) - noise / tasks)
    return _Variance(between_seeds / seeds, seeds - 1)
