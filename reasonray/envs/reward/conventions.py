"""The ways in which reward functions expect to be called. A function's parameter names tell which is meant."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any, ClassVar, NoReturn

from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.core.records import Message, Task
from reasonray.envs.runtime.action import whole_reply
from reasonray.tasks.answers import GROUND_TRUTH, ground_truth
from reasonray.tasks.cells import decoded

Parameters = Mapping[str, Parameter]

UNKNOWN_FORM = (
    "has no known form. A reward function takes (row, response), TRL's (completions, **kwargs), "
    "verl's (data_source, solution_str, ground_truth, extra_info), or (completion, answer, **kwargs) as in verifiers"
)
_ROW_NAMES = ("row", "_row", "_", "example", "sample", "record", "item")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Convention(ABC):
    """How to call one function on one reply, and where its result holds the score."""

    name: ClassVar[str]

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    @abstractmethod
    def option_parameters(self) -> dict[str, Parameter]:
        """The function's parameters that the job may set as options."""

    @abstractmethod
    def call(self, function: Callable[..., Any], task: Task, action: str, options: dict[str, Any]) -> Any:
        """Calls the function on one reply to a task, and returns its result."""

    def score(self, result: Any) -> tuple[Any, str]:
        """The score in the function's result, and any feedback."""
        return result, ""


class RowAndResponse(Convention):
    """This project's own form: `function(row, response, **options)`."""

    name = "(row, response)"

    def option_parameters(self) -> dict[str, Parameter]:
        return dict(list(self.parameters.items())[2:])

    def call(self, function: Callable[..., Any], task: Task, action: str, options: dict[str, Any]) -> Any:
        row = _fields(task) | task.row
        answer = ground_truth(row)
        if "answer" not in row and answer is not None:
            row["answer"] = answer
        return function(row, str(action), **options)

    def score(self, result: Any) -> tuple[Any, str]:
        if isinstance(result, tuple) and len(result) == 2:
            score, feedback = result
            return score, feedback or ""
        return result, ""


class ByKeyword(Convention):
    """Another trainer's convention. The function gets what it names, and with `**kwargs` everything."""

    reply_parameter: ClassVar[str]  # the parameter that gets the reply, and by which the convention is known
    supplied: ClassVar[tuple[str, ...]]  # what that trainer passes besides columns

    def __init__(self, parameters: Parameters) -> None:
        super().__init__(parameters)
        self._takes_all = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
        self._required = required(parameters)

    @abstractmethod
    def arguments(self, task: Task, reply: str) -> dict[str, Any]:
        """All that the trainer would offer the function for this reply."""

    def option_parameters(self) -> dict[str, Parameter]:
        return {name: parameter for name, parameter in _named(self.parameters).items() if name not in self.supplied}

    def needed_columns(self, options: Collection[str]) -> list[str]:
        """The required parameters that only a column can fill."""
        return [name for name in self._required if name not in self.supplied and name not in options]

    def call(self, function: Callable[..., Any], task: Task, action: str, options: dict[str, Any]) -> Any:
        offered = self.arguments(task, whole_reply(action))
        given = {name: value for name, value in offered.items() if self._takes_all or name in self.parameters}
        # Many functions name an argument that they never read.
        absent = {name: _Absent(name) for name in self._required}
        try:
            return function(**(absent | given | options))
        except TypeError as error:
            if "string indices" in str(error) and isinstance(task.row["prompt"], str):
                error.add_note("The row's prompt is text, so the reply is text too. For messages, give messages.")
            raise


class Trl(ByKeyword):
    """A batch of one reply: each column is a list, and so is the result."""

    name = "TRL's"
    reply_parameter = "completions"
    supplied = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric", "environments")

    def arguments(self, task: Task, reply: str) -> dict[str, Any]:
        batch = {name: [value] for name, value in columns(task).items() if name != "prompt"}
        return batch | {
            "prompts": [task.row["prompt"]],
            "completions": [_completion(task, reply)],
            "log_extra": _ignore,
            "log_metric": _ignore,
        }

    def score(self, result: Any) -> tuple[Any, str]:
        scores = result.tolist() if hasattr(result, "tolist") else result  # of an array or a tensor
        if not isinstance(scores, list | tuple) or len(scores) != 1:
            raise TypeError(f"given one completion, a TRL reward function returns a list of one, not {result!r:.100}")
        return scores[0], ""


class Verl(ByKeyword):
    """A `compute_score` function, which returns a score or a dictionary that holds one."""

    name = "verl's"
    reply_parameter = "solution_str"
    supplied = ("data_source", "solution_str", "ground_truth", "extra_info")

    def option_parameters(self) -> dict[str, Parameter]:
        """Here `**kwargs` takes options, as it takes verl's `reward_kwargs`."""
        return {name: parameter for name, parameter in self.parameters.items() if name not in self.supplied}

    def needed_columns(self, options: Collection[str]) -> list[str]:
        return []

    def arguments(self, task: Task, reply: str) -> dict[str, Any]:
        arguments = {"solution_str": reply, "extra_info": decoded(task.row.get("extra_info")) or {}}
        if task.row.get("data_source") is not None:
            arguments["data_source"] = task.row["data_source"]
        if task.row[GROUND_TRUTH] is not None:
            arguments["ground_truth"] = task.row[GROUND_TRUTH]
        return arguments

    def score(self, result: Any) -> tuple[Any, str]:
        if not isinstance(result, dict):
            return result, ""
        if "score" not in result:
            raise TypeError(f"a verl reward function's dictionary holds a `score`, and this is {result!r:.100}")
        return result["score"], ""  # its other keys may hold the answer, which feedback must not


