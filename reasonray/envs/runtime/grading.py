"""Grading replies that rows already hold, with no model: what `grade` does."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from queue import SimpleQueue

from reasonray.config.pools import Limits
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended
from reasonray.envs.reward import Reward
from reasonray.envs.runtime.action import UNCLOSED, action_of, as_truncated, is_unclosed, unclosed_action
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.worker import EnvWorker, Move, Reply
from reasonray.envs.scoring import Attempt, Pending
from reasonray.models.reasoning import final_answer, standardize
from reasonray.tasks.read import replies


def grade_rows(
    env: Plugin, tasks: list[Task], workers: int = 1, seconds: float | None = None
) -> Iterator[tuple[Task, Verdict]]:
    """Each task with its verdict, in order. Where rewards need a group, the rows of one task are that group."""
    built = build_env(env)
    together = built.concurrency if isinstance(built, Reward) else 1  # a worker lets these calls overlap
    idle: SimpleQueue[EnvWorker] = SimpleQueue()

    def play(moves: list[Move]) -> list[Reply]:
        worker = idle.get()
        try:
            return worker.play(moves)
        finally:
            idle.put(worker)

    def play_all(moves: list[Move]) -> Iterator[Reply]:
        size = max(1, min(together, len(moves) // workers))
        batches = [moves[start : start + size] for start in range(0, len(moves), size)]
        return itertools.chain.from_iterable(threads.map(play, batches))

    with ExitStack() as stack:
        workers = min(workers, len(tasks) or 1)
        for _ in range(workers):
            idle.put(stack.enter_context(closing(EnvWorker(env, Limits(step_seconds=seconds)))))
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        moves = [_move_of(task) for task in tasks]
        played = map(_ended, moves, play_all(moves))
        for attempt, verdict in played:
            if isinstance(verdict, Pending):  # any later row may be of its group
                yield from _scored(env, built, [(attempt, verdict), *played], play_all)
            else:
                yield attempt.task, verdict


def _move_of(task: Task) -> Move:
    """A row's replies, up to any that never closes its reasoning."""
    actions = []
    for text in replies(task):
        answer = final_answer(text)
        if answer is None:
            actions.append(unclosed_action(standardize(text)))
            break
        actions.append(action_of(standardize(text), answer))
    # Every row is an episode of its own, so none may take up the session of an unfinished one.
    return Move(str(id(task)), task, tuple(actions))


def _ended(move: Move, reply: Reply) -> tuple[Attempt, Verdict]:
    if not isinstance(reply, Verdict):
        reply = Verdict(0.0, Outcome.TRUNCATED, "The actions ended before the episode did.")
    attempt = Attempt(move.task, move.actions, reply.answer, cut_off=any(map(is_unclosed, move.actions)))
    return attempt, reply if isinstance(reply, Pending) else _final(attempt, reply)


def _final(attempt: Attempt, verdict: Verdict) -> Verdict:
    return as_truncated(verdict, UNCLOSED) if attempt.cut_off else verdict


def _scored(
    env: Plugin,
    built: Extended,
    rows: list[tuple[Attempt, Verdict]],
    play_all: Callable[[list[Move]], Iterator[Reply]],
) -> Iterator[tuple[Task, Verdict]]:
    """The rows' tasks and verdicts, with the pending ones scored in their groups."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)  # the rows' places, by their task
    for place, (attempt, verdict) in enumerate(rows):
        if isinstance(verdict, Pending):
            if verdict.questions:
                role = verdict.questions[0].role
                raise UserError(f"env: {env.name} asks a model, so name a job file that sets roles.{role} with --job")
            groups[built.identity(attempt.task)].append(place)

    moves = []
    for places in groups.values():
        attempts = tuple(rows[place][0] for place in places)
        moves.append(Move(f"group/{places[0]}", attempts[0].task, attempts=attempts))
    scored: dict[int, Verdict] = {}
    for places, move, reply in zip(groups.values(), moves, play_all(moves), strict=True):
        scored.update(zip(places, move.verdicts(reply), strict=True))
    for place, (attempt, verdict) in enumerate(rows):
        yield attempt.task, _final(attempt, scored[place]) if place in scored else verdict
