"""Tells an engine that starts slowly from one that has frozen."""

import asyncio
import time

from reasonray.backends.processes import bytes_moved
from reasonray.backends.ray import nodes

SIGN_OF_LIFE = 2**18  # bytes between two looks; an idle Ray worker moves far fewer


class StartWatch:
    """Downloading, loading and compiling all read, write or take memory, so a start that does none has frozen.

    All of a run's engines share one watch, since each may be waiting for another's download or turn on a GPU.
    """

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds = stall_seconds
        self._last_sign = time.monotonic()

    async def raise_if_frozen(self, node: str, pid: int) -> None:
        """Never returns."""
        before = 0
        self._last_sign = time.monotonic()
        while time.monotonic() - self._last_sign <= self._stall_seconds:
            await asyncio.sleep(self._stall_seconds / 5)
            now = await nodes.run_on(node, bytes_moved, pid)
            if abs(now - before) > SIGN_OF_LIFE:
                self._last_sign = time.monotonic()
            before = now
        raise TimeoutError(f"it has read, written and allocated nothing for {self._stall_seconds:g} s")
