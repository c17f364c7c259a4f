"""The `judge` environment: a frozen model marks each reply against a rubric, one criterion at a time.

`rubric` reads the criteria, `prompt` words a question about one, and `labels` reads what is known of a row's replies.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import PositiveInt

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import WithPassage
from reasonray.envs.judge import labels, prompt
from reasonray.envs.judge.rubric import Criterion, Rubric
from reasonray.envs.scoring import IS_CONTROL, Attempt, Pending, Question

JUDGE = "judge"  # the role


class Judge(WithPassage):
    judges = (JUDGE,)

    def __init__(self, rubric: list[str | dict[str, Any]] | str = "", max_tokens: PositiveInt = 512) -> None:
        """`max_tokens` is for the judge's reason and verdict on one criterion."""
        self._rubric = Rubric(rubric)
        self._max_tokens = max_tokens

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return labels.with_reply_label(row)

    def prepare(self, task: Task) -> Task:
        if task.unlabelled:  # the question of `solve`, which is not judged
            return task
        self._rubric.of(task)  # refuses a row that has no criteria, or lacks a column that they name
        return labels.with_short_answer(task)

    def grade(self, task: Task, response: str) -> Verdict:
        if task.unlabelled:
            return Verdict(0.0, Outcome.UNKNOWN)
        # An empty reply would meet every criterion that only forbids something.
        if not response.strip() and not task.row.get(IS_CONTROL):
            return Verdict(0.0, Outcome.UNPARSED, "The reply is empty.")
        questions = tuple(
            Question(JUDGE, prompt.asking(task, response, criterion.text), prompt.CHOICES, self._max_tokens)
            for criterion in self._rubric.of(task)
        )
        return Pending(questions=questions, truth=labels.is_right(task, response))

    def score_group(self, attempts: Sequence[Attempt], earlier: Sequence[Verdict]) -> list[Verdict]:
        return [_verdict(self._rubric.of(attempt.task), attempt.rulings) for attempt in attempts]


def _verdict(criteria: Sequence[Criterion], rulings: Sequence[str]) -> Verdict:
    """The reward is the share of the weight that is met. Only a reply that meets every criterion is correct."""
    marks = [(criterion, ruling == prompt.MET) for criterion, ruling in zip(criteria, rulings, strict=True)]
    unmet = [criterion for criterion, is_met in marks if not is_met]
    metrics = {criterion.name: float(is_met) for criterion, is_met in marks if criterion.name}
    if not unmet:
        return Verdict(1.0, Outcome.CORRECT, "The reply meets every criterion.", metrics=metrics)

    earned = sum(criterion.weight for criterion, is_met in marks if is_met)
    reward = earned / sum(criterion.weight for criterion in criteria)
    named = "".join(f"\n- {criterion.name}" for criterion in unmet if criterion.name)
    feedback = f"The reply misses {len(unmet)} of the {len(criteria)} criteria.{named}"
    return Verdict(reward, Outcome.WRONG, feedback, metrics=metrics)
