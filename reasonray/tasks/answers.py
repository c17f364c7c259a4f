"""Answers that a row holds outside an answer column, and labels that only look like answers."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reasonray.core.records import Task
from reasonray.tasks.cells import as_text, decoded, nested
from reasonray.tasks.messages import reply_text

GROUND_TRUTH = "reward_model.ground_truth"  # verl's

# Names that may also mean something else, so they count only for an environment that lacks an answer without them.
_RARER_COLUMNS = (
    "gold_answer",
    "gt_answer",
    "ground_truth_answer",
    "reference_answer",
    "true_answer",
    "answers",
    "golden_answers",
    "ideal",
    "gt",
)
_REPLY_COLUMN = re.compile(r"(completion|response|output|chosen|rejected)s?(_?[ab\d])?")  # such as `response_a`
_RATINGS = ("true", "false", "0", "1", "0.0", "1.0")

_ONE_FORMULA = re.compile(
    r"\$\$?[^$]+\$\$?"  # $x$ or $$x$$
    r"|\\\(((?!\\\)).)+\\\)"  # \(x\)
    r"|\\\[((?!\\\]).)+\\\]"  # \[x\]
)
_CALCULATION = re.compile(r"\d\s*([-+*/]|\\times|\\cdot|\\div)\s*\(?\d[\d\s.)]*=")  # such as `3 * 4 =`
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")  # two letters or more, and no LaTeX command
_SENTENCE_SIGN = re.compile(r"[.!:](\s|\Z)|\b(is|are|so|get)\b", re.IGNORECASE)
_MAX_BARE_LENGTH = 500  # characters
_MAX_BARE_WORDS = 3


def ground_truth(row: Mapping[str, Any]) -> Any:
    """The answer of a row in verl's layout, with its type, or None."""
    if GROUND_TRUTH in row:  # flattened for a table
        return row[GROUND_TRUTH]
    if "reward_model" not in row:
        return None
    try:
        return nested(row["reward_model"], ["ground_truth"])
    except KeyError:
        return None


def one_answer(column: str, value: Any) -> str | None:
    """The text of a value that is a single answer, alone or in a list. Otherwise None."""
    listed = decoded(value)
    # As text, ["42"] lists answers, but [1, 2] may be an interval.
    if isinstance(listed, list) and listed and all(isinstance(item, str) for item in listed):
        value = listed
    if isinstance(value, dict) or (isinstance(value, list) and len(value) != 1):
        return None
    return as_text(column, value)


def with_implied_answer(task: Task) -> Task | None:
    """A task that has no answer, with the one that its row implies, if any."""
    for column in _RARER_COLUMNS:
        if answer := one_answer(column, task.row.get(column)):
            return replace(task, answer=answer)
    if task.solution:
        return replace(task, answer=task.solution) if _is_bare(task.solution) else None
    completion = as_text("completion", reply_text("completion", task.row.get("completion")))
    if completion is None:
        return None
    row = {column: value for column, value in task.row.items() if column != "completion"}
    if _is_bare(completion):
        return replace(task, answer=completion, row=row)
    return replace(task, solution=completion, row=row)


def refuse_preference_label(row: Mapping[str, Any], answer_column: str | None, replied: bool, graded: bool) -> None:
    """Raise ValueError if the row rates a reply, and its rating or its reply would be taken for the answer.

    `replied` says that its chat ends with a reply. In a row to be `graded`, a `response` is no sign of a rating.
    """
    if "kto_tag" in row and answer_column in (None, "output"):
        column = "kto_tag"
    elif answer_column == "label" and _is_rating(row["label"]) and (replied or _has_reply_column(row, graded)):
        column = "label"
    else:
        return
    raise ValueError(
        f"'{column}' holds preference labels, which rate a reply and are not answers; "
        "name the column of answers in `columns` or --column"
    )


def _is_rating(label: Any) -> bool:
    return str(label).strip().lower() in _RATINGS


def _has_reply_column(row: Mapping[str, Any], graded: bool) -> bool:
    columns = {column for column in row if _REPLY_COLUMN.fullmatch(column)}
    if graded:
        columns.discard("response")
    return bool(columns)


def _is_bare(text: str) -> bool:
    """Whether a text is an answer and no more: a formula or a few words, without a sentence or a calculation."""
    if "\n" in text or len(text) > _MAX_BARE_LENGTH:
        return False
    if "\\boxed" in text or "####" in text or _CALCULATION.search(text):
        return False
    if _ONE_FORMULA.fullmatch(text):
        return True
    return len(_WORD.findall(text)) <= _MAX_BARE_WORDS and not _SENTENCE_SIGN.search(text)
