"""Keeps Ray's, vLLM's and other libraries' output off the terminal, and in the run's log."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TextIO, cast

from rich.console import Console

from reasonray.config.secrets import hide, watched
from reasonray.core.errors import StorageError
from reasonray.driver.debugger import debugger_attached
from reasonray.driver.notebook import Diverted, in_notebook
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE

COPY_SECONDS = 2
UPLOAD_SECONDS = 60
DEFAULT_WIDTH = 120


@contextmanager
def noise_to_log(store: Store) -> Iterator[tuple[Console, Console]]:
    """Append all output to the run's log, and yield consoles on the real standard output and error.

    File descriptors are redirected too, since much of the noise comes from C++ and from child processes.
    Under a debugger nothing is redirected and no bar is drawn, since the debugger needs the terminal.
    In a notebook the descriptors are the kernel's, so only Python's own streams are redirected.
    """
    with ExitStack() as stack:
        log = stack.enter_context(_open_log(store))
        stack.enter_context(_logging_to(log))
        if debugger_attached():
            out = _plain_console(sys.stdout)
            err = _plain_console(sys.stderr)
        elif in_notebook():
            out = _plain_console(sys.stdout)
            err = _plain_console(sys.stderr)
            stack.enter_context(redirect_stdout(cast(TextIO, Diverted(sys.stdout, log))))
            stack.enter_context(redirect_stderr(cast(TextIO, Diverted(sys.stderr, log))))
        else:
            out = stack.enter_context(_redirected(1, sys.stdout, log))
            err = stack.enter_context(_redirected(2, sys.stderr, log))
            # Handlers that libraries create meanwhile keep this stream, so it must outlive the log.
            stack.enter_context(redirect_stdout(sys.__stdout__))
            stack.enter_context(redirect_stderr(sys.__stderr__))
        yield out, err


def _plain_console(stream: TextIO) -> Console:
    return Console(file=stream, force_terminal=False, force_jupyter=False, width=DEFAULT_WIDTH)


@contextmanager
def _open_log(store: Store) -> Iterator[TextIO]:
    secrets = watched()
    with ExitStack() as stack:
        if store.local and not secrets:
            path = Path(store.path(LOG_FILE))
        else:  # an object store cannot append, and what a library prints may hold a secret
            path = stack.enter_context(_mirrored_file(store, secrets))
        log = path.open("a", buffering=1, encoding="utf-8", errors="replace")
        try:
            yield log
        finally:
            with _ignoring_write_errors():
                log.close()


@contextmanager
def _mirrored_file(store: Store, secrets: list[str]) -> Iterator[Path]:
    """A temporary file that a thread keeps copying to the run's log, without the secrets."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, LOG_FILE)
        path.write_bytes(store.read(LOG_FILE) if store.exists(LOG_FILE) else b"")
        ended = threading.Event()
        copier = threading.Thread(target=_keep_copying, args=(store, path, secrets, ended), daemon=True)
        copier.start()
        try:
            yield path
        finally:
            ended.set()
            copier.join()


def _keep_copying(store: Store, path: Path, secrets: list[str], ended: threading.Event) -> None:
    def write(content: bytes) -> None:
        with _ignoring_write_errors():
            store.write(LOG_FILE, hide(content.decode(errors="replace"), secrets).encode())

    copied_bytes = None
    while not ended.wait(COPY_SECONDS if store.local else UPLOAD_SECONDS):
        if path.stat().st_size != copied_bytes:
            content = path.read_bytes()
            copied_bytes = len(content)
            write(content[: content.rfind(b"\n") + 1])  # an unfinished line may end in half a secret
    write(path.read_bytes())


@contextmanager
def _logging_to(log: TextIO) -> Iterator[None]:
    handler = logging.StreamHandler(log)
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logger = logging.getLogger("reasonray")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _redirected(fd: int, stream: TextIO, log: TextIO) -> Iterator[Console]:
    """Point a file descriptor at the log, and yield a console on what it pointed at. `stream` writes to it."""
    stream.flush()
    with os.fdopen(os.dup(fd), "w", buffering=1, encoding="utf-8") as real:
        # Rich would ask the standard descriptors for the width, and they become the log.
        width = os.get_terminal_size(real.fileno()).columns if real.isatty() else 0
        os.dup2(log.fileno(), fd)
        try:
            yield Console(file=real, width=width or DEFAULT_WIDTH)
        finally:
            with _ignoring_write_errors():
                stream.flush()
            os.dup2(real.fileno(), fd)


def _ignoring_write_errors() -> suppress:
    """A log that cannot be written must not hide why the run stopped."""
    return suppress(OSError, StorageError)
