"""Sees that the processes of a vLLM engine end with the driver. Left alone they live on, and keep the GPU."""

import contextlib
import multiprocessing
import subprocess

import psutil


class EngineProcesses:
    """The processes that `multiprocessing` starts after this is made, and their descendants."""

    def __init__(self) -> None:
        self._earlier = set(multiprocessing.active_children())
        self._processes: list[psutil.Process] = []
        self._guard: subprocess.Popen[bytes] | None = None

    def collect(self) -> None:
        """Once the engine has started, or is given up."""
        for child in set(multiprocessing.active_children()) - self._earlier:
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                self._processes += [process, *process.children(recursive=True)]

    def kill_when_driver_dies(self) -> None:
        """As when it runs out of memory, or a notebook's kernel is restarted."""
        if self._processes:
            # The shell's input ends when this process does, however that comes about.
            command = ["sh", "-c", 'read line; kill -9 "$@"', "sh", *(str(process.pid) for process in self._processes)]
            self._guard = subprocess.Popen(command, stdin=subprocess.PIPE, env={}, start_new_session=True)

    def kill(self) -> None:
        if self._guard:
            self._guard.kill()
            self._guard.communicate()
        for process in self._processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
