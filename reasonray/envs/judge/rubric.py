"""The criteria that a task's replies are judged by: the job's, and then those of the row's `rubric` column."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from reasonray.core.errors import suggest
from reasonray.core.records import Task
from reasonray.tasks.cells import decoded

_JINJA = SandboxedEnvironment(undefined=StrictUndefined)
_LIKE_A_LIST = re.compile(r"\[.*\]", re.DOTALL)
_KEYS = ("text", "weight")


@dataclass(frozen=True)
class Criterion:
    text: str  # what the judge reads
    weight: float = 1.0
    # What feedback and the results call it: the job's words, before a row fills them in. A row's own criterion has no
    # name, since it may well hold the answer.
    name: str = ""


class Rubric:
    """Raises ValueError to say what is wrong with the job's criteria, or with a row."""

    def __init__(self, written: Any) -> None:
        self._criteria = [replace(criterion, name=criterion.text) for criterion in _read(decoded(written))]
        texts = [criterion.text for criterion in self._criteria]
        try:
            self._templates = [_JINJA.from_string(text) for text in texts]
            self._columns = {name for text in texts for name in meta.find_undeclared_variables(_JINJA.parse(text))}
        except TemplateError as error:
            raise ValueError(f"a criterion of the `rubric` is not a valid Jinja template: {error}") from None

    def of(self, task: Task) -> list[Criterion]:
        columns = task.row | {"question": task.question, "answer": task.answer, "solution": task.solution}
        filled = {name: value for name, value in columns.items() if value not in (None, "")}
        if missing := sorted(self._columns - filled.keys()):
            raise ValueError(f"env.rubric names the column '{missing[0]}', which is missing or empty in this row")
        try:
            texts = [template.render(filled) for template in self._templates]
        except TemplateError as error:
            raise ValueError(f"env.rubric cannot be filled in: {error}") from None

        criteria = [replace(criterion, text=text) for criterion, text in zip(self._criteria, texts, strict=True)]
        criteria += _read(decoded(task.row.get("rubric")))
        if not criteria:
            raise ValueError(
                "there is nothing to judge by; list the criteria in env.rubric, "
                "as in `env: {name: judge, rubric: [The reply answers the question.]}`, or in a `rubric` column"
            )
        return criteria


def _read(written: Any) -> list[Criterion]:
    """A list of criteria, or a text with one on each line."""
    if written is None:
        return []
    if isinstance(written, str) and _LIKE_A_LIST.fullmatch(written.strip()):
        raise ValueError(f"the `rubric` looks like a list, and is not valid JSON: {written!r:.60}")
    if isinstance(written, str):
        return [Criterion(line.strip()) for line in written.splitlines() if line.strip()]
    if not isinstance(written, list):
        raise ValueError(f"the `rubric` should be a list of criteria, and is {written!r:.60}")
    return [_criterion(number, item) for number, item in enumerate(written, 1)]


def _criterion(number: int, item: Any) -> Criterion:
    place = f"criterion {number} of the `rubric`"
    fields = item if isinstance(item, dict) else {"text": item}
    for key in fields:
        if key not in _KEYS:
            hint = "put a criterion that holds a colon in quotes" if " " in str(key) else suggest(str(key), _KEYS)
            raise ValueError(f"{place} has the unknown key '{key}'; {hint}")
    text = fields.get("text")
    if not (isinstance(text, str) and text.strip()):
        raise ValueError(f"{place} should be a sentence, or have one as its `text`")
    weight = 1.0 if fields.get("weight") is None else fields["weight"]
    if not (isinstance(weight, int | float) and 0 < weight < math.inf):
        raise ValueError(f"{place} needs a `weight` above 0, not {weight!r}; word a fault as what a good reply avoids")
    return Criterion(text.strip(), float(weight))
