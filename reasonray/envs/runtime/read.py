"""A source's tasks, as an environment reads them."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.core.records import Task
from reasonray.envs.base import Environment, Extended, extended, innermost
from reasonray.envs.reward import Reward
from reasonray.tasks.read import LONG_RESPONSE, MAX_RESPONSE, read_tasks, reason, replies
from reasonray.tasks.rows import numbered, read_rows
from reasonray.tasks.tables import Rows

GIVE_COLUMNS = "give that with --column NAME=VALUE; for an answer, any will do, as in --column answer=0"


def read_for(
    env: Environment,
    source: Source,
    split: str = "train",
    *,
    graded: bool = False,
    note: Callable[[str], None] | None = None,
) -> list[Task]:
    """A source as an environment reads it. To be `graded`, each row needs a reply, and a task may have several."""
    env = extended(env)
    env.origin = source.path

    def prepare(task: Task) -> Task:
        if graded:
            _check_replies(task)
        return env.prepare(task)

    # A reward function that was written for another trainer expects the rows as that trainer would give them.
    grader = innermost(env)
    foreign_reward = grader if isinstance(grader, Reward) and grader.is_foreign else None
    tasks = read_tasks(
        source,
        prepare,
        split,
        graded=graded,
        read_row=env.read_row,
        read_rows=functools.partial(_rows, env),
        whole_row=env.whole_row,
        as_written=foreign_reward is not None,
        note=note,
    )
    if foreign_reward is None:
        return tasks
    try:
        return foreign_reward.as_table(tasks)
    except ValueError as error:
        raise UserError(f"{source.path}: {error}") from None


def read_question(env: Extended, row: Mapping[str, Any], note: Callable[[str], None], is_built_in: bool) -> Task:
    """One row as a task. Without an answer it is `unlabelled`, and an environment that refuses that gets a `note`."""

    def prepare(task: Task) -> Task:
        if task.answer is not None:
            return env.prepare(task)
        task = replace(task, unlabelled=True)
        try:
            return replace(env.prepare(task), unlabelled=True)
        except Exception as error:
            if is_built_in:  # it takes unlabelled tasks, so the row lacks something else
                raise
            note(
                f"The environment's `prepare` refuses this task ({reason(error)}), so the question is asked as it "
                f"stands. If it needs more of a task, {GIVE_COLUMNS}."
            )
            return task

    def one_row(*_: object) -> Rows:
        yield "the question", dict(row)

    source = Source(path="solve")
    return read_tasks(source, prepare, read_row=env.read_row, read_rows=one_row, whole_row=env.whole_row)[0]


def _check_replies(task: Task) -> None:
    stored = replies(task)
    if not stored:
        raise ValueError(
            "no `response` to grade, and no list of `actions`; name its column with --column response=NAME"
        )
    if sum(map(len, stored)) > MAX_RESPONSE:
        raise ValueError(LONG_RESPONSE)


def _rows(env: Extended, source: Source, split: str, question_columns: Collection[str]) -> Rows:
    """The rows that the environment reads from a source itself, or else those of the usual readers."""
    try:
        env_rows = env.rows(source, source.split or split)
        if env_rows is not None:
            for place, row in numbered(env_rows):
                if not hasattr(row, "items"):
                    raise ValueError(f"the environment's `rows` must give dictionaries, and its {place} is {row!r:.60}")
                yield place, row
            return
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{source.path}: {reason(error)}") from error
    yield from read_rows(source, split, question_columns)
