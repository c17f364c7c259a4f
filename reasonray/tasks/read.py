"""From rows to checked tasks."""

import itertools
import json
import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from reasonray.config.schema import Source
from reasonray.errors import Unusable, UserError, describe, suggest
from reasonray.records import Task
from reasonray.tasks.messages import unfold_chat
from reasonray.tasks.rows import COLUMNS, MAX_ROW, TOO_LONG, Rows, column_name, read_rows
from reasonray.tasks.workbook import SheetDate

MAX_RESPONSE = 2**20  # characters in a stored response, or in a row's actions together
LONG_RESPONSE = f"a response may hold at most {MAX_RESPONSE:,} characters"


def replies(task: Task) -> list[str]:
    """The model's side of an episode, where a row gives it: a list of `actions`, or one `response`."""
    if isinstance(actions := task.row.get("actions"), list):
        return [str(action) for action in actions]
    return ["" if task.row["response"] is None else str(task.row["response"])] if "response" in task.row else []


def read_tasks(
    source: Source,
    prepare: Callable[[Task], Task],
    split: str = "train",
    *,
    unique: bool = True,
    read_row: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    read_rows: Callable[[Source, str, Collection[str]], Rows] = read_rows,
    whole_row: bool = False,
    note: Callable[[str], None] | None = None,
) -> list[Task]:
    """Read a source. `read_row` and `prepare` are the environment's, and raise ValueError for a bad task.

    `Unusable` rows are left out only if there is a `note` to say so.
    """
    mapped = {field: column_name(column) for field, column in source.columns.items()}
    names = {
        field: tuple(name for name in usual if name not in mapped.values()) for field, usual in COLUMNS.items()
    } | {field: (column,) for field, column in mapped.items()}
    tasks: list[Task] = []
    places: dict[str, str] = {}
    unusable: list[str] = []
    rows = itertools.islice(read_rows(source, split, names["question"]), source.limit)
    for number, (place, row) in enumerate(rows, 1):
        try:
            if _size(row := read_row(_named(row, names["answer"]))) > MAX_ROW:
                raise ValueError(TOO_LONG)
            task = prepare(_task(row, number, names, mapped.values(), whole_row))
        except Exception as error:
            if note and isinstance(error, Unusable):
                unusable.append(f"{place}: {error}")
                continue
            raise UserError(f"{source.path}, {place}: {reason(error)}") from error
        if not isinstance(task, Task):
            raise UserError(f"env: its `prepare` must return the task, and returned {task!r}")
        if unique and task.id in places:
            raise UserError(f"{source.path}, {place}: the id '{task.id}' is also that of {places[task.id]}")
        places[task.id] = place
        tasks.append(task)
    if not tasks:
        raise UserError(f"{source.path}, {unusable[0]}" if unusable else f"{source.path}: holds no tasks")
    if note and unusable:
        note(f"{source.path}: left out {len(unusable)} unusable rows, such as {unusable[0]}.")
    return tasks


def without(tasks: list[Task], held_out: Iterable[Task], question: Callable[[Task], str]) -> list[Task]:
    """The tasks that no held-out task repeats, whatever its case and spacing."""

    def key(task: Task) -> str:
        return "".join(question(task).casefold().split())

    taken = set(map(key, held_out))
    return [task for task in tasks if key(task) not in taken]


def reason(error: Exception) -> str:
    """A ValueError says what is wrong with the tasks. Anything else is a fault in a user's own code."""
    return str(error) if isinstance(error, ValueError) else describe(error)


def _named(raw: dict[str, Any], answer_columns: Collection[str]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, value in raw.items():
        if column_name(name) in row:
            raise ValueError(f"two columns are named '{column_name(name)}', but for case or spacing")
        if isinstance(value, SheetDate) and (column_name(name) in answer_columns or not value.shows_year):
            raise ValueError(f"'{name}' is the date {value}, as Excel reads 3/4; format the cell as text and retype it")
        row[column_name(name)] = value
    return row


def _task(
    row: dict[str, Any], number: int, names: dict[Any, tuple[str, ...]], needed: Iterable[str], whole_row: bool
) -> Task:
    for column in needed:
        if column not in row:
            raise ValueError(f"no column '{column}'; {suggest(column, row)}")

    found = {field: next((name for name in options if name in row), None) for field, options in names.items()}
    if found["question"] is None:
        raise ValueError(f"no question column among {', '.join(row)}; name it in `columns` or --column")
    if found["question"] == "messages" or isinstance(row[found["question"]], list):
        row = unfold_chat(row, found["question"], answered=found["answer"] is not None)
        return _task(row, number, names | {"question": ("question",)}, (), whole_row)
    rest = {name: _plain(value) for name, value in row.items() if name not in found.values()}
    if whole_row:  # and any value will do, since the environment reads it from there
        rest = {name: _plain(value) for name, value in row.items() if found.get(name) in (None, name)}
        row = row | {name: json.dumps(rest[name]) for name in rest if isinstance(rest[name], list | dict)}
    if response := found.pop("response", None):
        rest["response"] = _plain(row[response])
    text = {field: _text(column, row[column]) if column else None for field, column in found.items()}
    if found["question"] == "input" and "instruction" in rest and "instruction" in names["question"]:
        # The Alpaca layout: the input, often empty, is what the instruction is about.
        text["question"] = (
            "\n\n".join(filter(None, [_text("instruction", rest["instruction"]), text["question"]])) or None
        )
    if text["question"] is None:
        raise ValueError("the question is empty")
    return Task(text["id"] or str(number), text["question"], text["answer"], text["solution"], rest)


def _text(column: str, value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise ValueError(f"'{column}' should be text or a number, not {str(value)[:40]}")
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if re.search("[\ud800-\udfff]", text := str(value).strip()):
        raise ValueError(f"'{column}' holds half of a Unicode surrogate pair")
    return text or None


def _size(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 1


def _plain(value: Any) -> Any:
    """A value that survives JSON, pickling and hashing unchanged."""
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)
