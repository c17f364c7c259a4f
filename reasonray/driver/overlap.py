"""Dividing a run's time among the stages that overlap."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
