"""Grading replies that rows already hold, with no model: what `grade` does."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue

from reasonray.config.schema import Limits, Plugin
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.runtime.action import action_of
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.worker import EnvWorker, Move, Reply
from reasonray.envs.scoring import Attempt, Pending
from reasonray.models.reasoning import final_answer, standardize
from reasonray.tasks.read import replies


def grade_rows(
    env: Plugin, tasks: list[Task], workers: int = 1, seconds: float | None = None
) -> Iterator[tuple[Task, Verdict]]:
    """Each task with its verdict, in order. Where rewards need a group, the rows of one task are that group."""
    idle: SimpleQueue[EnvWorker] = SimpleQueue()

    def play(move: Move) -> Reply:
        worker = idle.get()
        try:
            return worker.play([move])[0]
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        workers = min(workers, len(tasks) or 1)
        for _ in range(workers):
            idle.put(stack.enter_context(closing(EnvWorker(env, Limits(step_seconds=seconds)))))
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        played = threads.map(partial(_play_row, play), tasks)
        for attempt, verdict in played:
            if isinstance(verdict, Pending):  # any later row may be of its group
                yield from _scored(env, [(attempt, verdict), *played], partial(threads.map, play))
            else:
                yield attempt.task, verdict


def _play_row(play: Callable[[Move], Reply], task: Task) -> tuple[Attempt, Verdict]:
    actions = []
    for text in replies(task):
        answer = final_answer(text)
        if answer is None:
            return Attempt(task, ()), Verdict(0.0, Outcome.TRUNCATED, "The reasoning was never closed.")
        actions.append(action_of(standardize(text), answer))
    # Every row is an episode of its own, so none may take up the session of an unfinished one.
    reply = play(Move(str(id(task)), task, tuple(actions)))
    if not isinstance(reply, Verdict):
        reply = Verdict(0.0, Outcome.TRUNCATED, "The actions ended before the episode did.")
    return Attempt(task, tuple(actions), reply.answer), reply


def _scored(
    env: Plugin, rows: list[tuple[Attempt, Verdict]], play_all: Callable[[list[Move]], Iterator[Reply]]
) -> Iterator[tuple[Task, Verdict]]:
    """The rows' tasks and verdicts, with the pending ones scored in their groups."""
    identity = build_env(env).identity
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)  # the rows' places, by their task
    for place, (attempt, verdict) in enumerate(rows):
        if isinstance(verdict, Pending):
            if verdict.questions:
                raise UserError(f"env: {env.name} needs a model as its {verdict.questions[0].role}")
            groups[identity(attempt.task)].append(place)

    moves = []
    for places in groups.values():
        attempts = tuple(rows[place][0] for place in places)
        moves.append(Move("group", attempts[0].task, attempts=attempts))
    scored: dict[int, Verdict] = {}
    for places, move, reply in zip(groups.values(), moves, play_all(moves), strict=True):
        scored.update(zip(places, move.verdicts(reply), strict=True))
    for place, (attempt, verdict) in enumerate(rows):
        yield attempt.task, scored.get(place, verdict)
