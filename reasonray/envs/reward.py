"""A user's reward function as an environment."""

import inspect
from collections.abc import Callable
from typing import Any, SupportsFloat

from reasonray import plugins
from reasonray.config.schema import Plugin
from reasonray.envs.base import Extended, OneAnswer
from reasonray.errors import UserError
from reasonray.records import Outcome, Task, Verdict


def is_reward(found: Any, plugin: Plugin) -> bool:
    """Whether it waits for a row and a response. A function that its options satisfy makes an environment."""
    if inspect.isclass(found) or not callable(found):
        return False
    first = list(inspect.signature(found).parameters.values())[:2]
    return len(first) == 2 and all(
        p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty and p.name not in plugin.options for p in first
    )


class Reward(OneAnswer, Extended):
    """`function(row, response, **options)`. With a parameter `state`, it gets what its file's `setup` returned."""

    whole_row = True

    def __init__(self, function: Callable[..., Any], plugin: Plugin) -> None:
        self._function, self._setup = function, None
        ours = dict(list(inspect.signature(function, eval_str=True).parameters.items())[2:])
        setups: dict[str, inspect.Parameter] = {}
        if ours.pop("state", None):
            self._setup = inspect.unwrap(function).__globals__.get("setup")
            if not callable(self._setup):
                raise UserError(f"env: {plugin.name} takes `state`, and its file has no `setup` function to make it")
            setups |= inspect.signature(self._setup, eval_str=True).parameters
        options = plugins.checked_options("env", plugin, ours | setups)
        for name, p in (ours | setups).items():
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and name not in options:
                raise UserError(f"env.{name} is missing; {plugin.name} needs it")
        self._setup_options = {name: value for name, value in options.items() if name in setups}
        self._options = {name: value for name, value in options.items() if name in ours or name not in setups}

    def start(self) -> None:
        if self._setup:
            self._options["state"] = self._setup(**self._setup_options)

    def grade(self, task: Task, response: str) -> Verdict:
        fields = {"id": task.id, "question": task.question, "answer": task.answer, "solution": task.solution}
        row = {name: value for name, value in fields.items() if value is not None} | task.row
        result = self._function(row, response, **self._options)
        if isinstance(result, Verdict):
            return result
        score, feedback = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        if not isinstance(score, SupportsFloat):
            raise TypeError(f"a reward function returns a score, or a score and its feedback, not {result!r:.100}")
        return Verdict(float(score), Outcome.CORRECT if float(score) == 1 else Outcome.WRONG, feedback or "")
