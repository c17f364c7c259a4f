"""Where a local run's environment plays: in child processes as on Ray, or in this process under a debugger."""

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from reasonray.backends.local.terminal import UserTerminal, WorkerTerminal
from reasonray.config.schema import Plugin
from reasonray.core.errors import RunError, plugin_traceback
from reasonray.driver.display import Display
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.routing import EnvRouter
from reasonray.envs.runtime.sessions import SessionHost
from reasonray.envs.runtime.worker import DebuggerQuit, EnvWorker, Move, Reply, is_error
from reasonray.rollout.requests import Play, Setup

CLOSE_SECONDS = 5


class ChildEnvironments:
    """Up to `replicas` workers, each started when all the others have a chunk."""

    def __init__(self, setup: Setup, replicas: int, display: Display) -> None:
        self._setup = setup
        self._replicas = replicas
        self._terminal = UserTerminal(display)
        self._workers: list[_Worker] = []

    @contextlib.contextmanager
    def reserve(self) -> Iterator[Play]:
        """One worker for all of a chunk's moves, so that its episodes stay where their sessions are."""
        if len(self._workers) < self._replicas and all(worker.chunks for worker in self._workers):
            self._workers.append(_Worker(self._setup, self._terminal))
        worker = min(self._workers, key=lambda worker: worker.chunks)
        worker.chunks += 1
        try:
            yield worker.play
        finally:
            worker.chunks -= 1

    async def close(self) -> None:
        self._terminal.closed.set()
        await asyncio.gather(*(worker.close() for worker in self._workers))


class _Worker:
    """An `EnvWorker` for each environment, and the thread that waits for them."""

    def __init__(self, setup: Setup, user: UserTerminal) -> None:
        self.chunks = 0
        self._user = user
        self._terminal = WorkerTerminal(user)
        make_worker = partial(EnvWorker, limits=setup.job.limits, terminal=self._terminal, lazy=True)
        self._router = EnvRouter(setup.job, setup.sources, make_worker)
        self._thread = ThreadPoolExecutor(1)
        self._started = self._thread.submit(self._start)  # while the engine loads

    async def play(self, moves: list[Move]) -> list[Reply]:
        return await asyncio.wrap_future(self._thread.submit(self._play, moves))

    async def close(self) -> None:
        for worker in self._router.workers:
            worker.interrupt()
        closed = asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown(wait=False)
        await asyncio.wait([closed], timeout=CLOSE_SECONDS)  # a notebook's prompt cannot be taken back
        closed.cancel()

    def _start(self) -> None:
        for worker in self._router.workers:
            worker.start()

    def _play(self, moves: list[Move]) -> list[Reply]:
        try:
            self._started.result()
            if self._user.closed.is_set():
                raise DebuggerQuit
            return self._router.play(moves)
        except DebuggerQuit:
            self._user.closed.set()  # or moves that are already queued would prompt again
            raise

    def _close(self) -> None:
        self._router.close()
        self._terminal.close()


class InProcessEnvironment:
    """Plays on the event loop's own thread, which is the one that a debugger is sure to trace.

    Nothing can be killed here, so steps have no time limit.
    """

    def __init__(self, setup: Setup) -> None:
        self._router = EnvRouter(setup.job, setup.sources, partial(_InProcessWorker, retries=setup.job.limits.retries))
        self._fatal: RunError | None = None

    @contextlib.contextmanager
    def reserve(self) -> Iterator[Play]:
        yield self._play

    async def close(self) -> None:
        pass

    async def _play(self, moves: list[Move]) -> list[Reply]:
        loop = asyncio.get_running_loop()
        replies: asyncio.Future[list[Reply]] = loop.create_future()

        def play_outside_the_loop() -> None:
            # A grader may run an event loop of its own, which asyncio allows only with no task and no loop running.
            if replies.cancelled():
                return
            asyncio._set_running_loop(None)
            try:
                if self._fatal:
                    raise self._fatal
                replies.set_result(self._router.play(moves))
            except RunError as error:
                self._fatal = error
                replies.set_exception(error)
            finally:
                asyncio._set_running_loop(loop)

        loop.call_soon(play_outside_the_loop)
        return await replies


class _InProcessWorker:
    """Starts its environment at the first move."""

    def __init__(self, env: Plugin, retries: int) -> None:
        self._env = env
        self._retries = retries
        self._host: SessionHost | None = None

    def play(self, moves: list[Move]) -> list[Reply]:
        return [self._play_one(move) for move in moves]

    def close(self) -> None:
        pass

    def _play_one(self, move: Move) -> Reply:
        host = self._host or self._start()
        reply = host.play(move)
        for _ in range(self._retries):
            if is_error(reply):
                reply = host.play(move)
        return reply

    def _start(self) -> SessionHost:
        try:
            env = build_env(self._env)
            env.start()
        except Exception as error:
            raise RunError(f"the environment did not start: {plugin_traceback(error)}") from error
        self._host = SessionHost(env, debugging=True)
        return self._host
