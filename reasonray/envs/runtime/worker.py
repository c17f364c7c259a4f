"""Runs an environment on the main thread of a child process, which can be killed and replaced.

A move carries all of its episode's actions, so a new child, or another worker, can replay it.
"""

import faulthandler
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from random import Random
from typing import Any

from reasonray.config.schema import Limits, Plugin
from reasonray.core.errors import RunError, plugin_traceback
from reasonray.core.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.envs.base import Environment, Session
from reasonray.envs.reward import snapped
from reasonray.envs.runtime.load import build_env
from reasonray.sandbox.client import wait_listeners

MAX_SESSIONS = 4096  # older ones are dropped, and replayed if they turn out to be alive
MAX_SECONDS = 2**20  # the timers overflow on much more
SANDBOX_SPARE = 10.0  # seconds, to start a program and read its results on a busy machine
WATCHDOG_SPARE = 2.0  # seconds, so that a living parent acts first

# The opening messages, an observation, the verdict, or guidance.
Reply = list[Message] | str | Verdict | Guidance


@dataclass(frozen=True)
class Move:
    episode_id: str
    task: Task
    actions: tuple[str, ...] = ()  # none asks for the opening
    executed: bool = False  # the first action holds a program, and what that prints is taken in its place
    depth: int = 0  # above 0, asks for guidance on these actions, which have failed


@dataclass(frozen=True)
class _Deadline:
    """From the child: its next message is due within this time, in place of a step's limit."""

    seconds: float


class EnvWorker:
    def __init__(self, env: Plugin, limits: Limits) -> None:
        self._env = env
        self._limits = limits
        self._hanging = False  # the latest step ran out of time
        self._child: subprocess.Popen[bytes] | None = None
        self._start()

    def play(self, moves: list[Move]) -> list[Reply]:
        replies: list[Reply] = []
        failures = 0  # of the first move without a reply
        while len(replies) < len(moves):
            for reply, late in self._ask(moves[len(replies) :]):
                # Every try at a grader that hangs costs the whole limit, so only the first in a row is repeated.
                hopeless = late and self._hanging
                if late or moves[len(replies)].actions:
                    self._hanging = late
                if _is_error(reply) and failures < self._limits.retries and not hopeless:
                    failures += 1
                else:
                    replies.append(reply)
                    failures = 0
        return replies

    def close(self) -> None:
        if self._child:
            self._pipe.close()
            self._child.kill()
            self._child.wait()
            self._child = None

    def _ask(self, moves: list[Move]) -> Iterator[tuple[Reply, bool]]:
        """The replies up to the first error, each with whether time ran out. The moves go in one message."""
        if self._child is None:
            self._start()
        try:
            self._pipe.send(moves)
            for _ in moves:
                reply = self._receive()
                yield reply, False
                if _is_error(reply):
                    return
        except (EOFError, ConnectionError):
            self.close()
            yield Verdict(0.0, Outcome.ERROR, "The environment's process died."), False
        except TimeoutError as error:
            self.close()
            yield Verdict(0.0, Outcome.ERROR, str(error)), True

    def _receive(self) -> Reply:
        seconds = self._step_seconds
        while self._arrivals.poll(1000 * min(seconds, MAX_SECONDS)):
            message = self._pipe.recv()
            if not isinstance(message, _Deadline):
                return message
            seconds = message.seconds
        raise TimeoutError(
            f"The environment took more than {seconds:g} s. "
            "If it needs longer, set limits.step_seconds, or --timeout for `grade`."
        )

    def _start(self) -> None:
        """Waits for the environment's `start`, however long that takes."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what an environment prints must not mix with a command's data
            )
        self._pipe = Connection(ours.detach())
        self._arrivals = select.poll()
        self._arrivals.register(self._pipe, select.POLLIN)
        try:
            self._pipe.send((self._env, self._limits.step_seconds))
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            answer = "its process died"
        if not isinstance(answer, _Deadline):
            self.close()
            raise RunError(f"the environment did not start: {answer}")
        self._step_seconds = answer.seconds


def serve(fd: int) -> None:
    """The child's whole life."""
    import logging
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off
    pipe = Connection(fd)
    try:
        plugin, job_seconds = pipe.recv()
        try:
            env, seconds = _start_env(plugin, job_seconds)
        except Exception as error:
            pipe.send(plugin_traceback(error))
            return
        pipe.send(_Deadline(seconds))
        host = _Host(env, pipe, seconds)
        wait_listeners.append(host.allow_program)
        while True:
            host.answer(pipe.recv())
    except (EOFError, ConnectionError):
        return


