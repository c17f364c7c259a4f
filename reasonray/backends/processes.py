"""What a process and its children show from outside: their memory, signs of life, and the error that ended one."""

import contextlib
import re

import psutil

LOG_TAIL_BYTES = 2**16

# Such as "OutOfMemoryError: CUDA out of memory".
_EXCEPTION = re.compile(r"\b\w*(?:Error|Exception): (?P<message>.+)")
# The errors with which vLLM only passes on that its engine process has failed.
_RELAYED = re.compile(r"root cause|stack trace|engine process is dead", re.IGNORECASE)


def resident_bytes(pid: int | None = None) -> int:
    total = 0
    for process in _family(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def bytes_moved(pid: int) -> int:
    """What a process and its children hold, have read and have written. Not CPU time: a hung NCCL spins."""
    total = resident_bytes(pid)
    for process in _family(pid):
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS counts no input and output
            counters = process.io_counters()
            total += counters.read_chars + counters.write_chars
    return total


def last_exception(log: bytes) -> str | None:
    """The last exception near the end of a log. vLLM's engine is a child process, which leaves it nowhere else."""
    tail = log[-LOG_TAIL_BYTES:].decode(errors="replace")
    raised = [match[0] for match in _EXCEPTION.finditer(tail) if not _RELAYED.search(match["message"])]
    return raised[-1] if raised else None


def _family(pid: int | None) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
