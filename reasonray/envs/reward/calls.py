"""Lets calls of reward functions overlap while they wait, as on a server.

Async functions share one event loop. A plain function runs on the main thread, since many rely on that: math-verify's
time limits are signals, and a SQLite connection belongs to one thread. Only when such a call is seen to do nothing but
wait do the calls behind it start in threads. So a function that computes is never run twice at a time.
"""

import asyncio
import functools
import inspect
import resource
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import psutil

WATCH_SECONDS = 0.1
IDLE_SHARE = 0.05  # a process that uses less of a processor is waiting
THREAD_NAME = "reward-call"

Call = Callable[[], Any]


class _NeedsMainThread(BaseException):
    """Ends a call in a thread. It is no `Exception`, so that the function cannot take it for a wrong answer."""


def require_main_thread() -> None:
    """Within a call that runs in a thread, has that call made again on the main thread."""
    if threading.current_thread().name.startswith(THREAD_NAME):
        raise _NeedsMainThread


class Calls:
    """For the main thread. `begin` returns a function that waits for the call's result."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._lock = threading.Lock()
        self._queued: dict[Call, None] = {}  # plain calls that have not started, in order
        self._in_threads: dict[Call, Future[Any]] = {}
        self._may_use_threads = concurrency > 1
        self._watcher: threading.Thread | None = None

    def begin(self, call: Call, is_async: bool) -> Call:
        if is_async:
            task = self._loop.create_task(self._in_a_slot(call))
            return functools.partial(self.awaited, task)  # while it waits for one, the loop runs them all
        with self._lock:
            self._queued[call] = None
        return lambda: self.awaited(self._result(call))

    def awaited(self, result: Any) -> Any:
        """What a function returned, or for an async one what that comes to."""
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One for all calls, since a client that a function keeps is tied to its loop."""
        return asyncio.new_event_loop()

    @functools.cached_property
    def _threads(self) -> ThreadPoolExecutor:
        _guard_signals()
        return ThreadPoolExecutor(self._concurrency - 1, THREAD_NAME)

    async def _in_a_slot(self, call: Call) -> Any:
        async with self._slots:
            return await call()

    def _result(self, call: Call) -> Any:
        with self._lock:
            self._queued.pop(call, None)
            future = self._in_threads.pop(call, None)
            if self._queued and self._may_use_threads and not self._watcher:
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()
        if future is None:
            return call()
        try:
            return future.result()
        except _NeedsMainThread:
            self._may_use_threads = False
        return call()

    def _watch(self) -> None:
        """Until the queue is empty, looks for a moment at which the process only waits."""
        while True:
            is_waiting = _only_waits()
            with self._lock:
                if is_waiting and self._may_use_threads:
                    self._in_threads |= {call: self._threads.submit(call) for call in self._queued}
                    self._queued.clear()
                if not self._queued:
                    self._watcher = None
                    return


def _only_waits() -> bool:
    """Takes a moment to tell. A wait for the user in pdb does not count, and nor does one for a child process.

    Children compute, and many at once would miss the time limits that they meet alone.
    """
    used_before = _processor_seconds()
    time.sleep(WATCH_SECONDS)
    if _processor_seconds() - used_before > IDLE_SHARE * WATCH_SECONDS:
        return False
    main_frame = sys._current_frames()[threading.main_thread().ident or 0]
    in_debugger = any(frame.f_globals.get("__name__") == "pdb" for frame, _ in traceback.walk_stack(main_frame))
    return not in_debugger and not psutil.Process().children()


def _processor_seconds() -> float:
    """Of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@functools.cache
def _guard_signals() -> None:
    """In a thread these raise or reach the wrong call, and many graders would catch that and return 0."""

    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def on_main_thread(*args: Any, **kwargs: Any) -> Any:
            require_main_thread()
            return function(*args, **kwargs)

        return on_main_thread

    for name in ("signal", "alarm", "setitimer"):
        setattr(signal, name, guarded(getattr(signal, name)))
