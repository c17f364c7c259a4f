"""Episodes in which the model's calls are really made. Another environment poses the task and grades the last reply."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reasonray.config.locations import EVERY_NAME, split_plugin
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.core.records import Message, Outcome, Task, Verdict, digest
from reasonray.envs.base import EagerSession, Extended, Observation, Session, Wrapper
from reasonray.envs.reward import Reward
from reasonray.envs.reward.conventions import Trl, row_of
from reasonray.envs.reward.function import Function, find_functions
from reasonray.envs.runtime.action import whole_reply
from reasonray.envs.runtime.load import build_env
from reasonray.envs.scoring import Attempt
from reasonray.envs.tools.python import Python
from reasonray.envs.tools.rows import for_live_tools
from reasonray.envs.tools.running import Result, Runner, failure
from reasonray.envs.tools.schema import fault_of
from reasonray.envs.tools.toolbox import KEY, Described, Toolbox
from reasonray.models.template import assistant
from reasonray.models.tool_calls import Call, UnreadableCall, offer_tools, read_calls, tool_result
from reasonray.tasks.columns import COLUMNS, column_name
from reasonray.tasks.tool_rows import OFFERED

MAX_CALLS = 16  # in one reply
_NOT_STATE = {*COLUMNS["id"], *COLUMNS["question"], *COLUMNS["solution"], "actions", "response"}  # of a row's columns
_GAP = "\n[...]\n"


@dataclass(frozen=True)
class Bounds:
    max_steps: int
    seconds: float
    max_result: int


class LiveTools(Wrapper):
    several_turns = True
    replayable = False

    def __init__(self, functions: Plugin | None, python: bool, reward: Plugin | None, bounds: Bounds) -> None:
        if reward and split_plugin(reward.name)[1] == EVERY_NAME:
            raise UserError("env.reward: name the function in that file too, as in shop.py:grade")
        functions_of_reward = find_functions(reward) if reward else []  # first, or a misnamed one passes for a tool
        self.bounds = bounds
        self.runner = Runner(bounds.seconds)
        self.toolbox = Toolbox(functions, left_out=_reward_names(functions, reward))
        self._python = Python(bounds.seconds) if python else None
        if self._python:
            self.toolbox.functions.append(self._python.described)
        super().__init__(self._grader(reward, functions_of_reward))
        self.step_seconds = self.inner.step_seconds + MAX_CALLS * bounds.seconds

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return super().read_row(for_live_tools(row))

    def prepare(self, task: Task) -> Task:
        self.toolbox.instances_for(task.row)
        row = {name: value for name, value in task.row.items() if name != OFFERED}
        return super().prepare(replace(task, row=row))

    def identity(self, task: Task) -> tuple[str, str]:
        """The rows of a TRL environment may share one prompt, and differ in what its `reset` is given."""
        wording, exact = super().identity(task)
        if not self.toolbox.environments:
            return wording, exact
        given = {name: value for name, value in task.row.items() if column_name(name) not in _NOT_STATE}
        return wording, digest(exact, given)

    def start(self) -> None:
        super().start()
        if self._python:
            self._python.start()

    def open(self, task: Task) -> Session:
        return _Episode(self, task)

    def _grader(self, reward: Plugin | None, functions: list[Function]) -> Extended:
        """As in TRL, an environment's `get_reward` is one more reward function, of weight 1."""
        kinds = [each.kind for each in self.toolbox.environments.values()]
        if not any(hasattr(kind, "get_reward") for kind in kinds):
            if reward is None:
                raise UserError("env.reward is missing; name what grades the last reply, such as math or mine.py:grade")
            return build_env(reward)

        def get_reward(environments: list[Any]) -> list[float | None]:
            return [self.runner.awaited(getattr(each, "get_reward", lambda: None)()) for each in environments]

        own = Function("get_reward", get_reward, Trl(inspect.signature(get_reward).parameters))
        if reward is None:
            return Reward([own], Plugin(name=own.name))
        if not functions:
            raise UserError(f"env.reward: only reward functions add to a `get_reward`, and {reward.name} is not one")
        if isinstance(weights := reward.options.get("reward_weights"), list):
            reward = Plugin(**reward.model_dump() | {"reward_weights": [*weights, 1]})
        return Reward([*functions, own], reward)


