"""A real Jupyter kernel, whose cells can be interrupted."""

import re
from contextlib import contextmanager
from dataclasses import dataclass

from jupyter_client.manager import start_new_kernel


@dataclass
class Cell:
    """What a cell showed."""

    stdout: str = ""
    stderr: str = ""
    result: dict | None = None  # by MIME type
    error: str | None = None  # the exception's name
    traceback: str = ""


@contextmanager
def kernel(folder, timeout=600):
    """Yields a function that runs a cell, and interrupts it once its output holds the text `until`."""
    manager, client = start_new_kernel(cwd=str(folder), startup_timeout=timeout)

    def run(code, until=None):
        cell = Cell()

        def take(message):
            nonlocal until
            content = message["content"]
            if message["msg_type"] == "stream":
                setattr(cell, content["name"], getattr(cell, content["name"]) + content["text"])
            elif message["msg_type"] == "execute_result":
                cell.result = content["data"]
            elif message["msg_type"] == "error":
                cell.error = content["ename"]
                cell.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))
            if until and until in cell.stdout + cell.stderr:
                until = None
                manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=take, timeout=timeout, allow_stdin=False, stop_on_error=False)
        return cell

    try:
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
