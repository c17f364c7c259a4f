"""A user's reward functions as an environment.

- `conventions` knows how functions written for this project, TRL, verl and verifiers are called.
- `function` finds each one, and gives it its options.
- `calls` lets slow calls overlap, where `thread_safety` finds nothing against it.
- `scale` makes one verdict of their scores.
"""

import bdb
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from reasonray.config import plugins
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Task, Verdict
from reasonray.envs.base import Extended, OneAnswer
from reasonray.envs.reward.calls import Calls
from reasonray.envs.reward.conventions import ByKeyword, Mark, columns
from reasonray.envs.reward.function import Function
from reasonray.envs.reward.scale import Scale
from reasonray.envs.scoring import Attempt, Pending

CONCURRENCY = 32
FOREIGN_STEP_SECONDS = 60.0  # other trainers set no limit, and their functions load what they need in the first call

# The options that are not the functions', each with its type and what to say of a value that does not fit.
_OWN_OPTIONS: dict[str, tuple[Any, str]] = {
    "reward_weights": (list[FiniteFloat], "a list with a number for each function"),
    "score_range": (tuple[FiniteFloat, FiniteFloat], "the lowest score and the highest, such as [-1, 1]"),
    "concurrency": (PositiveInt, "a whole number, 1 or more"),
}


class Reward(OneAnswer, Extended):
    """Grades each reply by the weighted sum of its functions' scores."""

    whole_row = True

    def __init__(self, functions: Sequence[Function], plugin: Plugin) -> None:
        self._functions = functions
        # Its rows keep their columns' exact names and types, and its scores may be any numbers.
        self.is_foreign = any(isinstance(function.convention, ByKeyword) for function in functions)
        self.takes_groups = any(function.convention.takes_groups for function in functions)
        if self.is_foreign:
            self.step_seconds = FOREIGN_STEP_SECONDS

        declared = {name: parameter for function in functions for name, parameter in function.declared.items()}
        unchecked = {name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in _OWN_OPTIONS}
        options = plugins.checked_options("env", plugin, unchecked | declared)
        # A function's own parameter of such a name comes first.
        own = {name: _checked(name, options.pop(name, None)) for name in _OWN_OPTIONS if name not in declared}
        for function in functions:
            function.take_options(options)

        self._scale = Scale(
            weights=_weights(functions, own.get("reward_weights")),
            score_range=_ordered(own.get("score_range")),
            is_bounded=not self.is_foreign,
        )
        self.concurrency: int = own.get("concurrency") or CONCURRENCY
        self._calls = Calls(self.concurrency, is_asked_for=own.get("concurrency") is not None)

    def as_table(self, tasks: list[Task]) -> list[Task]:
        """The tasks with None for each column that only other rows have, as in a data set of TRL's."""
        present = dict.fromkeys(name for task in tasks for name in columns(task))
        for function in self._functions:
            for name in function.convention.needed_columns(function.options):
                if name not in present:
                    hint = suggest(name, present)
                    raise ValueError(f"{function.name} takes '{name}', which is no column or option; {hint}")
        filled = []
        for task in tasks:
            lacking = present.keys() - columns(task).keys()
            filled.append(replace(task, row=task.row | dict.fromkeys(lacking)))
        return filled

    def start(self) -> None:
        for function in self._functions:
            function.start(self._calls)

    def grade(self, task: Task, response: str) -> Verdict:
        if self.takes_groups:
            return Pending()
        return self.begin([Attempt(task, (response,))])()[0]

    def score_group(self, attempts: Sequence[Attempt], earlier: Sequence[Verdict]) -> Sequence[Verdict]:
        return self.begin(attempts)()

    def begin(self, attempts: Sequence[Attempt]) -> Callable[[], list[Verdict]]:
        """Begins to score replies to one task, and returns a function that waits for their verdicts."""
        begun = {function.name: function.begin(self._calls, attempts) for function in self._functions}

        def verdicts() -> list[Verdict]:
            by_reply: list[dict[str, Mark]] = [{} for _ in attempts]
            for name, marks in _wait_for_all(begun).items():
                for reply_marks, mark in zip(by_reply, marks, strict=True):
                    reply_marks[name] = mark
            return [self._scale.verdict(marks) for marks in by_reply]

        return verdicts


def _wait_for_all(begun: dict[str, list[Callable[[], list[Mark]]]]) -> dict[str, list[Mark]]:
    """By function. A failure is raised only at the end, so that no call is left in the queue."""
    marks: dict[str, list[Mark]] = {name: [] for name in begun}
    failures = []
    for name, calls in begun.items():
        for wait in calls:
            try:
                marks[name] += wait()
            except bdb.BdbQuit:
                raise
            except Exception as error:
                failures.append(error)
    if failures:
        raise failures[0]
    return marks


def _checked(name: str, value: Any) -> Any:
    kind, expected = _OWN_OPTIONS[name]
    try:
        return None if value is None else TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise UserError(f"env.{name}: should be {expected}") from None


def _weights(functions: Sequence[Function], given: list[float] | None) -> dict[str, float]:
    names = [function.name for function in functions]
    if given is None:
        return dict.fromkeys(names, 1.0)
    if len(given) != len(names):
        raise UserError(
            f"env.reward_weights: should have a number for each of {', '.join(names)}, and has {len(given)}"
        )
    return dict(zip(names, given, strict=True))


def _ordered(score_range: tuple[float, float] | None) -> tuple[float, float] | None:
    if score_range and score_range[0] >= score_range[1]:
        raise UserError(f"env.score_range: should be {_OWN_OPTIONS['score_range'][1]}")
    return score_range