def _start_env(plugin: Plugin, job_seconds: float | None) -> tuple[Environment, float]:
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


class _Host:
    def __init__(self, env: Environment, pipe: Connection, seconds: float) -> None:
        self._env = env
        self._pipe = pipe
        self._seconds = seconds
        self._sessions: dict[str, tuple[Session, tuple[str, ...]]] = {}
        self._watchdog = 0.0  # when it fires

    def answer(self, moves: list[Move]) -> None:
        for move in moves:
            self._set_watchdog(self._seconds)
            try:
                reply = self._advance(move)
            except Exception as error:
                reply = Verdict(0.0, Outcome.ERROR, plugin_traceback(error))
            self._pipe.send(reply)
            if _is_error(reply):  # the parent may want it tried again
                break
        faulthandler.cancel_dump_traceback_later()
        self._watchdog = 0.0

    def allow_program(self, seconds: float) -> None:
        """The sandbox ends a late program itself, which is the model's failure. The step must outlast that."""
        self._allow(seconds + max(self._seconds, SANDBOX_SPARE))

    def _allow(self, seconds: float) -> None:
        self._pipe.send(_Deadline(seconds))
        self._set_watchdog(seconds)

    def _set_watchdog(self, seconds: float) -> None:
        """Ends this process if the parent died and so cannot. It needs no GIL, unlike a thread or a signal."""
        seconds = min(seconds, MAX_SECONDS) + WATCHDOG_SPARE
        if time.monotonic() + seconds > self._watchdog:
            seconds += WATCHDOG_SPARE  # setting it costs more than a quick move, so it is set for many
            faulthandler.dump_traceback_later(seconds, exit=True)
            self._watchdog = time.monotonic() + seconds

    def _advance(self, move: Move) -> Reply:
        if move.depth:
            guidance = self._env.guide(move.task, list(move.actions), move.depth, Random(move.episode_id))
            return guidance or Verdict(0.0, Outcome.WRONG, "There is no more guidance.")
        session, taken = self._sessions.pop(move.episode_id, (None, ()))
        replaying = False
        if session is None or not move.actions or taken != move.actions[:-1]:
            session = self._env.open(move.task)
            taken = ()
            replaying = True
        reply: Reply = session.messages
        for number, action in enumerate(move.actions[len(taken) :], len(taken)):
            if replaying:
                self._allow(self._seconds)  # the opening and each step have the whole limit
            said = self._printed(action) if move.executed and number == 0 else action
            if isinstance(said, Verdict):
                return said
            reply = _checked(session.step(said))
            if isinstance(reply, Verdict):
                return reply
        self._sessions[move.episode_id] = (session, move.actions)
        if len(self._sessions) > MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        return reply

    def _printed(self, action: str) -> str | Verdict:
        self.allow_program(0)  # for the import, too
        from reasonray.envs.runtime.program import printed_answer

        printed = printed_answer(action)
        if isinstance(printed, str):
            self._allow(self._seconds)
        return printed


def _is_error(reply: Reply) -> bool:
    return isinstance(reply, Verdict) and reply.outcome == Outcome.ERROR


def _checked(reply: Any) -> str | Verdict:
    if isinstance(reply, str):
        return reply
    if not isinstance(reply, Verdict):
        raise TypeError(f"a step returns an observation (str) or a Verdict, not {reply!r}")
    reward = snapped(reply.reward)
    if not 0 <= reward <= 1:
        raise ValueError(f"a reward lies between 0 and 1, and this is {reply.reward}")
    answer = None if reply.answer is None else str(reply.answer)
    return Verdict(float(reward), Outcome(reply.outcome), str(reply.feedback), answer)
