"""Threads for work that blocks and cannot be cancelled, such as loading a model."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

THREAD_NAME = "reasonray-blocking"


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike `asyncio.to_thread`, work that never ends does not keep the event loop from closing."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name=THREAD_NAME, daemon=True).start()
    return result


def any_running() -> bool:
    return any(thread.name == THREAD_NAME for thread in threading.enumerate())
