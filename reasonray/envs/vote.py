"""The `vote` environment: for tasks with no answers, the commonest answer of a group is the label (Zuo et al. 2025).

Another environment poses the tasks and finds each reply's answer. It also grades the held-out tasks that have answers,
as it would alone. A reply to any other task has `agreed` or `dissented`, and is never called correct.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from reasonray.config.built_ins import built_in
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, Once, Session, WithPassage
from reasonray.envs.scoring import Attempt, Pending
from reasonray.tasks.answers import with_implied_answer

FEWEST_VOTES = 2  # one reply alone is no majority


class Vote(Extended):
    gives_answers = True

    def __init__(self, answers: Literal["math", "choice"] = "math") -> None:
        """`answers` is the environment that reads them."""
        self._reader: WithPassage = built_in("env", answers)()
        self.step_seconds = self._reader.step_seconds
        self.breakdown = self._reader.breakdown

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return self._reader.read_row(row)

    def prepare(self, task: Task) -> Task:
        """A row whose answer is missing, or cannot be used, is `unlabelled`."""
        implied = None if task.answer else with_implied_answer(task)
        for labelled in filter(None, (task, implied)):
            try:
                return self._reader.prepare(labelled)
            except ValueError:
                continue
        return self.for_training(task)

    def for_training(self, task: Task) -> Task:
        """Prepared anew, since even the wording of a task may depend on its answer."""
        unlabelled = self._reader.prepare(replace(task, answer=None, solution=None, unlabelled=True))
        return replace(unlabelled, answer=None, solution=None)

    def identity(self, task: Task) -> tuple[str, str]:
        return self._reader.identity(task)

    def start(self) -> None:
        self._reader.start()

    def open(self, task: Task) -> Session:
        session = self._reader.open(task)
        if not task.unlabelled:
            return session
        return Once(session.messages, lambda response: self._ballot(task, response))

    def score_group(self, attempts: Sequence[Attempt], earlier: Sequence[Verdict]) -> list[Verdict]:
        """Once a task's attempts have found a majority, later ones, such as repairs, are held to it."""
        label = next((verdict.answer for verdict in earlier if verdict.outcome == Outcome.AGREED), None)
        if label is None:
            votes = [attempt.answer for attempt in attempts if not attempt.cut_off]
            votes += [verdict.answer for verdict in earlier if verdict.outcome == Outcome.UNKNOWN]
            label = majority(vote for vote in votes if vote)
        return [_verdict(attempt, label) for attempt in attempts]

    def _ballot(self, task: Task, response: str) -> Verdict:
        verdict = self._reader.grade(task, response)
        if not verdict.answer:  # it may also hedge between several
            return Verdict(0.0, Outcome.UNPARSED, "No one final answer was found.")
        return Pending(answer=verdict.answer)


def majority(votes: Iterable[str]) -> str | None:
    """The answer that has more votes than any other, or None."""
    ranked = Counter(votes).most_common(2)
    if not ranked:
        return None
    answer, count = ranked[0]
    is_tied = len(ranked) > 1 and ranked[1][1] == count
    return None if is_tied or count < FEWEST_VOTES else answer


def _verdict(attempt: Attempt, label: str | None) -> Verdict:
    if attempt.cut_off:  # so that it has no vote later either
        return Verdict(0.0, Outcome.TRUNCATED)
    if label is None:
        return Verdict(0.0, Outcome.UNKNOWN, "The attempts have no majority.", attempt.answer)
    if attempt.answer == label:
        return Verdict(1.0, Outcome.AGREED, "That is the commonest answer.", attempt.answer)
    return Verdict(0.0, Outcome.DISSENTED, "More attempts reached another answer.", attempt.answer)
