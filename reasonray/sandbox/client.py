"""The sandbox as its callers see it."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from reasonray.core.errors import RunError
from reasonray.sandbox.server import MAX_FILE

LAUNCH_SECONDS = 30.0
PATIENCE = 4.0  # for graders, so that a busy machine does not make a right program late

# Told the most seconds that a sandbox is about to take. An environment worker listens, because the time of a model's
# program must not count against the grader that runs it.
wait_listeners: list[Callable[[float], None]] = []

_PROBE = """import os, socket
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
    stdout: str
    stderr: str
    exit_code: int  # negative for a signal
    limit: str  # the one that it broke: "time", "output", "disk", "thread", or none


class Sandbox:
    """Runs one program at a time, each in a fresh process. Nothing outlives `close`, or the caller's process.

    The time that a program waits for a processor is not counted, until it has taken `patience` times its limit.
    """

    def __init__(self, memory_mb: int = 1024, *, isolated: bool = True, patience: float = 1.0) -> None:
        self._arguments = f"{memory_mb}, {isolated}, {patience}"
        self._patience = patience
        self._outputs: list[IO[bytes]] = []  # of the program that is running
        self._launch()
        if isolated:
            self._test_isolation()

    def run(self, program: str, seconds: float, stdin: str = "") -> Result:
        self.start(program, seconds, stdin)
        return self.wait()

    def start(self, program: str, seconds: float, stdin: str = "", channel: socket.socket | None = None) -> None:
        """`channel`, one of a socket pair, becomes the program's descriptor 3 and is closed here."""
        if self._outputs or self._server.poll() is not None:
            self.close()
            self._launch()
        _announce_wait(seconds * self._patience)
        self._outputs = [_file(), _file()]
        with _file(program) as text, _file(stdin) as given, channel or contextlib.nullcontext():
            files = [file.fileno() for file in (text, given, *self._outputs, channel) if file]
            socket.send_fds(self._link, [str(seconds).encode()], files)

    def wait(self) -> Result:
        if not (reply := self._link.recv(64).decode()):
            raise ConnectionError("the sandbox's server ended")
        code, limit = reply.split(" ")
        stdout, stderr = (os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0) for file in self._outputs)
        self._drop_outputs()
        limit = "output" if max(len(stdout), len(stderr)) >= MAX_FILE else limit
        return Result(stdout.decode(errors="replace"), stderr.decode(errors="replace"), int(code), limit)

    def close(self) -> None:
        self._link.close()
        self._server.wait()
        self._drop_outputs()

    def _drop_outputs(self) -> None:
        while self._outputs:
            self._outputs.pop().close()

    def _launch(self) -> None:
        _announce_wait(LAUNCH_SECONDS)
        self._link, theirs = socket.socketpair()
        # The caller's path finds this package, and programs get the plain interpreter's.
        code = f"import sys; plain, sys.path = sys.path, {sys.path!r}; from reasonray.sandbox.server import serve"
        needed = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-B", "-c", f"{code}; serve({self._arguments}, plain)"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "MALLOC_ARENA_MAX": "1", **needed},
                start_new_session=True,  # it must outlast a signal to the caller's group, to clear up
            )
        if (reply := self._link.recv(4096).decode()) != "ready":
            self._refuse(reply or "its server did not start")

    def _test_isolation(self) -> None:
        with tempfile.NamedTemporaryFile() as canary:
            result = self.run(_PROBE.format(canary=canary.name), LAUNCH_SECONDS)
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


def _file(text: str = "") -> IO[bytes]:
    """Files, unlike pipes, need no pumping, and the limit on a file's size bounds the output."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    os.pwrite(file.fileno(), text.encode(errors="replace"), 0)
    return file
