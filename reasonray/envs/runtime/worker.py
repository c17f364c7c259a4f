"""Runs an environment on the main thread of a child process, which can be killed and replaced.

A move carries all of its episode's actions, so a new child, or another worker, can replay it, if its environment
allows that.
`child.py` is the other end of the pipe.
"""

import contextlib
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import IO, Any, Protocol

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin
from reasonray.core.errors import RunError
from reasonray.core.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.envs.scoring import Attempt, Scores

POLL_SECONDS = 0.2  # how soon what the child prints is shown

# The opening messages, an observation, the verdict, guidance, or a group's verdicts.
Reply = list[Message] | str | Verdict | Guidance | Scores


@dataclass(frozen=True)
class Move:
    episode_id: str
    task: Task
    actions: tuple[str, ...] = ()  # none asks for the opening
    executed: bool = False  # the first action holds a program, and what that prints is taken in its place
    depth: int = 0  # above 0, asks for guidance on these actions, which have failed
    attempts: tuple[Attempt, ...] = ()  # if any, asks for their `Scores` instead
    earlier: tuple[Verdict, ...] = ()  # with `attempts`: what `score_group` is told of the task's other episodes
    continues: bool = False  # its episode was opened by an earlier move

    @property
    def is_opening(self) -> bool:
        return not (self.actions or self.depth or self.attempts)

    def verdicts(self, reply: Reply) -> tuple[Verdict, ...]:
        """The verdict of each attempt, given the reply to this move. An error is that of them all."""
        if isinstance(reply, Scores):
            return reply.verdicts
        assert isinstance(reply, Verdict)
        return (reply,) * len(self.attempts)


@dataclass(frozen=True)
class Lost(Verdict):
    """The session is gone, and its actions may not be given again. It is an error, unless the episode starts anew."""

    reward: float = 0.0
    outcome: Outcome = Outcome.ERROR
    feedback: str = "The environment's process was replaced during the episode."
    is_cause: bool = False  # it was this episode's own step that ended the process


@dataclass(frozen=True)
class Deadline:
    """From the child: its next message is due within this time, in place of a step's limit."""

    seconds: float


@dataclass(frozen=True)
class DebuggerPrompt:
    """From the child: pdb waits for a line of input, and the rest of this step has no time limit."""


class DebuggerQuit(RunError):
    """The user has quit pdb. The child sends it too, in place of a reply."""

    def __init__(self, message: str = "stopped at a breakpoint, by pdb's `quit` or the end of its input") -> None:
        super().__init__(message)


class Terminal(Protocol):
    """Connects a worker's child to the user, who can then see what it prints and debug it."""

    output: IO[bytes]  # the child's standard output and error

    def show_output(self) -> None:
        """Show what has been added to `output`."""

    def read_command(self) -> str:
        """Take the terminal, show the debugger's prompt, and return the user's line: empty at the end of input."""

    def release(self) -> None:
        """Give the terminal back, if this worker has it."""


