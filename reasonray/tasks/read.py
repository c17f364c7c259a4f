"""From a source's rows to checked tasks, with a message that names the row for each one that is refused."""

import itertools
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import Unusable, UserError, describe
from reasonray.core.records import Task
from reasonray.tasks.answers import with_implied_answer
from reasonray.tasks.cells import size
from reasonray.tasks.layout import Layout
from reasonray.tasks.limits import MAX_ROW, MAX_ROWS, TOO_LONG, TOO_MANY
from reasonray.tasks.messages import is_chat, reply_text
from reasonray.tasks.rows import read_rows
from reasonray.tasks.tables import Rows

MAX_RESPONSE = 2**20  # characters in a stored response, or in a row's actions together
LONG_RESPONSE = f"a response may hold at most {MAX_RESPONSE:,} characters"
TELL_EVERY = 100_000  # rows, which take some seconds
_ID_ADVICE = "give each task an id of its own, or rename that column"


def replies(task: Task) -> list[str]:
    """The model's side of an episode, where a row gives it: `actions`, a `response`, or a `completion` message."""
    actions = task.row.get("actions")
    if isinstance(actions, list):
        return [str(action) for action in actions]
    if "response" in task.row:
        response = task.row["response"]
        return ["" if response is None else str(response)]
    if is_chat(task.row.get("completion")):
        return [reply_text("completion", task.row["completion"])]
    return []


def read_tasks(
    source: Source,
    prepare: Callable[[Task], Task],
    split: str = "train",
    *,
    graded: bool = False,
    read_row: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    read_rows: Callable[[Source, str, Collection[str]], Rows] = read_rows,
    whole_row: bool = False,
    as_written: bool = False,
    note: Callable[[str], None] | None = None,
) -> list[Task]:
    """Read a source. `read_row` and `prepare` are the environment's, and raise ValueError for a bad task.

    Rows that are `graded` may share an id. `Unusable` rows are left out only if there is a `note` to say so.
    `as_written` adds to `task.row` what a reward function for TRL or verl reads.
    """
    layout = Layout(source.columns, whole_row=whole_row, prompt_first=as_written, graded=graded)
    tasks: list[Task] = []
    places: dict[str, str] = {}  # by id
    unusable: list[str] = []
    rows = itertools.islice(read_rows(source, split, layout.question_columns), source.limit)
    for number, (place, raw) in enumerate(rows, 1):
        if number > MAX_ROWS:
            raise UserError(f"{source.path}: {TOO_MANY}")
        if number % TELL_EVERY == 0:
            print(f"Read {number:,} rows so far.", file=sys.stderr)
        try:
            row = read_row(layout.named(raw))
            if not isinstance(row, Mapping):
                raise ValueError(f"the environment's `read_row` must return the row, and returned {row!r:.60}")
            if size(row) > MAX_ROW:
                raise ValueError(TOO_LONG)
            task = layout.task(row, number)
            if as_written:
                task = replace(task, row=task.row | layout.as_written(raw, task))
            task = _prepared(task, prepare)
        except Exception as error:
            if note and isinstance(error, Unusable):
                unusable.append(f"{place}: {error}")
                continue
            raise UserError(f"{source.path}, {place}: {reason(error)}{_pair_hint(raw)}") from error
        if not isinstance(task, Task):
            raise UserError(f"env: its `prepare` must return the task, and returned {task!r}")
        if not graded and task.id in places:
            repeated = f"the id '{task.id}' is also that of {places[task.id]}"
            raise UserError(f"{source.path}, {place}: {repeated}; {_ID_ADVICE}")
        places[task.id] = place
        tasks.append(task)
    account_for_unusable(source, unusable, len(tasks), note)
    if not tasks:
        raise UserError(f"{source.path}: holds no tasks")
    return tasks


def account_for_unusable(source: Source, unusable: list[str], kept: int, note: Callable[[str], None] | None) -> None:
    """Notes the rows that were left out, each given with its place and reason, or refuses a source of nothing else."""
    if unusable and not kept:
        raise UserError(f"{source.path}, {unusable[0]}")
    if note and unusable:
        note(f"{source.path}: left out {len(unusable)} unusable rows, such as {unusable[0]}.")


def reason(error: Exception) -> str:
    """A ValueError says what is wrong with the tasks. Anything else is a fault in a user's own code."""
    if isinstance(error, ValueError | UserError) and str(error):
        return str(error)
    return describe(error)


def _prepared(task: Task, prepare: Callable[[Task], Task]) -> Task:
    """An environment that refuses a task without an answer is offered the one that the row implies."""
    try:
        return prepare(task)
    except ValueError as error:
        if task.answer or isinstance(error, Unusable):
            raise
        answered = with_implied_answer(task)
        if answered is None:
            raise
    return prepare(answered)


def _pair_hint(row: dict[str, Any]) -> str:
    if "chosen" in row and "rejected" in row:
        return ". `chosen` and `rejected` are preference labels of two replies, not a task's question or answer"
    return ""
