"""Lets calls of reward functions overlap while they wait, as on a server.

Async functions share one event loop. A plain function runs on the main thread, since many rely on that: math-verify's
time limits are signals, and a SQLite connection belongs to one thread. Only when such a call is seen to do nothing but
wait, and nothing ties its function to that thread, do that function's other calls start in threads. So a function that
computes is never run twice at a time.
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

from reasonray.envs.reward.thread_safety import may_be_thread_bound

WATCH_SECONDS = 0.1
IDLE_SHARE = 0.05  # a process that uses less of a processor is waiting
THREAD_NAME = "reward-call"

Call = Callable[[], Any]
RewardFunction = Callable[..., Any]


class _NeedsMainThread(BaseException):
    """Ends a call in a thread. It is no `Exception`, so that the function cannot take it for a wrong answer."""


def require_main_thread() -> None:
    """Within a call that runs in a thread, has that call made again on the main thread."""
    if threading.current_thread().name.startswith(THREAD_NAME):
        raise _NeedsMainThread


class Calls:
    """For the main thread. `begin` and `begin_async` return a function that waits for the call's result."""

    def __init__(self, concurrency: int, is_asked_for: bool) -> None:
        """A job that has asked for its `concurrency` vouches that its functions are safe in threads."""
        self._concurrency = concurrency
        self._is_asked_for = is_asked_for
        self._slots = asyncio.Semaphore(concurrency)
        self._lock = threading.Lock()
        self._queued: dict[Call, RewardFunction] = {}  # calls that may yet start in threads, in order
        self._on_main_thread: RewardFunction | None = None  # the function whose call runs there now
        self._in_threads: dict[Call, Future[Any]] = {}
        self._may_use_threads = concurrency > 1
        self._watcher: threading.Thread | None = None

    def begin_async(self, call: Call) -> Call:
        task = self._loop.create_task(self._in_a_slot(call))
        return functools.partial(self.awaited, task)  # while it waits for one, the loop runs them all

    def begin(self, call: Call, function: RewardFunction, has_state: bool) -> Call:
        """`call` calls the plain `function`. What its `setup` made is often for one caller at a time."""
        if self._is_asked_for or not has_state:
            with self._lock:
                self._queued[call] = function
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
            self._on_main_thread = self._queued.pop(call, None)
            future = self._in_threads.pop(call, None)
            if self._queued and self._may_use_threads and not self._watcher:
                self._watcher = threading.Thread(target=self._watch, daemon=True)
                self._watcher.start()
        if future is not None:
            try:
                return future.result()
            except _NeedsMainThread:
                self._may_use_threads = False
        try:
            return call()
        finally:
            self._on_main_thread = None

    def _watch(self) -> None:
        """Until the queue is empty, looks for a moment at which a function only waits."""
        while True:
            function = self._on_main_thread
            is_waiting = _only_waits()
            with self._lock:
                if is_waiting and function is not None and function is self._on_main_thread:
                    self._start_in_threads(function)
                if not (self._queued and self._may_use_threads):
                    self._watcher = None
                    return

    def _start_in_threads(self, function: RewardFunction) -> None:
        """Its queued calls. Those of a function that is not safe there only leave the queue."""
        calls = [call for call, called in self._queued.items() if called is function]
        for call in calls:
            del self._queued[call]
        if not (calls and self._may_use_threads):
            return
        if self._is_asked_for or not may_be_thread_bound(function, vars(self).get("_loop")):
            self._in_threads |= {call: self._threads.submit(call) for call in calls}


def _only_waits() -> bool:
    """Takes a moment to tell. A wait for the user in pdb does not count, and nor does one for a child process.

    Children compute, and many at once would miss the time limits that they meet alone.
    """
    used_before = _processor_seconds()
    started = time.monotonic()
    time.sleep(WATCH_SECONDS)
    if _processor_seconds() - used_before > IDLE_SHARE * WATCH_SECONDS:
        return False
    # On a busy or throttled machine, a function that computes may have been given no processor at all.
    process = psutil.Process()
    was_held_up = time.monotonic() - started > 2 * WATCH_SECONDS
    wants_to_run = psutil.LINUX and process.status() != psutil.STATUS_SLEEPING  # there, it is the main thread's
    if was_held_up or wants_to_run:
        return False
    main_frame = sys._current_frames()[threading.main_thread().ident or 0]
    in_debugger = any(frame.f_globals.get("__name__") == "pdb" for frame, _ in traceback.walk_stack(main_frame))
    return not in_debugger and not process.children()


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
