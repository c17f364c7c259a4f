"""What is known of a row's replies, to measure the judge by. It never changes a reward."""

import functools
from dataclasses import replace
from typing import Any

from reasonray.core.records import Outcome, Task
from reasonray.envs.base import OneAnswer
from reasonray.envs.scoring import REPLY_LABEL

SHORT_ANSWER = "_short_answer"  # the column of `task.row` for an answer that a rule can check
MAX_WORDS = 4  # a longer answer is one wording among many, so a reply that differs may be right too

_LABELS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(("false", "no", "0", "0.0"), False)


def with_reply_label(row: dict[str, Any]) -> dict[str, Any]:
    """Beside a `response`, or a `completion` as in KTO's layout, `label` says whether that reply is good."""
    column = next((name for name in ("response", "completion") if name in row), None)
    if column is None or "label" not in row:
        return row
    rest = {name: value for name, value in row.items() if name != "label"}
    written = "" if row["label"] is None else str(row["label"]).strip().lower()
    if not written:
        return rest
    if written not in _LABELS:
        raise ValueError(f"'label' says whether the {column} is good, so it is true or false, not {row['label']!r:.40}")
    return rest | {"response": row[column], REPLY_LABEL: _LABELS[written]}


def with_short_answer(task: Task) -> Task:
    if not task.answer:
        return task
    try:
        answer = _math().prepare(task).answer or ""
    except ValueError:
        return task
    if len(answer.split()) > MAX_WORDS:
        return task
    return replace(task, row=task.row | {SHORT_ANSWER: answer})


def is_right(task: Task, reply: str) -> bool | None:
    """Whether the reply ends on the row's short answer. None if there is none, or none is found in the reply."""
    if SHORT_ANSWER not in task.row:
        return None
    outcome = _math().grade(replace(task, answer=task.row[SHORT_ANSWER]), reply).outcome
    return None if outcome == Outcome.UNPARSED else outcome == Outcome.CORRECT


@functools.cache
def _math() -> OneAnswer:
    from reasonray.envs.math import Math  # SymPy is slow to import, and most rubrics' rows have no answers

    return Math()
