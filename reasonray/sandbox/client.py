"""The sandbox as its callers see it: it starts a fork server, hands it programs, and reads their results."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from reasonray.core.errors import RunError
from reasonray.sandbox.server import MAX_FILE

LAUNCH_SECONDS = 30.0
PATIENCE = 4.0  # for graders, so that a busy machine does not make a right program late

# Each is called with the longest time that a sandbox is about to take. An environment worker listens, because the time
# of a model's program must not count against the grader that runs it.
wait_listeners: list[Callable[[float], None]] = []

# Prints only "confined" if it may write in its own folder and everything else that it tries is denied.
_ISOLATION_PROBE = """import os, socket
open("allowed", "w").close()
for name, attempt in dict(
    read=lambda: open({canary!r}), write=lambda: open({canary!r}, "a"), connect=socket.socket,
    signal=lambda: os.kill(os.getppid(), 0), fork=lambda: os.fork() or os._exit(0),
).items():
    try:
        attempt()
        print("a program can", name)
    except PermissionError:
        pass
print("confined")
"""


@dataclass(frozen=True)
class Result:
    """How a program ended, and what it wrote."""

    stdout: str
    stderr: str
    exit_code: int  # negative for a signal
    limit: str  # the one that it broke: "time", "output", "disk", "thread", or "" for none


class Sandbox:
    """Runs one program at a time, each in a fresh process. Nothing outlives `close`, or the caller's process.

    The time that a program waits for a processor is not counted, until it has taken `patience` times its limit.
    The modules in `preload` are imported once, outside the confinement, so that no program has to wait for them.
    """

    def __init__(
        self, memory_mb: int = 1024, *, isolated: bool = True, patience: float = 1.0, preload: Sequence[str] = ()
    ) -> None:
        self._preload = preload
        self._memory_mb = memory_mb
        self._isolated = isolated
        self._patience = patience
        self._outputs: list[IO[bytes]] = []  # standard output and error of the program that is running
        self._launch()
        if isolated:
            self._test_isolation()

    def run(self, program: str, seconds: float, stdin: str = "") -> Result:
        self.start(program, seconds, stdin)
        return self.wait()

    def start(self, program: str, seconds: float, stdin: str = "", channel: socket.socket | None = None) -> None:
        """Start a program, whose result `wait` returns.

        `channel`, one of a socket pair, becomes the program's descriptor 3 and is closed here.
        """
        still_running = bool(self._outputs)  # nobody waited for the last program
        if still_running or self._server.poll() is not None:
            self.close()
            self._launch()
        _announce_wait(seconds * self._patience)
        self._outputs = [_temporary_file(), _temporary_file()]
        with (
            _temporary_file(program) as program_file,
            _temporary_file(stdin) as stdin_file,
            channel or contextlib.nullcontext(),
        ):
            descriptors = [file.fileno() for file in (program_file, stdin_file, *self._outputs)]
            if channel:
                descriptors.append(channel.fileno())
            socket.send_fds(self._connection, [str(seconds).encode()], descriptors)

    def wait(self) -> Result:
        reply = self._connection.recv(64).decode()
        if not reply:
            raise ConnectionError("the sandbox's server ended")
        exit_code, limit = reply.split(" ")
        stdout, stderr = map(_contents, self._outputs)
        self._drop_outputs()
        if max(len(stdout), len(stderr)) >= MAX_FILE:
            limit = "output"
        return Result(stdout.decode(errors="replace"), stderr.decode(errors="replace"), int(exit_code), limit)

    def close(self) -> None:
        self._connection.close()
        self._server.wait()
        self._drop_outputs()

    def _drop_outputs(self) -> None:
        while self._outputs:
            self._outputs.pop().close()

    def _launch(self) -> None:
        """Start the fork server, and wait until it is ready."""
        _announce_wait(LAUNCH_SECONDS)
        self._connection, server_end = socket.socketpair()
        # The server needs the caller's import path to find this package. Programs get the plain interpreter's.
        bootstrap = [
            "import sys",
            "program_path = sys.path",
            f"sys.path = {sys.path!r}",
            "from reasonray.sandbox.server import serve",
            *(f"import {module}" for module in self._preload),
            f"serve({self._memory_mb}, {self._isolated}, {self._patience}, program_path)",
        ]
        inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
        # With one thread, NumPy starts none of its own, so the server can still fork after importing it.
        settings = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1", "OMP_NUM_THREADS": "1"}
        with server_end:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-B", "-c", "; ".join(bootstrap)],
                stdin=server_end.fileno(),
                stdout=subprocess.DEVNULL,
                env=settings | inherited,
                start_new_session=True,  # it must outlast a signal to the caller's group, to clear up
            )
        reply = self._connection.recv(4096).decode()
        if reply != "ready":
            self._refuse(reply or "its server did not start")

    def _test_isolation(self) -> None:
        with tempfile.NamedTemporaryFile() as canary:
            result = self.run(_ISOLATION_PROBE.format(canary=canary.name), LAUNCH_SECONDS)
        if result.stdout != "confined\n":
            self._refuse(result.stderr or result.stdout.partition("\n")[0] or "its self-test did not finish")

    def _refuse(self, reason: str) -> None:
        self.close()
        raise RunError(
            f"the sandbox cannot isolate programs here: {reason}. It needs Linux with Landlock, and libseccomp. "
            "To give model-written code your own access to files and the network, set env.run_without_isolation=true"
        )


def _announce_wait(seconds: float) -> None:
    for listener in wait_listeners:
        listener(seconds)


def _temporary_file(text: str = "") -> IO[bytes]:
    """A nameless file that holds `text`. Unlike a pipe it never fills and blocks, and the limit on files bounds it."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    os.pwrite(file.fileno(), text.encode(errors="replace"), 0)
    return file


def _contents(file: IO[bytes]) -> bytes:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0)
