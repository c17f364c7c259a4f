"""Lets the user see what environment workers print, and talk to pdb at a `breakpoint()`.

A worker's child never touches the terminal. It prints to a file, and asks this process for each line that pdb reads.
So the progress bar can make way, several workers can take turns, and a notebook serves as well as a shell.
"""

import builtins
import codecs
import inspect
import logging
import os
import select
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from reasonray.config.secrets import hide, watched
from reasonray.driver.display import Display, inert
from reasonray.envs.runtime.worker import POLL_SECONDS

log = logging.getLogger(__name__)

READ_BYTES = 2**20  # of a worker's output at a time


class UserTerminal:
    """The one terminal, which one worker at a time may hold for its debugger."""

    def __init__(self, display: Display) -> None:
        self.display = display
        self.held = threading.Lock()
        self.closed = threading.Event()  # every read then finds the end of input

    def write(self, text: str) -> None:
        self.display.stream.write(inert(text))
        self.display.stream.flush()

    def read_line(self, prompt: str) -> str:
        """With its newline, or empty at the end of input."""
        if self.closed.is_set():
            return ""
        if not inspect.isbuiltin(builtins.input):  # a notebook has put its own in place
            try:
                return input(prompt) + "\n"
            except (EOFError, NotImplementedError):  # the latter where the notebook has no user
                return ""
        self.write(prompt)
        # Not `input`, which nothing could interrupt when the run is stopped.
        line = b""
        while not line.endswith(b"\n"):
            if self.closed.is_set():
                return ""
            readable, _, _ = select.select([0], [], [], POLL_SECONDS)
            if readable:
                byte = os.read(0, 1)
                if not byte:
                    break
                line += byte
        return line.decode(errors="replace")


class WorkerTerminal:
    """One worker's connection to the user: an `envs.runtime.worker.Terminal`."""

    def __init__(self, user: UserTerminal) -> None:
        self.output: IO[bytes] = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._user = user
        self._holds_terminal = False
        self._offset = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished_line = ""

    def show_output(self) -> None:
        if self._holds_terminal or not self._user.held.locked():  # otherwise it waits in the file
            self._show_lines()

    def read_command(self) -> str:
        if not self._holds_terminal:
            self._user.held.acquire()
            self._holds_terminal = True
            self._user.display.pause()
        if self._user.closed.is_set():
            return ""
        self._show_lines()
        prompt = self._unfinished_line
        self._unfinished_line = ""
        return self._user.read_line(prompt)

    def release(self) -> None:
        if self._holds_terminal:
            self._user.display.resume()
            self._holds_terminal = False
            self._user.held.release()

    def close(self) -> None:
        self._show_lines()
        if self._unfinished_line:
            self._show(self._unfinished_line)
        self.output.close()

    def _show_lines(self) -> None:
        unread = os.fstat(self.output.fileno()).st_size - self._offset
        if not unread:
            return
        added = os.pread(self.output.fileno(), min(unread, READ_BYTES), self._offset)
        self._offset += len(added)
        lines, newline, self._unfinished_line = (self._unfinished_line + self._decoder.decode(added)).rpartition("\n")
        if newline:
            self._show(lines)

    def _show(self, text: str) -> None:
        text = hide(text, watched())
        if self._holds_terminal:
            self._user.write(text + "\n")
        else:
            log.info("the environment printed: %s", text)
            self._user.display.note(text)


@contextmanager
def driver_breakpoints(display: Display) -> Iterator[None]:
    """Makes `breakpoint()` work in this process too, as in a method, although standard output goes to the log."""

    def set_trace(*_: object, **__: object) -> None:
        import pdb

        display.stop_drawing()  # nothing tells when the user has finished
        pdb.Pdb(stdout=display.stream, nosigint=True).set_trace(sys._getframe(1))

    user_has_chosen = sys.breakpointhook is not sys.__breakpointhook__ or "PYTHONBREAKPOINT" in os.environ
    if user_has_chosen:
        yield
        return
    sys.breakpointhook = set_trace
    try:
        yield
    finally:
        sys.breakpointhook = sys.__breakpointhook__