class Verifiers(ByKeyword):
    """A function of a rubric in the `verifiers` library."""

    name = "verifiers'"
    reply_parameter = "completion"
    supplied = ("prompt", "completion", "info", "state", "task", "parser")

    def arguments(self, task: Task, reply: str) -> dict[str, Any]:
        return columns(task) | {"completion": _completion(task, reply), "info": decoded(task.row.get("info")) or {}}


def recognise(found: Any, plugin: Plugin) -> Convention | None:
    """A reward function's convention. None for what makes an environment: a class, or a function of options alone."""
    if inspect.isclass(found) or not callable(found):
        return None
    parameters = _signature(found, plugin).parameters
    shown = f"{plugin.name}({', '.join(parameters)})"
    names = [name for name in _named(parameters) if name not in plugin.options]

    matches: list[type[Convention]] = [form for form in (Trl, Verl, Verifiers) if form.reply_parameter in names]
    if _begins_with_a_row(parameters, plugin.options):
        # `(row, completion)` is this project's form, although `verifiers` has a `completion` too.
        matches = [RowAndResponse, *(form for form in matches if form is not Verifiers)]
    if len(matches) > 1:
        raise UserError(f"env: {shown} has parameters of both {matches[0].name} form and {matches[1].name}; use one")
    if matches:
        convention = matches[0](parameters)
        has_slash = any(parameter.kind is Parameter.POSITIONAL_ONLY for parameter in parameters.values())
        if has_slash and isinstance(convention, ByKeyword):
            raise UserError(f"env: {shown} is called by keyword, so remove the / from its parameters")
        return convention

    if "completion_ids" in names:
        raise UserError(f"env: {shown} reads only tokens, and a reward function gets text; let it take `completions`")
    unset = [name for name in required(parameters) if name not in plugin.options]
    if "response" in unset:  # it is meant to grade, so no option would help
        raise UserError(f"env: {shown} {UNKNOWN_FORM}")
    if unset:
        raise UserError(f"env: {shown} {UNKNOWN_FORM}. If this function makes an environment, set env.{unset[0]}")
    return None


def required(parameters: Parameters) -> list[str]:
    """The names of the parameters that have no default."""
    return [name for name, parameter in _named(parameters).items() if parameter.default is Parameter.empty]


def columns(task: Task) -> dict[str, Any]:
    """The columns of a task that was read as written. Its answer is also `answer`, whatever its column is called."""
    row = {name: value for name, value in task.row.items() if name != GROUND_TRUTH}
    fields = _fields(task)
    if task.row[GROUND_TRUTH] is not None:
        fields["answer"] = task.row[GROUND_TRUTH]
    return fields | row


def _fields(task: Task) -> dict[str, Any]:
    fields = {"id": task.id, "question": task.question, "answer": task.answer, "solution": task.solution}
    return {name: value for name, value in fields.items() if value is not None}


def _completion(task: Task, reply: str) -> str | list[Message]:
    """A prompt of messages gets a message in reply, and a text gets a text."""
    return reply if isinstance(task.row["prompt"], str) else [Message(role="assistant", content=reply)]


def _signature(function: Callable[..., Any], plugin: Plugin) -> inspect.Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except NameError:  # its annotations name what only a type checker imports, so its options go unchecked
        signature = inspect.signature(function)
        bare = [parameter.replace(annotation=Parameter.empty) for parameter in signature.parameters.values()]
        return signature.replace(parameters=bare)
    except ValueError:
        raise UserError(f"env: {plugin.name} {UNKNOWN_FORM}") from None


def _begins_with_a_row(parameters: Parameters, options: Collection[str]) -> bool:
    positional = [name for name, parameter in parameters.items() if parameter.kind in _POSITIONAL]
    first_two = positional[:2]
    if len(first_two) < 2 or any(name in options for name in first_two):
        return False
    return first_two[0] in _ROW_NAMES or first_two == ["task", "response"]


def _named(parameters: Parameters) -> dict[str, Parameter]:
    """All but `*args` and `**kwargs`."""
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in _VARIADIC}


def _ignore(*args: Any, **kwargs: Any) -> None:
    """Stands in for a trainer's logging functions."""


class _Absent:
    """An argument that cannot be given. Unlike None, it lets no score be computed from it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any) -> NoReturn:
        raise TypeError(f"the reward function reads `{self._name}`, which is not in this row; see docs/rewards.md")

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = _refuse
    __eq__ = __ne__ = __hash__ = __str__ = __float__ = __int__ = _refuse