class EnvWorker:
    """For one thread at a time, except for `interrupt`."""

    def __init__(self, env: Plugin, limits: Limits, terminal: Terminal | None = None, *, lazy: bool = False) -> None:
        """Waits for the environment to start, unless `lazy` leaves that to the first `play`."""
        self._env = env
        self._limits = limits
        self._terminal = terminal
        self._hanging = False  # the latest step ran out of time
        self._child: subprocess.Popen[bytes] | None = None
        self._child_lock = threading.RLock()
        self._interrupted = False
        if not lazy:
            self.start()

    def start(self) -> None:
        """Start a child unless one runs. Waits for the environment's own `start`, however long that takes."""
        if self._child:
            return
        self._spawn()
        try:
            self._pipe.send((self._env, self._limits.step_seconds, self._terminal is not None))
            answer = self._receive(math.inf)
        except (EOFError, ConnectionError):
            answer = "its process died"
        if isinstance(answer, str):
            self.close()
            raise RunError(f"the environment did not start: {answer}")
        self._step_seconds, self._is_replayable = answer

    def play(self, moves: list[Move]) -> list[Reply]:
        """One reply for each move. A move that ends in an error is tried again, up to `limits.retries` times."""
        replies: list[Reply] = []
        failures = 0  # of the first move without a reply
        while len(replies) < len(moves):
            for reply, timed_out in self._ask(moves[len(replies) :]):
                # Every try at a grader that hangs costs the whole limit, so only the first in a row is repeated.
                hopeless = timed_out and self._hanging
                if timed_out or moves[len(replies)].actions:
                    self._hanging = timed_out
                may_repeat = self._is_replayable or not moves[len(replies)].actions
                if is_error(reply) and may_repeat and failures < self._limits.retries and not hopeless:
                    failures += 1
                else:
                    replies.append(reply)
                    failures = 0
        return replies

    def interrupt(self) -> None:
        """From any thread: kill the child for good, so that a `start` or `play` in progress soon ends."""
        with self._child_lock:
            self._interrupted = True
            self._kill()

    def close(self) -> None:
        with self._child_lock:
            if self._child:
                self._kill()
                self._pipe.close()
                self._child.wait()
                self._child = None

    def _ask(self, moves: list[Move]) -> Iterator[tuple[Reply, bool]]:
        """The replies up to the first error, each with whether time ran out. The moves go in one message."""
        self.start()
        try:
            self._pipe.send(moves)
            for _ in moves:
                reply = self._receive(self._step_seconds)
                yield reply, False
                if is_error(reply):
                    return
        except (EOFError, ConnectionError):
            self.close()
            yield self._ended("The environment's process died."), False
        except TimeoutError as error:
            self.close()
            yield self._ended(str(error)), True

    def _ended(self, reason: str) -> Verdict:
        return Verdict(0.0, Outcome.ERROR, reason) if self._is_replayable else Lost(feedback=reason, is_cause=True)

    def _receive(self, seconds: float) -> Any:
        """The child's answer, which is due within this time unless the child asks for another."""
        try:
            while True:
                match self._next_message(seconds):
                    case Deadline() as deadline:
                        seconds = deadline.seconds
                    case DebuggerPrompt():
                        assert self._terminal
                        self._pipe.send(self._terminal.read_command())
                        seconds = math.inf
                    case DebuggerQuit() as stop:
                        self.close()
                        raise stop
                    case answer:
                        return answer
        finally:
            if self._terminal:
                self._terminal.show_output()
                self._terminal.release()

    def _next_message(self, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while not self._arrivals.poll(1000 * min(POLL_SECONDS, seconds)):
            if time.monotonic() >= deadline:
                raise TimeoutError(
                    f"The environment took more than {seconds:g} s. "
                    "If it needs longer, set limits.step_seconds, or --timeout for `grade`."
                )
            if self._terminal:
                self._terminal.show_output()
        return self._pipe.recv()

    def _spawn(self) -> None:
        with self._child_lock:
            if self._interrupted:
                raise RunError("the environment's worker was stopped")
            parent_end, child_end = socket.socketpair()
            program = f"from reasonray.envs.runtime.child import serve; serve({child_end.fileno()})"
            # What an environment prints must not mix with a command's data.
            output = self._terminal.output.fileno() if self._terminal else 2
            flags = ["-P", "-u"] if self._terminal else ["-P"]
            with child_end:
                self._child = subprocess.Popen(
                    [sys.executable, *flags, "-c", program],
                    env=os.environ.copy(),  # inheriting fails with "Bad address" if another thread sets a variable
                    pass_fds=[child_end.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    # So that what a grader starts ends with it. Under Ray, that ends with the actor's group.
                    process_group=0 if self._terminal else None,
                )
            self._pipe = Connection(parent_end.detach())
        self._arrivals = select.poll()
        self._arrivals.register(self._pipe, select.POLLIN)

    def _kill(self) -> None:
        if self._child is None:
            return
        if self._terminal:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a zombie
                os.killpg(self._child.pid, signal.SIGKILL)
        else:
            self._child.kill()


def is_error(reply: Reply) -> bool:
    return isinstance(reply, Verdict) and reply.outcome == Outcome.ERROR
