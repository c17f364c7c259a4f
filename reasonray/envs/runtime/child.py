"""The child process of an `EnvWorker`: it answers moves, keeps to their time limits, and relays pdb's input."""

import bdb
import faulthandler
import io
import logging
import math
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection

from reasonray.config.schema import Plugin
from reasonray.core.errors import plugin_traceback
from reasonray.envs.base import Extended
from reasonray.envs.reward.calls import require_main_thread
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.sessions import SessionHost
from reasonray.envs.runtime.worker import Deadline, DebuggerPrompt, DebuggerQuit, Move, is_error
from reasonray.sandbox.client import wait_listeners

MAX_SECONDS = 2**20  # the timer overflows on much more
INSTANT = 0.001  # seconds
SANDBOX_SPARE = 10.0  # seconds, to start a program and read its results on a busy machine
WATCHDOG_SPARE = 2.0  # seconds, so that a living parent acts first


def serve(fd: int) -> None:
    """The child's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off
    pipe = Connection(fd)
    try:
        try:
            _Child(pipe).serve()
        except (DebuggerQuit, bdb.BdbQuit):
            pipe.send(DebuggerQuit())
    except (EOFError, ConnectionError):  # the parent has gone
        return


class _Child:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._watchdog = _Watchdog()
        self._in_debugger = False  # during this move
        self._step_began = -math.inf
        self._backlog: deque[list[Move]] = deque()  # what arrived while pdb waited for a line

    def serve(self) -> None:
        plugin, job_seconds, has_terminal = self._pipe.recv()
        if has_terminal:
            sys.stdin = _DebuggerInput(self._read_command)
        try:
            env, self._step_seconds = _start_env(plugin, job_seconds)
        except Exception as error:
            if has_terminal and isinstance(error, bdb.BdbQuit):
                raise
            self._pipe.send(plugin_traceback(error))
            return
        self._pipe.send((self._step_seconds, env.replayable))
        wait_listeners.append(self._allow_program)
        host = SessionHost(
            env,
            debugging=has_terminal,
            before_step=self._allow_step,
            before_program=partial(self._allow_program, 0),
            before_group=lambda size: self._allow(size * self._step_seconds),
        )
        while True:
            moves = self._backlog.popleft() if self._backlog else self._pipe.recv()
            self._answer(host, moves)

    def _answer(self, host: SessionHost, moves: list[Move]) -> None:
        host.expect(moves)
        for move in moves:
            self._in_debugger = False
            self._watchdog.set(self._step_seconds)
            self._step_began = time.monotonic()
            reply = host.play(move)
            self._pipe.send(reply)
            if is_error(reply):  # the parent may want it tried again
                break
        self._watchdog.cancel()

    def _allow_step(self) -> None:
        """Give a move's next step the whole limit. Saying so costs more than opening most episodes does."""
        if time.monotonic() - self._step_began > INSTANT:
            self._allow(self._step_seconds)

    def _allow_program(self, seconds: float) -> None:
        """The sandbox ends a late program itself, which is the model's failure. The step must outlast that."""
        self._allow(seconds + max(self._step_seconds, SANDBOX_SPARE))

    def _allow(self, seconds: float) -> None:
        self._step_began = -math.inf  # so that a step after this has its own limit again
        if not self._in_debugger:
            self._pipe.send(Deadline(seconds))
            self._watchdog.set(seconds)

    def _read_command(self) -> str:
        self._in_debugger = True
        self._watchdog.cancel()
        self._pipe.send(DebuggerPrompt())
        while True:
            message = self._pipe.recv()
            if isinstance(message, str):
                return message
            self._backlog.append(message)  # the user has stepped past the last reply, and the parent has gone on


class _Watchdog:
    """Ends this process if the parent died and so cannot. It needs no GIL, unlike a thread or a signal."""

    def __init__(self) -> None:
        self._fires_at = 0.0

    def set(self, seconds: float) -> None:
        seconds = min(seconds, MAX_SECONDS) + WATCHDOG_SPARE
        if time.monotonic() + seconds > self._fires_at:
            seconds += WATCHDOG_SPARE  # setting it costs more than a quick move, so it is set for many
            faulthandler.dump_traceback_later(seconds, exit=True)
            self._fires_at = time.monotonic() + seconds

    def cancel(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        self._fires_at = 0.0


class _DebuggerInput(io.TextIOWrapper):
    """Standard input, from which pdb alone reads the user's lines.

    Any other reader finds it empty, as on a cluster. A grader that runs a model's `input()` must not wait for the user.
    """

    def __init__(self, read_command: Callable[[], str]) -> None:
        super().__init__(open(0, "rb", closefd=False), encoding="utf-8")  # noqa: SIM115
        self._read_command = read_command

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_globals.get("__name__") == "pdb":
                require_main_thread()  # only that one may speak to the parent
                return self._read_command()
        return ""


def _start_env(plugin: Plugin, job_seconds: float | None) -> tuple[Extended, float]:
    """The environment, started, and the time limit of its steps."""
    sandbox_waits: list[float] = []
    wait_listeners.append(sandbox_waits.append)
    env = build_env(plugin)
    env.start()
    wait_listeners.remove(sandbox_waits.append)
    seconds = job_seconds or env.step_seconds
    if not seconds > 0:
        raise ValueError(f"its `step_seconds` should be above 0, not {seconds}")
    if sandbox_waits:  # it runs programs, and must have the time to get to them
        seconds = max(seconds, env.step_seconds)
    return env, seconds
