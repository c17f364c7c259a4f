"""What a worker's processes show from outside: their memory, signs of life, and the error that ended a child."""

import asyncio
import contextlib
import re
import time
from pathlib import Path

import psutil
import ray

from reasonray.backends.ray import nodes

SIGN_OF_LIFE = 2**18  # bytes between two looks; an idle Ray worker moves far fewer
LOG_TAIL = 2**16
_RAISED = re.compile(r"\b(\w*(?:Error|Exception)): (.+)")
_ONLY_RELAYS = re.compile(r"root cause|stack trace|engine process is dead", re.IGNORECASE)


class StartWatch:
    """Tells a slow start from a frozen one: downloading, loading and compiling all read, write or take memory.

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


def bytes_moved(pid: int) -> int:
    """What a process and its children hold, have read and have written. Not CPU time: a hung NCCL spins."""
    total = resident_bytes(pid)
    for process in _family(pid):
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS counts no input and output
            counters = process.io_counters()
            total += counters.read_chars + counters.write_chars
    return total


def resident_bytes(pid: int | None = None) -> int:
    total = 0
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def childs_error() -> str | None:
    """The last exception in this worker's log. vLLM's engine is a child process, which leaves it nowhere else."""
    worker = ray._private.worker.global_worker
    for name in filter(None, (worker.get_out_file_path(), worker.get_err_file_path())):
        if error := last_exception(Path(name).read_bytes()[-LOG_TAIL:].decode(errors="replace")):
            return error
    return None


def last_exception(log: str) -> str | None:
    raised = [match[0] for match in _RAISED.finditer(log) if not _ONLY_RELAYS.search(match[2])]
    return raised[-1] if raised else None


def _family(pid: int | None) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
