"""Differences in accuracy on the same tasks, with 95% intervals."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from reasonray.results.folder import RunFolder
from reasonray.results.query import task_scores


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float
    verdict: str


def scores(runs: list[RunFolder], number: int | None, name: str) -> np.ndarray:
    """A row for each run and a column for each task."""
    return np.array([list(task_scores(run, run.round(number).round, name).values()) for run in runs])


def gain(runs: list[RunFolder], number: int | None, name: str) -> Difference:
    """Since round 0."""
    return difference(scores(runs, number, name) - scores(runs, 0, name), 0)


def difference(ours: ArrayLike, theirs: ArrayLike) -> Difference:
    """Each side has a row for each seed and a column for each task. Both tasks and seeds count as drawn by chance."""
    sides = [np.atleast_2d(side) for side in (ours, theirs)]
    by_task = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    # One made-up gain and one loss keep a few tasks that all agree from looking certain.
    padded = np.append(by_task, [1, -1])
    parts = [(padded.var(ddof=1) / len(padded), len(padded) - 1)]
    parts += [(_between_seeds(side), len(side) - 1) for side in sides if len(side) > 1]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)  # Welch and Satterthwaite
    reach, mean = stdtrit(freedom, 0.975) * variance**0.5, float(by_task.mean())
    low, high = (float(np.clip(padded.mean() + step, -1, 1)) for step in (-reach, reach))
    verdict = "better" if low > 0 else "worse" if high < 0 else "no evidence of a difference"
    return Difference(mean, min(low, mean), max(high, mean), verdict)


def _between_seeds(side: np.ndarray) -> float:
    """What seeds add to the variance of the mean, beyond the noise that the tasks' variance holds already."""
    seeds, tasks = side.shape
    rest = side - side.mean(axis=0) - side.mean(axis=1, keepdims=True) + side.mean()
    noise = (rest**2).sum() / ((seeds - 1) * max(1, tasks - 1))
    return max(0.0, side.mean(axis=1).var(ddof=1) - noise / tasks) / seeds
