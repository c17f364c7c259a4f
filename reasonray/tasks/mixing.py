"""Tasks of several sources: telling them apart, and taking from each the share that its weight gives it."""

import heapq
import itertools
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from reasonray.core.records import Task, derive_seed

T = TypeVar("T", bound=Task)


def tasks_by_source(tasks: Iterable[T]) -> dict[str, list[T]]:
    """By the job's key for each source, in the order in which they first come."""
    by_source: dict[str, list[T]] = {}
    for task in tasks:
        by_source.setdefault(task.source or "", []).append(task)
    return by_source


class Mixture:
    """The training sources, each with its weight. Where none has one, they weigh as much as they have tasks."""

    def __init__(self, sources: Mapping[str, list[Task]], weights: Mapping[str, float | None], seed: int) -> None:
        """Both are by the sources' keys."""
        self.is_mixed = len(sources) > 1
        self._sources = sources
        is_weighted = any(weights.values())
        self._weights = {key: (weights[key] or 1) if is_weighted else len(tasks) for key, tasks in sources.items()}
        self._seed = seed
        self._shuffles: dict[str, list[list[Task]]] = {}  # by use

    def window(self, number: int, size: int | None, use: str) -> list[Task]:
        if use not in self._shuffles:
            self._shuffles[use] = [
                random.Random(derive_seed(self._seed, use, key)).sample(tasks, len(tasks))
                for key, tasks in self._sources.items()
            ]
        return mixed_window(self._shuffles[use], list(self._weights.values()), number, size)

    def notes(self, size: int | None) -> list[str]:
        """For the user, if the weights make a round of this size smaller."""
        if not self.is_mixed:
            return []
        available = sum(map(len, self._sources.values()))
        taken = len(self.window(1, size, "tasks"))
        if taken >= min(size or available, available):
            return []
        scarcest = min(self._sources, key=lambda key: len(self._sources[key]) / self._weights[key])
        return [
            f"{scarcest} has {len(self._sources[scarcest]):,} tasks, so to keep the weights a round takes {taken:,} "
            f"of all {available:,}. Later rounds go on with the others."
        ]


def mixed_window(sources: Sequence[list[Task]], weights: Sequence[float], number: int, size: int | None) -> list[Task]:
    """Window `number`, counted from 1, on an endless sequence that goes round each source at the pace of its weight.

    So a share that is less than one task of a window is made up over the next ones, and any first part of a window has
    the shares too. A window holds no task twice, so it is smaller than `size` if a source has too few for its share.
    """
    total = sum(weights)
    shares = [weight / total for weight in weights]
    largest = min(len(tasks) / share for tasks, share in zip(sources, shares, strict=True))
    size = math.floor(min(size or largest, largest) + 1e-6)  # rounding must not cost a task
    start = (number - 1) * size

    window: dict[str, Task] = {}
    for source, turn in itertools.islice(_turns(shares, start), size):
        task = sources[source][turn % len(sources[source])]
        window[task.id] = task
    return list(window.values())


def _turns(shares: Sequence[float], start: int) -> Iterator[tuple[int, int]]:
    """From place `start` of the sequence on: whose turn it is, and how many turns that source has had.

    This is Sainte-Laguë's method: turn k of a source is due at time (k + 1/2) / share, and the earliest goes first.
    """

    def turns_of(source: int, first: int) -> Iterator[tuple[float, int, int]]:
        for turn in itertools.count(first):
            yield (turn + 0.5) / shares[source], source, turn

    # The turns that are due by a time number that time, give or take a half for each source. So most can be skipped.
    time = max(0, start - len(shares))
    skipped = [math.floor(time * share + 0.5) for share in shares]
    merged = heapq.merge(*(turns_of(source, first) for source, first in enumerate(skipped)))
    for _, source, turn in itertools.islice(merged, start - sum(skipped), None):
        yield source, turn
