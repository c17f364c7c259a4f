"""The ways in which reward functions expect to be called."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from statistics import fmean
from typing import Any, ClassVar, NoReturn, SupportsFloat

from reasonray.core.records import Message, Outcome, Task, Verdict
from reasonray.envs.runtime.action import whole_reply
from reasonray.envs.scoring import Attempt
from reasonray.models.template import ShapedMessage, assistant, with_mapped_arguments
from reasonray.models.tool_calls import with_tool_calls
from reasonray.tasks.answers import GROUND_TRUTH, ground_truth
from reasonray.tasks.cells import decoded

Parameters = Mapping[str, Parameter]

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True)
class Mark:
    """What one function says of one reply."""

    score: float | None  # None if it gives none
    feedback: str = ""
    outcome: Outcome | None = None  # if the function says that apart from its score
    answer: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """The replies of one call, all to the same task."""

    attempts: Sequence[Attempt]
    as_messages: bool = False  # even a prompt that the row has as text
    logged: dict[str, list[float]] = field(default_factory=dict)  # by the function, during the call

    def prompt(self, attempt: Attempt) -> str | list[Message]:
        prompt = attempt.task.row["prompt"]
        return [Message(role="user", content=prompt)] if self.as_messages and isinstance(prompt, str) else prompt

    def completion(self, attempt: Attempt) -> str | Sequence[Mapping[str, Any]]:
        """A prompt of messages gets a message in reply, and a text gets a text. Tools need messages."""
        if attempt.tool_turns is not None:
            return _transcript(attempt)
        reply = whole_reply(attempt.actions[0])
        return reply if isinstance(self.prompt(attempt), str) else [Message(role="assistant", content=reply)]

    def log_metric(self, name: str, value: SupportsFloat) -> None:
        self.logged.setdefault(name, []).append(float(value))


@dataclass(frozen=True)
class TrainerState:
    """The fields of Transformers' `TrainerState` by which a reward can change over a run."""

    global_step: int
    max_steps: int


class Convention(ABC):
    """How to call one function, and where its result holds the scores."""

    name: ClassVar[str]
    takes_groups: ClassVar[bool] = False  # a call gets all of a task's replies; otherwise a batch has one

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    @abstractmethod
    def option_parameters(self) -> dict[str, Parameter]:
        """The function's parameters that the job may set as options."""

    def needed_columns(self, options: Collection[str]) -> list[str]:
        """The required parameters that only a column can fill."""
        return []

    @abstractmethod
    def call(self, function: Callable[..., Any], batch: Batch, options: dict[str, Any]) -> Any:
        """Calls the function, and returns its result."""

    def marks(self, result: Any, batch: Batch) -> list[Mark]:
        """What the function's result says of each reply."""
        return [Mark(_number(result))]


class RowAndResponse(Convention):
    """This project's own form: `function(row, response, **options)`."""

    name = "(row, response)"

    def option_parameters(self) -> dict[str, Parameter]:
        return dict(list(self.parameters.items())[2:])

    def call(self, function: Callable[..., Any], batch: Batch, options: dict[str, Any]) -> Any:
        (attempt,) = batch.attempts
        row = _fields(attempt.task) | attempt.task.row
        answer = ground_truth(row)
        if "answer" not in row and answer is not None:
            row["answer"] = answer
        if attempt.tool_turns is not None:
            row["tool_turns"] = _transcript(attempt)[:-1]
        return function(row, str(attempt.actions[0]), **options)

    def marks(self, result: Any, batch: Batch) -> list[Mark]:
        if isinstance(result, Verdict):
            return [Mark(_number(result.reward), result.feedback, result.outcome, result.answer, result.metrics)]
        score, feedback = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        return [Mark(_number(score), str(feedback or ""))]


class ByKeyword(Convention):
    """Another trainer's convention. The function gets what it names, and with `**kwargs` everything."""

    reply_parameters: ClassVar[set[str]]  # those that get the reply, and by which the convention is known
    supplied: ClassVar[tuple[str, ...]]  # what that trainer passes besides columns

    def __init__(self, parameters: Parameters) -> None:
        super().__init__(parameters)
        self._takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
        self._required = required(parameters)

    @abstractmethod
    def arguments(self, batch: Batch) -> dict[str, Any]:
        """All that the trainer would offer the function for these replies."""

    def option_parameters(self) -> dict[str, Parameter]:
        return {name: parameter for name, parameter in named(self.parameters).items() if name not in self.supplied}

    def needed_columns(self, options: Collection[str]) -> list[str]:
        return [name for name in self._required if name not in self.supplied and name not in options]

    def call(self, function: Callable[..., Any], batch: Batch, options: dict[str, Any]) -> Any:
        offered = self.arguments(batch)
        given = {name: value for name, value in offered.items() if self._takes_all or name in self.parameters}
        # Many functions name an argument that they never read.
        absent = {name: _Absent(f"`{name}`, which is not in this row") for name in self._required}
        return function(**(absent | given | options))


