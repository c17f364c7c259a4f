"""A user's reward function as an environment: its options, its `setup`, and the scale of its scores."""

import asyncio
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, SupportsFloat

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from reasonray.config import plugins
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, OneAnswer
from reasonray.envs.reward.conventions import ByKeyword, Convention, RowAndResponse, Verl, columns, required

ROUNDING = 1e-6  # a few steps of a 32-bit float near 1
SCORE_RANGE = "score_range"  # the one option that is not the function's
_SCORE_RANGE_PARAMETER = inspect.Parameter(SCORE_RANGE, inspect.Parameter.KEYWORD_ONLY)  # `_scale` checks its value


def snapped(reward: float) -> float:
    """A reward that misses 0 or 1 only by rounding is 0 or 1."""
    for end in (0.0, 1.0):
        if abs(reward - end) <= ROUNDING:
            return end
    return reward


@dataclass(frozen=True)
class Scale:
    """From a function's scores to rewards, which go from 0 to 1."""

    worst: float = 0.0
    best: float = 1.0
    # Below the worst, a reply is wrong whatever the scale. Above the best, nobody knows which scores are right.
    allows_penalties: bool = False

    def reward(self, score: float) -> float:
        reward = snapped((score - self.worst) / (self.best - self.worst))
        if reward < 0 and self.allows_penalties:
            return 0.0
        if math.isnan(reward):
            raise ValueError("the reward function returned NaN")
        if not 0 <= reward <= 1:
            raise ValueError(
                f"the score {score} is not between {self.worst:g} and {self.best:g}; "
                f"give the function's lowest and highest score as env.{SCORE_RANGE}: [LOWEST, HIGHEST]"
            )
        return reward


class Reward(OneAnswer, Extended):
    """Grades each reply by calling a function in the way that its convention says."""

    whole_row = True

    def __init__(self, function: Callable[..., Any], convention: Convention, plugin: Plugin) -> None:
        self._function = function
        self._convention = convention
        self._name = plugin.name
        self._loop: asyncio.AbstractEventLoop | None = None
        self.as_written = isinstance(convention, ByKeyword)  # its rows keep their columns' exact names and types

        parameters = convention.option_parameters()
        self._setup = None
        setup_parameters: dict[str, inspect.Parameter] = {}
        if isinstance(convention, RowAndResponse) and "state" in parameters:
            del parameters["state"]
            self._setup = _setup_beside(function, plugin)
            setup_parameters |= inspect.signature(self._setup, eval_str=True).parameters

        declared = parameters | setup_parameters
        options = plugins.checked_options("env", plugin, {SCORE_RANGE: _SCORE_RANGE_PARAMETER} | declared)
        score_range = None
        if SCORE_RANGE not in declared:  # a function's own parameter of that name comes first
            score_range = options.pop(SCORE_RANGE, None)
        self._scale = _scale(score_range, allows_penalties=self.as_written)
        if isinstance(convention, RowAndResponse | Verl):  # the others' parameters may be columns
            for name in required(declared):
                if name not in options:
                    raise UserError(f"env.{name} is missing; {plugin.name} needs it")

        # An option goes to `setup`, to the function, or to both if both name it.
        self._setup_options = {name: value for name, value in options.items() if name in setup_parameters}
        self._options = {
            name: value for name, value in options.items() if name in parameters or name not in setup_parameters
        }

    def as_table(self, tasks: list[Task]) -> list[Task]:
        """The tasks with None for each column that only other rows have, as in a data set of TRL's."""
        assert isinstance(self._convention, ByKeyword)
        present = dict.fromkeys(name for task in tasks for name in columns(task))
        for name in self._convention.needed_columns(self._options):
            if name not in present:
                raise ValueError(f"{self._name} takes '{name}', which is no column or option; {suggest(name, present)}")
        filled = []
        for task in tasks:
            lacking = present.keys() - columns(task).keys()
            filled.append(replace(task, row=task.row | dict.fromkeys(lacking)))
        return filled

    def start(self) -> None:
        if self._setup:
            self._options["state"] = self._awaited(self._setup(**self._setup_options))

    def grade(self, task: Task, response: str) -> Verdict:
        result = self._awaited(self._convention.call(self._function, task, response, self._options))
        if isinstance(result, Verdict):
            return result
        score, feedback = self._convention.score(result)
        if score is None:
            return Verdict(0.0, Outcome.ERROR, "The reward function returned None, so this reply has no score.")
        if not isinstance(score, SupportsFloat):
            raise TypeError(f"a reward function's score is a number, not {score!r:.100}")
        reward = self._scale.reward(float(score))
        return Verdict(reward, Outcome.CORRECT if reward == 1 else Outcome.WRONG, feedback)

    def _awaited(self, result: Any) -> Any:
        """What a function returned, or for an async one what it comes to."""
        if not inspect.isawaitable(result):
            return result
        if self._loop is None:  # one for all calls, since a client that the function keeps is tied to its loop
            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(result)


def _setup_beside(function: Callable[..., Any], plugin: Plugin) -> Callable[..., Any]:
    """The `setup` function in the same file."""
    module_globals = getattr(inspect.unwrap(function), "__globals__", {})
    setup = module_globals.get("setup")
    if not callable(setup):
        raise UserError(f"env: {plugin.name} takes `state`, and its file has no `setup` function to make it")
    return setup


def _scale(score_range: Any, allows_penalties: bool) -> Scale:
    if score_range is None:
        return Scale(allows_penalties=allows_penalties)
    mistake = UserError(f"env.{SCORE_RANGE}: should be the lowest score and the highest, such as [-1, 1]")
    try:
        worst, best = TypeAdapter(tuple[FiniteFloat, FiniteFloat]).validate_python(score_range)
    except ValidationError:
        raise mistake from None
    if worst >= best:
        raise mistake
    return Scale(worst, best, allows_penalties)
