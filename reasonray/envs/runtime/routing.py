"""Sends each move to the environment of its task's source. Each environment has a worker of its own."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Generic, Protocol, TypeVar

from reasonray.config.schema import Job, Plugin
from reasonray.config.shipping import unpack_env
from reasonray.config.task_sources import ENV_KEY, env_keys, envs_in_use
from reasonray.envs.runtime.worker import Move, Reply


class Worker(Protocol):
    def play(self, moves: list[Move]) -> list[Reply]: ...

    def close(self) -> None: ...


W = TypeVar("W", bound=Worker)


class EnvRouter(Generic[W]):
    """Plays as one worker does. Sources that name one environment with the same options share its worker."""

    def __init__(self, job: Job, packed: Mapping[str, bytes], make_worker: Callable[[Plugin], W]) -> None:
        """`packed` has the plug-ins' files, by their keys in the job."""
        plugins = envs_in_use(job)
        self._env_keys = env_keys(job)
        self.workers: list[W] = []
        self._by_env_key: dict[str, W] = {}
        with ExitStack() as started:
            for key in plugins:
                twins = [worker for other, worker in self._by_env_key.items() if plugins[other] == plugins[key]]
                if not twins:
                    self.workers.append(make_worker(unpack_env(plugins[key], key, packed)))
                    started.callback(self.workers[-1].close)
                self._by_env_key[key] = twins[0] if twins else self.workers[-1]
            started.pop_all()

    def worker_of(self, source: str | None) -> W:
        return self._by_env_key[self._env_keys.get(source or "", ENV_KEY)]

    def play(self, moves: list[Move]) -> list[Reply]:
        """One reply for each move. An environment sees each task with the id that its source gave it."""
        replies: dict[int, Reply] = {}
        for worker in self.workers:
            places = [place for place, move in enumerate(moves) if self.worker_of(move.task.source) is worker]
            if places:
                own_moves = [_as_read(moves[place]) for place in places]
                replies.update(zip(places, worker.play(own_moves), strict=True))
        return [replies[place] for place in range(len(moves))]

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


def _as_read(move: Move) -> Move:
    if move.task.source_name is None:
        return move
    task = move.task.as_read
    return replace(move, task=task, attempts=tuple(replace(attempt, task=task) for attempt in move.attempts))
