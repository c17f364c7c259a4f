"""Stages that run at the same time: waiting for them, and dividing the time among them."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


async def together(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Their results, in order. The first failure cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__
    return [task.result() for task in tasks]


class SharedClock:
    """Each second is divided equally among the stages that run in it, so that their times add up to the run's."""

    def __init__(self) -> None:
        self._running = 0
        self._read_at = time.monotonic()
        self._share = 0.0  # that a stage would have by now, had it always been running

    @contextmanager
    def timing(self) -> Iterator[Callable[[], float]]:
        """Yields a function that gives a stage's seconds so far."""
        began = self._read()
        self._running += 1
        try:
            yield lambda: self._read() - began
        finally:
            self._read()
            self._running -= 1

    def _read(self) -> float:
        now = time.monotonic()
        if self._running:
            self._share += (now - self._read_at) / self._running
        self._read_at = now
        return self._share
