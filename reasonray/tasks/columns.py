"""The names under which data sets usually keep a task's fields."""

import functools
import re

from reasonray.tasks.messages import CHAT_COLUMNS

# Where a row has several of a field's names, the first one wins.
COLUMNS = {
    "id": ("id", "task_id", "unique_id", "problem_id", "_id", "uid"),
    "question": ("question", "problem", "prompt", "query", "input", "instruction", "task", *CHAT_COLUMNS),
    "answer": (
        "answer",
        "final_answer",
        "correct_answer",
        "expected_answer",
        "gold",
        "ground_truth",
        "target",
        "label",
        "output",
    ),
    "solution": ("solution", "rationale"),
}


@functools.lru_cache(maxsize=4096)
def column_name(name: str) -> str:
    """A column's name in normal form: `Final Answer` becomes `final_answer`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())
