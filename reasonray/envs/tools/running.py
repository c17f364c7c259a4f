"""Calls a user's functions, within a time limit. Whatever goes wrong in one is a result that the model reads."""

import asyncio
import bdb
import contextlib
import functools
import inspect
import signal
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from types import FrameType
from typing import Any

from reasonray.envs.tools.toolbox import Described


class ToolFailure(Exception):
    """Its message is all that the model reads."""


class _OutOfTime(BaseException):
    """It is no `Exception`, so that a tool which retries on any of those still ends."""


@dataclass(frozen=True)
class Result:
    text: str
    is_error: bool = False


def failure(reason: str) -> Result:
    """In TRL's words, so that a model which was trained there knows it."""
    return Result(str({"error": reason}), is_error=True)


class Runner:
    """Plain functions run on the main thread, one at a time. Async ones all run at once, on one loop beside it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def begin(self, tool: Described, arguments: dict[str, Any]) -> Callable[[], Result]:
        """Returns a function that gives the result. Only an async tool starts before that is called."""
        call = functools.partial(tool.function, **arguments)
        if inspect.iscoroutinefunction(tool.function):
            return functools.partial(self._result, self._submit(self._in_time(call())).result)
        return functools.partial(self._result, call if tool.keeps_time else functools.partial(self._call_plain, call))

    def awaited(self, returned: Any) -> Any:
        """What a function returned, or for an async one what that comes to."""
        return self._submit(returned).result() if inspect.isawaitable(returned) else returned

    def _call_plain(self, call: Callable[[], Any]) -> Any:
        with _alarm(self._seconds):
            returned = call()
        # A plain decorator may hide an async function.
        return self.awaited(self._in_time(returned)) if inspect.isawaitable(returned) else returned

    def _result(self, wait: Callable[[], Any]) -> Result:
        try:
            return Result(str(wait()))
        except bdb.BdbQuit:
            raise
        except _OutOfTime:
            return failure(self._too_slow)
        except ToolFailure as error:
            return failure(str(error))
        except (Exception, SystemExit) as error:
            return failure(f"{type(error).__name__}: {error}")

    @property
    def _too_slow(self) -> str:
        return f"The tool took more than {self._seconds:g} s."

    async def _in_time(self, call: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self._seconds) as limit:
                return await call
        except TimeoutError:
            if limit.expired():
                raise ToolFailure(self._too_slow) from None
            raise
        except SystemExit as stop:  # it would end the loop of all calls
            raise ToolFailure(f"SystemExit: {stop}") from None

    def _submit(self, call: Awaitable[Any]) -> Future[Any]:
        async def awaiting() -> Any:
            return await call

        return asyncio.run_coroutine_threadsafe(awaiting(), self._loop)

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One for all calls, since a client that a tool keeps is tied to its loop."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name="async-tools", daemon=True).start()
        return loop


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Interrupts Python code and waits. Code that is stuck elsewhere meets the step's limit, which ends the worker."""
    if threading.current_thread() is not threading.main_thread():  # as in the driver's process, under a debugger
        yield
        return

    def interrupt(number: int, frame: FrameType | None) -> None:
        modules = {each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame)}
        if "pdb" not in modules:  # a user at a breakpoint has no limit
            raise _OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
