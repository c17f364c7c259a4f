"""A run inside a Jupyter kernel, whose streams lead to a cell and whose file descriptors are the kernel's own."""

import sys
from typing import Any, TextIO

from rich.console import Console

from reasonray.driver.display import Display, inert


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")  # IPython in a terminal has none


class NotebookDisplay(Display):
    """Progress is one line that rewrites itself. A cell can move no cursor, but it honours a carriage return."""

    tell_every = 1

    def __init__(self, results: Console | None, progress: Console) -> None:
        super().__init__(results, progress)
        self._line_length = 0

    def tell_progress(self, text: str) -> None:
        if self._held_notes is None:
            self._rewrite(inert(text))

    def note(self, text: str) -> None:
        if self._line_length:
            self._rewrite("")
            self.stream.write("\r")
        super().note(text)

    def _rewrite(self, line: str) -> None:
        self.stream.write("\r" + line.ljust(self._line_length))
        self.stream.flush()
        self._line_length = len(line)


class Diverted:
    """A cell's stream, whose text goes to a log while that is open. A library may keep it for longer."""

    def __init__(self, stream: TextIO, log: TextIO) -> None:
        self._stream = stream
        self._log = log

    def write(self, text: str) -> int:
        return (self._stream if self._log.closed else self._log).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
