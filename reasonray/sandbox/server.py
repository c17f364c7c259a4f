"""The fork server: it starts one program at a time, watches it, and clears up after it.

It handles open files and never their contents, so no program finds an earlier one's text in the memory it inherits.
"""

import atexit
import contextlib
import ctypes
import gc
import os
import random
import resource
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

# `checker` and `service` are imported for the programs, which may not read this package's files.
from reasonray.sandbox import checker, script, service  # noqa: F401
from reasonray.sandbox.confine import Confinement

MAX_FILE = 16 * 2**20  # bytes; standard output and error are files too
MAX_SCRATCH = 64 * 2**20
MAX_THREADS = 64
MAX_OPEN_FILES = 64
MIN_COUNTED_SIZE = 2**16  # bytes that a file counts for, so that MAX_SCRATCH also bounds the number of files
WATCH_SECONDS = 0.02


def serve(memory_mb: int, isolated: bool, patience: float, program_path: list[str]) -> None:
    """Answer the client on standard input, until it closes that or dies.

    A request is a time limit, with the descriptors that `_become_program` takes. The reply is "EXIT_CODE LIMIT".
    """
    client = socket.socket(fileno=0)
    with tempfile.TemporaryDirectory(prefix="reasonray-sandbox-") as scratch, contextlib.suppress(ConnectionError):
        try:
            confinement = Confinement(Path(scratch)) if isolated else None
        except Exception as error:
            client.sendall(script.describe(error).encode())
            return
        _set_inherited_state(scratch, program_path)
        child_ended = _pipe_of_child_signals()
        fork = ctypes.PyDLL(None).fork  # os.fork's hooks reseed and mend threads, and this process has only one
        gc.freeze()  # or each child's collector copies every page
        client.sendall(b"ready")
        while True:
            request, descriptors, _, _ = socket.recv_fds(client, 64, maxfds=5)
            if not request:
                return
            seconds = float(request)
            pid = fork()
            if pid < 0:
                raise OSError("the sandbox could not start a process")
            if pid == 0:
                _become_program(descriptors, memory_mb, confinement)
            for descriptor in descriptors:
                os.close(descriptor)
            exit_code, limit = _watch(pid, seconds, patience, client, child_ended)
            _empty_scratch()
            client.sendall(f"{exit_code} {limit}".encode())


def _set_inherited_state(scratch: str, program_path: list[str]) -> None:
    """Put this process in the state in which every program starts."""
    sys.path = program_path
    os.chdir(scratch)
    tempfile.tempdir = None
    os.environ.clear()
    os.environ.update(HOME=scratch, TMPDIR=scratch, OMP_NUM_THREADS="1")
    sys.set_int_max_str_digits(0)
    random.seed(0)
    atexit._clear()


def _pipe_of_child_signals() -> int:
    """A descriptor that becomes readable when a child ends, so that `select` can wait for that."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    signal.signal(signal.SIGCHLD, lambda *_: None)  # only a signal with a handler is written to the pipe
    return read_end


def _empty_scratch() -> None:
    for entry in os.scandir():
        if not entry.is_dir(follow_symlinks=False):  # only a program without isolation can make one
            Path(entry).unlink()


def _watch(pid: int, seconds: float, patience: float, client: socket.socket, child_ended: int) -> tuple[int, str]:
    """Wait for a program. Returns its exit code, and the limit that it was killed for, if any."""
    began = time.monotonic()
    limit = ""
    while True:
        ended_pid, status = os.waitpid(pid, os.WNOHANG)
        if ended_pid:
            break
        readable, _, _ = select.select([client.fileno(), child_ended], [], [], WATCH_SECONDS)
        if child_ended in readable:
            os.read(child_ended, 4096)
        client_left = client.fileno() in readable  # while a program runs, the client speaks only by hanging up
        if _is_late(pid, time.monotonic() - began, seconds, patience) or client_left:
            limit = "time"
        elif not readable:
            limit = _broken_resource_limit(pid)
        if limit:
            os.kill(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
            break
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)  # without isolation, it may have children
    return os.waitstatus_to_exitcode(status), limit


def _is_late(pid: int, elapsed: float, seconds: float, patience: float) -> bool:
    """Time spent waiting for a processor is forgiven, until `patience` times the limit has passed."""
    if elapsed <= seconds:
        return False
    return elapsed > seconds * patience or elapsed - _queued_seconds(pid) > seconds


def _queued_seconds(pid: int) -> float:
    """How long a process has waited for a processor, where the kernel counts that."""
    with contextlib.suppress(OSError):
        queued_nanoseconds = Path(f"/proc/{pid}/schedstat").read_text().split()[1]
        return int(queued_nanoseconds) / 1e9
    return 0.0


def _broken_resource_limit(pid: int) -> str:
    """Checks the two limits that rlimits cannot set: none sums over files, and root is exempt from that on threads."""
    with contextlib.suppress(FileNotFoundError):
        num_threads = Path(f"/proc/{pid}/task").stat().st_nlink - 2  # a folder has two links, and one per subfolder
        if num_threads > MAX_THREADS:
            return "thread"
    used_bytes = 0
    for entry in os.scandir():
        with contextlib.suppress(FileNotFoundError):
            used_bytes += max(entry.stat().st_size, MIN_COUNTED_SIZE)
        if used_bytes > MAX_SCRATCH:
            return "disk"
    return ""


def _become_program(descriptors: list[int], memory_mb: int, confinement: Confinement | None) -> NoReturn:
    """Confine a new child, run a program in it, and exit.

    `descriptors` are the program's text, its three standard streams and perhaps a channel.
    """
    exit_code = 1
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        source_file, *streams = descriptors
        source = os.pread(source_file, os.fstat(source_file).st_size, 0).decode()
        _set_rlimits(memory_mb)
        if confinement:
            confinement.enter()
        for number, descriptor in enumerate(streams):
            os.dup2(descriptor, number)
        os.closerange(len(streams), MAX_OPEN_FILES)
        module = script.new_module("__main__")
        try:
            script.execute(source, module)
        except SystemExit as stop:
            if stop.code:
                raise
        # What programs rely on from the interpreter's shutdown, the whole of which takes longer than most tests.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        vars(module).clear()
        exit_code = 0
    except BaseException as error:
        os.write(2, script.describe(error).encode(errors="replace"))
    finally:
        for stream in (sys.stdout, sys.__stdout__, sys.stderr):
            with contextlib.suppress(BaseException):
                stream.flush()  # type: ignore[union-attr]
        os._exit(exit_code)


def _set_rlimits(memory_mb: int) -> None:
    for rlimit, maximum in (
        (resource.RLIMIT_AS, memory_mb * 2**20),
        (resource.RLIMIT_FSIZE, MAX_FILE),
        (resource.RLIMIT_NOFILE, MAX_OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        with contextlib.suppress(ValueError):  # the caller's own limit is lower still
            resource.setrlimit(rlimit, (maximum, maximum))
