"""Keeps Ray's, vLLM's and other libraries' output off the terminal."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from pathlib import Path

from rich.console import Console

from reasonray.config.secrets import hide, watched
from reasonray.core.errors import StorageError
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE

COPY_SECONDS = 2
UPLOAD_SECONDS = 60


@contextmanager
def noise_to_log(store: Store) -> Iterator[tuple[Console, Console]]:
    """Append all output to the run's log, and yield consoles on the real standard output and error.

    File descriptors are redirected too, since much of the noise comes from C++ and from child processes.
    """
    with ExitStack() as stack:
        secrets = watched()
        if store.local and not secrets:
            path = Path(store.path(LOG_FILE))
        else:  # an object store cannot append, and what a library prints may hold a secret
            path = Path(stack.enter_context(tempfile.TemporaryDirectory()), LOG_FILE)
            path.write_bytes(store.read(LOG_FILE) if store.exists(LOG_FILE) else b"")
            ended = threading.Event()
            copier = threading.Thread(target=_copy, args=(store, path, secrets, ended), daemon=True)
            copier.start()
            stack.callback(copier.join)
            stack.callback(ended.set)
        log = path.open("a", buffering=1, encoding="utf-8", errors="replace")
        stack.callback(_quietly, log.close)
        consoles = []
        for fd, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            real = stack.enter_context(os.fdopen(os.dup(fd), "w", buffering=1, encoding="utf-8"))
            stack.callback(os.dup2, real.fileno(), fd)
            stack.callback(_quietly, stream.flush)
            os.dup2(log.fileno(), fd)
            # Rich would ask the standard descriptors for the width, and they are now the log.
            width = os.get_terminal_size(real.fileno()).columns if real.isatty() else 0
            consoles.append(Console(file=real, width=width or 120))
        # Handlers that libraries create meanwhile keep this stream, so it must outlive the log.
        stack.enter_context(redirect_stdout(sys.__stdout__))
        stack.enter_context(redirect_stderr(sys.__stderr__))
        handler = logging.StreamHandler(log)
        handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
        logger = logging.getLogger("reasonray")
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        stack.callback(logger.removeHandler, handler)
        yield consoles[0], consoles[1]


def _copy(store: Store, path: Path, secrets: list[str], ended: threading.Event) -> None:
    """Keep the run's log the same as this file, but for the secrets."""
    last, copied = False, None
    while not last:
        last = ended.wait(COPY_SECONDS if store.local else UPLOAD_SECONDS)
        if path.stat().st_size == copied and not last:
            continue
        content = path.read_bytes()
        copied = len(content)
        if not last:  # an unfinished line may end in half a secret
            content = content[: content.rfind(b"\n") + 1]
        _quietly(partial(store.write, LOG_FILE, hide(content.decode(errors="replace"), secrets).encode()))


def _quietly(action: Callable[[], None]) -> None:
    with suppress(OSError, StorageError):  # a log that cannot be written must not hide why the run stopped
        action()
