"""Where a row has its text and its object, in a table whose columns are named for their subject."""

import json
import re
from typing import Any

from reasonray.core.records import Task
from reasonray.envs.json.objects import JsonObject, NoObject, find_object
from reasonray.models.reasoning import final_answer
from reasonray.tasks.answers import ground_truth
from reasonray.tasks.cells import decoded, plain
from reasonray.tasks.columns import COLUMNS
from reasonray.tasks.messages import CHAT_COLUMNS, reply_text

_TEXT_COLUMNS = ("text", "message", "document", "content", "body", "email", "sentence")
_HOLD_ANSWERS = (*COLUMNS["answer"], *CHAT_COLUMNS, "completion", "reward_model")
_NEVER_GUESSED = (*COLUMNS["id"], *COLUMNS["solution"], "schema", "response", "metadata", "meta", "info", "extra_info")
_OBJECT_TEXT = re.compile(r"\s*\{")


def guess_columns(row: dict[str, Any]) -> dict[str, str]:
    """By field, the column to take for a question or an answer that has none of the usual names. Only if it is sure."""
    others = {name: value for name, value in row.items() if name not in _NEVER_GUESSED}
    objects = [name for name, value in others.items() if _looks_like_an_object(value)]
    texts = [name for name, value in others.items() if isinstance(value, str) and name not in objects]
    guesses = {}
    if row.keys().isdisjoint(COLUMNS["question"]):
        candidates = [name for name in texts if name in _TEXT_COLUMNS] or texts
        if len(candidates) == 1:
            guesses["question"] = candidates[0]
    if row.keys().isdisjoint(_HOLD_ANSWERS):
        candidates = [name for name in objects if name not in COLUMNS["question"]]
        if len(candidates) == 1:
            guesses["answer"] = candidates[0]
    return guesses


def gold_object(task: Task) -> JsonObject:
    """A task's answer, or else the object that its worked reply ends with."""
    given = task.answer or ground_truth(task.row) or task.solution
    given = given or reply_text("completion", task.row.get("completion"))
    if not given:
        raise ValueError("no answer; fill in its JSON object, or name its column in `columns` or --column")
    text = (final_answer(given) or "") if isinstance(given, str) else json.dumps(given)
    try:
        return find_object(text)
    except NoObject as error:
        printed = decoded(text)  # pandas saves a dictionary as Python prints it
        if isinstance(printed, dict) and not _is_json(text):
            return find_object(json.dumps(plain(printed)))
        raise ValueError(f"the answer should be one JSON object, but {error}") from None


def without_the_answer(task: Task) -> dict[str, Any]:
    """The row without the column that its answer was read from. Under a name such as `context`, it would be shown."""
    if task.answer is None:
        return task.row
    given = decoded(task.answer)
    return {name: value for name, value in task.row.items() if name == "response" or decoded(value) != given}


def _looks_like_an_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and bool(_OBJECT_TEXT.match(value)))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
