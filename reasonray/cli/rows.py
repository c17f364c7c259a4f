"""`tasks` and `grade`: an environment without a job, a model or Ray."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pydantic import ValidationError

from reasonray.config.load import parse_value
from reasonray.config.locations import locate_plugin, locate_tasks
from reasonray.config.schema import Limits, Plugin, Source
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.runtime.action import action_of
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.models.renderer import final_answer
from reasonray.tasks.read import replies


def env_plugin(name: str, options: list[str]) -> Plugin:
    return Plugin.model_validate(values("--option", options) | {"name": locate_plugin(name, Path.cwd())})


def values(flag: str, items: list[str]) -> dict[str, Any]:
    return {key: parse_value(f"{flag} {key}", text) for key, text in _pairs(flag, items).items()}


def source_of(file: str, config: str | None, split: str | None, columns: list[str], limit: int | None) -> Source:
    path, mapping = locate_tasks(file, Path.cwd()), _pairs("--column", columns)
    try:
        return Source.model_validate(
            {"path": path, "config": config, "split": split, "columns": mapping, "limit": limit}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{'--column' if problem['loc'][0] == 'columns' else 'FILE'}: {problem['msg']}") from None


def read(
    file: str,
    env: str,
    config: str | None,
    split: str | None,
    columns: list[str],
    *,
    graded: bool = False,
    options: list[str] | None = None,
    limit: int | None = None,
) -> tuple[Plugin, list[Task]]:
    plugin, source = env_plugin(env, options or []), source_of(file, config, split, columns, limit)
    note = None if graded else _note  # `grade` prints a line for every row
    return plugin, read_for(build_env(plugin), source, graded=graded, note=note)


def grade_rows(
    env: Plugin, tasks: list[Task], workers: int = 1, seconds: float | None = None
) -> Iterator[tuple[Task, Verdict]]:
    """Each task with its verdict, in order."""
    idle: SimpleQueue[EnvWorker] = SimpleQueue()

    def grade(task: Task) -> tuple[Task, Verdict]:
        worker = idle.get()
        try:
            return task, _verdict(worker, task)
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for _ in range(workers := min(workers, len(tasks) or 1)):
            idle.put(stack.enter_context(closing(EnvWorker(env, Limits(step_seconds=seconds)))))
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        yield from threads.map(grade, tasks)


def _note(text: str) -> None:
    from reasonray.driver.display import inert

    print(inert(text), file=sys.stderr)


def _verdict(worker: EnvWorker, task: Task) -> Verdict:
    actions = []
    for text in replies(task):
        answer = final_answer(text)
        if answer is None:
            return Verdict(0.0, Outcome.TRUNCATED, "The reasoning was never closed.")
        actions.append(action_of(text, answer))
    # Every row is an episode of its own, so none may take up the session of an unfinished one.
    (reply,) = worker.play([Move(str(id(task)), task, tuple(actions))])
    unfinished = Verdict(0.0, Outcome.TRUNCATED, "The actions ended before the episode did.")
    return reply if isinstance(reply, Verdict) else unfinished


def _pairs(flag: str, items: list[str]) -> dict[str, str]:
    if bare := [item for item in items if "=" not in item]:
        raise UserError(f"{flag}: '{bare[0]}' has no value; write {flag} {bare[0]}=...")
    return dict(item.partition("=")[::2] for item in items)