class _Episode(EagerSession):
    def __init__(self, env: LiveTools, task: Task) -> None:
        self._env = env
        self._task = task
        self._inner = env.inner.open(task)
        self._turns: list[Message] = []  # the replies with calls, and their results
        self._steps = 0
        self._results: list[Result] = []
        self._begun: list[Callable[[], Result]] | None = None  # the calls of the next step

        *before, question = self._inner.messages
        described = env.toolbox.functions
        self._instance = None
        if instances := env.toolbox.instances_for(task.row):
            self._instance, methods = instances.lend(self)
            described = described + methods
            added = env.runner.awaited(self._instance.reset(**row_of(task)))
            question = {**question, "content": question["content"] + (added or "")}
        self._tools: dict[str, Described] = {each.name: each for each in described}
        if len(self._tools) < len(described):
            raise UserError(f"{KEY}: two tools have the same name")
        self._schemas = [each.tool for each in described]
        self.messages = [*before, offer_tools(self._schemas), question]

    def begin(self, action: str) -> None:
        if self._begun is None and self._steps < self._env.bounds.max_steps:
            try:
                self._begun = [self._begin_call(call, place) for place, call in enumerate(read_calls(action))]
            except UnreadableCall:
                return

    def step(self, action: str) -> Observation | Verdict:
        try:
            calls = read_calls(action)
        except UnreadableCall as error:
            # No call was made, so no tool can answer. Servers refuse a result without its call.
            self._results.append(failure(str(error)))
            complaint = Message(role="user", content=f"The call cannot be read: {error}.")
            return self._observe(action, [complaint])
        if not calls:
            return self._grade(action)
        self.begin(action)
        results = [wait() for wait in self._begun or []]
        self._begun = None
        self._results += results
        texts = [_shortened(result.text, self._env.bounds.max_result) for result in results]
        return self._observe(action, list(map(tool_result, calls, texts)))

    def _begin_call(self, call: Call, place: int) -> Callable[[], Result]:
        fault = fault_of(call, self._schemas)
        if place >= MAX_CALLS:
            fault = f"A reply may make {MAX_CALLS} calls at most."
        if fault:
            return lambda: failure(fault)
        return self._env.runner.begin(self._tools[call.name], call.arguments)

    def _observe(self, action: str, messages: list[Message]) -> Observation | Verdict:
        if self._steps < self._env.bounds.max_steps:
            self._steps += 1
            self._turns += [assistant(whole_reply(action)), *messages]
            return messages
        if self._instance is not None:  # its state may have earned a reward, as in TRL
            return self._grade("")
        reason = f"It was still calling tools after {self._steps} replies."
        return self._counted(Verdict(0.0, Outcome.TRUNCATED, reason))

    def _grade(self, action: str) -> Observation | Verdict:
        grader = self._env.inner
        if isinstance(grader, Reward):  # at once and alone, while the instance still holds this episode's state
            attempt = Attempt(self._task, (action,), tool_turns=self._turns, environment=self._instance)
            return self._counted(grader.begin([attempt])()[0])
        reply = self._inner.step(action)
        return self._counted(reply) if isinstance(reply, Verdict) else reply

    def _counted(self, verdict: Verdict) -> Verdict:
        """A failed episode is told of its last error too, which a reflection can then start from."""
        errors = [result.text for result in self._results if result.is_error]
        counts = {"tool_calls": float(len(self._results)), "tool_errors": float(len(errors))}
        feedback = verdict.feedback
        if errors and not verdict.outcome.is_success:
            feedback = f"{feedback} A call failed with {_shortened(errors[-1], self._env.bounds.max_result)}".strip()
        return replace(verdict, feedback=feedback, metrics=verdict.metrics | counts)


def _reward_names(functions: Plugin | None, reward: Plugin | None) -> list[str]:
    """What the file of tools holds for the reward."""
    if not (functions and reward):
        return []
    file, names = split_plugin(reward.name)
    is_beside = Path(file).name == Path(split_plugin(functions.name)[0]).name
    return [*map(str.strip, names.split(",")), "setup"] if is_beside else []


def _shortened(text: str, characters: int) -> str:
    text = text.encode(errors="replace").decode()  # half a surrogate pair could not be stored
    if len(text) <= characters:
        return text
    half = (characters - len(_GAP)) // 2
    return text[:half] + _GAP + text[-half:]
