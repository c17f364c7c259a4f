"""One of a job's reward functions: finding it, giving it its options, and calling it on a task's replies."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from reasonray.config import plugins
from reasonray.config.locations import split_plugin
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.envs.reward.calls import Calls
from reasonray.envs.reward.conventions import (
    Batch,
    Convention,
    Mark,
    RowAndResponse,
    Trl,
    Verifiers,
    Verl,
    required,
)
from reasonray.envs.reward.recognition import UNKNOWN_FORM, recognise
from reasonray.envs.scoring import Attempt


class Function:
    def __init__(self, name: str, function: Callable[..., Any], convention: Convention) -> None:
        self.name = name
        self.convention = convention
        self.options: dict[str, Any] = {}
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._reads_messages = False
        self._parameters = convention.option_parameters()
        self._setup = None
        self._setup_parameters: Mapping[str, inspect.Parameter] = {}
        self._setup_options: dict[str, Any] = {}
        if isinstance(convention, RowAndResponse) and "state" in self._parameters:
            del self._parameters["state"]
            self._setup = _setup_beside(function, name)
            self._setup_parameters = inspect.signature(self._setup, eval_str=True).parameters

    @property
    def declared(self) -> dict[str, inspect.Parameter]:
        """The parameters that the job may set: the function's, and those of its `setup`."""
        return {**self._parameters, **self._setup_parameters}

    def take_options(self, options: Mapping[str, Any]) -> None:
        """An option goes to `setup`, to the function, or to both if both name it."""
        if isinstance(self.convention, RowAndResponse | Verl):  # the others' parameters may be columns
            for name in required(self.declared):
                if name not in options:
                    raise UserError(f"env.{name} is missing; {self.name} needs it")
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters.values())
        for name, value in options.items():
            if name in self._setup_parameters:
                self._setup_options[name] = value
            if name in self._parameters or (takes_any and name not in self._setup_parameters):
                self.options[name] = value

    def start(self, calls: Calls) -> None:
        if self._setup:
            self.options["state"] = calls.awaited(self._setup(**self._setup_options))

    def begin(self, calls: Calls, attempts: Sequence[Attempt]) -> list[Callable[[], list[Mark]]]:
        """Begins the calls that score these replies. Each function that is returned waits for the marks of one."""
        batches = [attempts] if self.convention.takes_groups else [[attempt] for attempt in attempts]
        return [self._begin_call(calls, Batch(batch, self._reads_messages)) for batch in batches]

    def _begin_call(self, calls: Calls, batch: Batch) -> Callable[[], list[Mark]]:
        result = self._begin_result(calls, batch)

        def marks() -> list[Mark]:
            try:
                return self.convention.marks(result(), batch)
            except (TypeError, AttributeError, IndexError) as error:
                if not self._wants_messages(calls, batch, error):
                    raise
            found = self._begin_call(calls, Batch(batch.attempts, as_messages=True))()
            self._reads_messages = True
            return found

        return marks

    def _begin_result(self, calls: Calls, batch: Batch) -> Callable[[], Any]:
        call = functools.partial(self.convention.call, self._function, batch, self.options)
        if self._is_async:
            return calls.begin_async(call)
        return calls.begin(call, self._function, has_state=self._setup is not None)

    def _wants_messages(self, calls: Calls, batch: Batch, error: Exception) -> bool:
        """Whether it read `completion[0]["content"]`, since its training script made messages of the rows' texts."""
        if batch.as_messages or not isinstance(self.convention, Trl | Verifiers):
            return False
        if "string index out of range" not in str(error):
            return _took_text_for_messages(error)
        # An empty reply also fails a function that reads its first letter. One that is not empty tells the two apart.
        filled = Batch([replace(attempt, actions=(".",)) for attempt in batch.attempts])
        try:
            self._begin_result(calls, filled)()
        except Exception as second_error:
            return _took_text_for_messages(second_error)
        return False


def _took_text_for_messages(error: Exception) -> bool:
    return "string indices" in str(error) or "'str' object has no attribute 'get'" in str(error)


def find_functions(plugin: Plugin) -> list[Function]:
    """The reward functions of `file.py:one,other`, where a name may also be that of a list of them.

    Empty if the plug-in makes an environment.
    """
    file, names = split_plugin(plugin.name)
    if ".py:" in file:
        raise UserError("env: name the file once, and then its reward functions, as in mine.py:one,other")
    named: list[tuple[str, Any]] = []
    for name in map(str.strip, names.split(",")) if file else [names]:
        found = plugins.find("env", f"{file}:{name}" if file else name)
        if isinstance(found, list | tuple) and found:
            named += [(_name_of(each), each) for each in found]
        else:
            named.append((name, found))

    functions: dict[str, Function] = {}
    for name, found in named:
        own = plugin.model_copy(update={"name": f"{file}:{name}" if file else name})
        convention = recognise(found, own)
        if convention is None:
            if own == plugin:
                return []
            raise UserError(f"env: {own.name} {UNKNOWN_FORM}")
        label = f"{name} ({len(functions) + 1})" if name in functions else name
        functions[label] = Function(label, found, convention)
    return list(functions.values())


def _name_of(function: Any) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    return function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)


def _setup_beside(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The `setup` function in the same file."""
    module_globals = getattr(inspect.unwrap(function), "__globals__", {})
    setup = module_globals.get("setup")
    if not callable(setup):
        raise UserError(f"env: {name} takes `state`, and its file has no `setup` function to make it")
    return setup
