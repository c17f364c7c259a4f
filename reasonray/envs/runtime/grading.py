"""Grading replies that rows already hold, with no model: what `grade` does."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue

from reasonray.config.schema import Limits, Plugin
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.runtime.action import action_of
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.models.reasoning import final_answer, standardize
from reasonray.tasks.read import replies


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
        workers = min(workers, len(tasks) or 1)
        for _ in range(workers):
            idle.put(stack.enter_context(closing(EnvWorker(env, Limits(step_seconds=seconds)))))
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        yield from threads.map(grade, tasks)


def _verdict(worker: EnvWorker, task: Task) -> Verdict:
    actions = []
    for text in replies(task):
        answer = final_answer(text)
        if answer is None:
            return Verdict(0.0, Outcome.TRUNCATED, "The reasoning was never closed.")
        actions.append(action_of(standardize(text), answer))
    # Every row is an episode of its own, so none may take up the session of an unfinished one.
    (reply,) = worker.play([Move(str(id(task)), task, tuple(actions))])
    unfinished = Verdict(0.0, Outcome.TRUNCATED, "The actions ended before the episode did.")
    return reply if isinstance(reply, Verdict) else unfinished