class Trl(ByKeyword):
    """A batch: each column is a list, and so is the result."""

    name = "TRL's"
    takes_groups = True
    reply_parameters: ClassVar = {"completions", "completion_ids", "environments"}
    supplied = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric", "environments")

    def arguments(self, batch: Batch) -> dict[str, Any]:
        attempts = batch.attempts
        rows = [columns(attempt.task) for attempt in attempts]
        by_column = {name: [row.get(name) for row in rows] for name in rows[0] if name != "prompt"}
        ids = [attempt.completion_ids for attempt in attempts]
        if attempts[0].environment is not None:
            by_column["environments"] = [attempt.environment for attempt in attempts]
        return by_column | {
            "prompts": [batch.prompt(attempt) for attempt in attempts],
            "completions": [batch.completion(attempt) for attempt in attempts],
            "completion_ids": ids if any(ids) else _Absent("`completion_ids`, which `grade` and live tools lack"),
            "trainer_state": TrainerState(attempts[0].step, attempts[0].max_steps),
            "log_extra": _ignore,
            "log_metric": batch.log_metric,
        }

    def marks(self, result: Any, batch: Batch) -> list[Mark]:
        scores = result.tolist() if hasattr(result, "tolist") else result  # of an array or a tensor
        if not isinstance(scores, list | tuple) or len(scores) != len(batch.attempts):
            raise TypeError(
                f"a TRL reward function returns a list with a score for each of its {len(batch.attempts)} completions, "
                f"not {result!r:.100}"
            )
        metrics = _figures({name: fmean(values) for name, values in batch.logged.items()})
        return [Mark(_number(score), metrics=metrics) for score in scores]


class Verl(ByKeyword):
    """A `compute_score` function, which returns a score or a dictionary that holds one."""

    name = "verl's"
    reply_parameters: ClassVar = {"solution_str"}
    supplied = ("data_source", "solution_str", "ground_truth", "extra_info")

    def option_parameters(self) -> dict[str, Parameter]:
        """Here `**kwargs` takes options, as it takes verl's `reward_kwargs`."""
        return {name: parameter for name, parameter in self.parameters.items() if name not in self.supplied}

    def needed_columns(self, options: Collection[str]) -> list[str]:
        return []

    def arguments(self, batch: Batch) -> dict[str, Any]:
        (attempt,) = batch.attempts
        row = attempt.task.row
        earlier = [message["content"] for message in attempt.tool_turns or ()]
        arguments = {
            "solution_str": "\n".join([*earlier, whole_reply(attempt.actions[0])]),
            "extra_info": decoded(row.get("extra_info")) or {},
        }
        if row.get("data_source") is not None:
            arguments["data_source"] = row["data_source"]
        if row[GROUND_TRUTH] is not None:
            arguments["ground_truth"] = row[GROUND_TRUTH]
        return arguments

    def marks(self, result: Any, batch: Batch) -> list[Mark]:
        if not isinstance(result, dict):
            return [Mark(_number(result))]
        if "score" not in result:
            raise TypeError(f"a verl reward function's dictionary holds a `score`, and this is {result!r:.100}")
        # Its texts make no feedback, since they may hold the answer.
        metrics = _figures({name: value for name, value in result.items() if name not in ("score", "pred")})
        outcome = {1.0: Outcome.CORRECT, 0.0: Outcome.WRONG}.get(metrics.get("acc", math.nan))
        return [Mark(_number(result["score"]), outcome=outcome, metrics=metrics)]


class Verifiers(ByKeyword):
    """A function of a rubric in the `verifiers` library."""

    name = "verifiers'"
    reply_parameters: ClassVar = {"completion"}
    supplied = ("prompt", "completion", "info", "state", "task", "parser")

    def arguments(self, batch: Batch) -> dict[str, Any]:
        (attempt,) = batch.attempts
        return columns(attempt.task) | {
            "prompt": batch.prompt(attempt),
            "completion": batch.completion(attempt),
            "info": decoded(attempt.task.row.get("info")) or {},
        }


def required(parameters: Parameters) -> list[str]:
    """The names of the parameters that have no default."""
    return [name for name, parameter in named(parameters).items() if parameter.default is Parameter.empty]


def columns(task: Task) -> dict[str, Any]:
    """The columns of a task that was read as written. Its answer is also `answer`, whatever its column is called."""
    row = {name: value for name, value in task.row.items() if name != GROUND_TRUTH}
    fields = _fields(task)
    if task.row[GROUND_TRUTH] is not None:
        fields["answer"] = task.row[GROUND_TRUTH]
    return fields | row


def row_of(task: Task) -> dict[str, Any]:
    """All that a task holds, however it was read."""
    return columns(task) if GROUND_TRUTH in task.row else _fields(task) | task.row


def _transcript(attempt: Attempt) -> list[ShapedMessage]:
    """An episode's messages from its first reply on, with calls as TRL gives them."""
    chat = with_tool_calls([*(attempt.tool_turns or ()), assistant(whole_reply(attempt.actions[0]))])
    return [with_mapped_arguments(message) for message in chat]


def _fields(task: Task) -> dict[str, Any]:
    fields = {"id": task.id, "question": task.question, "answer": task.answer, "solution": task.solution}
    return {name: value for name, value in fields.items() if value is not None}


def _number(score: Any) -> float | None:
    """To TRL, NaN is the same as None."""
    if score is None:
        return None
    if not isinstance(score, SupportsFloat) or math.isinf(score):
        raise TypeError(f"a reward function's score is a finite number, not {score!r:.100}")
    return None if math.isnan(score) else float(score)


def _figures(values: Mapping[Any, Any]) -> dict[str, float]:
    """Those that are single, finite numbers."""
    figures = {}
    for name, value in values.items():
        is_number = isinstance(value, SupportsFloat) and not getattr(value, "ndim", 0) and not isinstance(value, str)
        if is_number and math.isfinite(value):
            figures[str(name)] = float(value)
    return figures


def named(parameters: Parameters) -> dict[str, Parameter]:
    """All but `*args` and `**kwargs`."""
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stands in for TRL's `log_extra`, whose table of completions is the episodes here."""


class _Absent:
    """An argument that cannot be given. Unlike None, it lets no score be computed from it."""

    def __init__(self, what: str) -> None:
        self._what = what

    def _refuse(self, *args: Any) -> NoReturn:
        raise TypeError(f"the reward function reads {self._what}; see docs/rewards.md")

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = _refuse
    __eq__ = __ne__ = __hash__ = __str__ = __float__ = __int__ = _refuse
