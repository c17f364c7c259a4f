"""Finds the functions that a job names as tools, and TRL's environment classes, and describes them to the model."""

import inspect
import weakref
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reasonray.config import plugins
from reasonray.config.importer import import_file
from reasonray.config.locations import EVERY_NAME, split_plugin
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError, first_line, suggest
from reasonray.models.tool_calls import Tool
from reasonray.tasks.tool_rows import tools_in

Function = Callable[..., Any]

KEY = "env.functions"
_NOT_TOOLS = ("reset", "get_reward")  # of an environment's methods


@dataclass(frozen=True)
class Described:
    function: Function
    tool: Tool
    keeps_time: bool = False  # it ends by itself at the time limit

    @property
    def name(self) -> str:
        return self.tool["function"]["name"]


class Instances:
    """Those of one `environment_factory`. As in TRL, each serves one episode at a time, and is then used again."""

    def __init__(self, factory: Function) -> None:
        self._factory = factory
        first = factory()
        self.kind = type(first)
        if not callable(getattr(first, "reset", None)):
            raise UserError(f"{KEY}: {self.kind.__name__} has no `reset`, which TRL's environments begin with")
        names = [name for name, _ in inspect.getmembers(self.kind, inspect.isroutine) if not name.startswith("_")]
        self._tools = {name: _schema(getattr(first, name)) for name in names if name not in _NOT_TOOLS}
        self._idle = [first]

    def lend(self, holder: object) -> tuple[Any, list[Described]]:
        """An instance and its tools, until the holder is gone."""
        instance = self._idle.pop() if self._idle else self._factory()
        weakref.finalize(holder, self._idle.append, instance)
        return instance, [Described(getattr(instance, name), tool) for name, tool in self._tools.items()]


class Toolbox:
    def __init__(self, named: Plugin | None, left_out: Collection[str]) -> None:
        """`left_out` are the names in that file which are no tools, such as the reward's."""
        self.functions: list[Described] = []
        self.environments: dict[str | None, Instances] = {}  # by a row's `environment`; None serves every row
        for name, found in _find(named, left_out) if named else []:
            if isinstance(found, Mapping):
                self._add_environments({str(key): factory for key, factory in found.items()})
            elif inspect.isclass(found) or name == "environment_factory":
                self._add_environments({None: found})
            elif callable(found):
                self.functions.append(Described(found, _schema(found)))
            else:
                raise UserError(f"{KEY}: {name} is neither a function nor a class")

    def instances_for(self, row: Mapping[str, Any]) -> Instances | None:
        """Raises ValueError if the row should name one of several environments, and does not."""
        if not self.environments or None in self.environments:
            return self.environments.get(None)
        name = str(row.get("environment"))
        if name not in self.environments:
            raise ValueError(f"its `environment` is '{name}'; {suggest(name, map(str, self.environments))}")
        return self.environments[name]

    def _add_environments(self, factories: dict[str | None, Function]) -> None:
        if self.environments:
            raise UserError(f"{KEY}: it has several environments; name one, as in mine.py:Game, or a dict of them")
        self.environments = {name: Instances(factory) for name, factory in factories.items()}


def _find(named: Plugin, left_out: Collection[str]) -> list[tuple[str, Any]]:
    file, names = split_plugin(named.name)
    if not file or named.options:
        raise UserError(f"{KEY}: should be a Python file, as in shop.py, or some of its names, as in shop.py:find,buy")
    wanted = _public_names(file, left_out) if names == EVERY_NAME else [name.strip() for name in names.split(",")]
    found = []
    for name in wanted:
        value = plugins.find("env", f"{file}:{name}")
        found += [(name, each) for each in (value if isinstance(value, list | tuple) else [value])]
    return found


def _public_names(file: str, left_out: Collection[str]) -> list[str]:
    """A file's `__all__`, or else the functions and the environments that it defines without a leading `_`."""
    module = import_file(Path(file))
    own = [
        name
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
        if (hasattr(value, "reset") if inspect.isclass(value) else inspect.isroutine(inspect.unwrap(value)))
    ]
    names = [name for name in getattr(module, "__all__", own) if name not in left_out]
    if not names:
        raise UserError(f"{KEY}: {file} defines no function to offer as a tool")
    return names


def _schema(function: Function) -> Tool:
    """As Transformers and TRL describe a function."""
    from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

    try:
        return tools_in(KEY, get_json_schema(function))[0]
    except (DocstringParsingException, TypeHintParsingException, NameError, TypeError, ValueError) as error:
        raise UserError(
            f"{KEY}: {getattr(function, '__name__', function)}: {first_line(error).rstrip('.!')}. A tool needs type "
            "hints, and a docstring that describes each argument under `Args:`; begin any other name with `_`"
        ) from None
