"""Finds an environment or a method by its name in a job, and builds it with its options."""

import difflib
import inspect
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from reasonray.config.built_ins import BUILT_IN, Kind, built_in
from reasonray.config.importer import import_file
from reasonray.config.locations import split_plugin
from reasonray.config.mistakes import explain_option
from reasonray.config.schema import Plugin
from reasonray.config.secrets import is_secret, require_secrets
from reasonray.core.errors import UserError, describe, suggest


def build(kind: Kind, plugin: Plugin) -> Any:
    """Call a plug-in's class or function with its options. The caller checks what that has made."""
    factory = find(kind, plugin.name)
    if not callable(factory):
        raise UserError(f"{kind}: {plugin.name} is not a class or a function")
    if inspect.isabstract(factory):
        raise lacking(kind, plugin, min(factory.__abstractmethods__), factory)
    parameters = inspect.signature(factory, eval_str=True).parameters
    options = checked_options(kind, plugin, parameters)
    for name, parameter in parameters.items():
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if by_name and parameter.default is parameter.empty and name not in options:
            raise UserError(f"{kind}.{name} is missing, and {plugin.name} needs it")
    try:
        return factory(**options)
    except (TypeError, ValueError) as error:
        raise UserError(f"{kind}: {plugin.name}: {error}") from None


def lacking(kind: Kind, plugin: Plugin, member: str, owner: Any) -> UserError:
    """The error for a plug-in that lacks a member which it must have."""
    others = [name for name in dir(owner) if name != member and not name.startswith("_")]
    misspelt = difflib.get_close_matches(member, others, n=1, cutoff=0.75)
    hint = f"it has `{misspelt[0]}`" if misspelt else "see docs/extending.md"
    return UserError(f"{kind}: {plugin.name} has no `{member}`; {hint}")


def checked_options(kind: Kind, plugin: Plugin, parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    """A plug-in's options, each checked against the annotation of its parameter and converted to that type."""
    require_secrets(kind, plugin)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    options = dict(plugin.options)
    for name, value in options.items():
        if name in parameters:
            options[name] = _checked_option(f"{kind}.{name}", value, parameters[name])
        elif not takes_any:
            hint = suggest(name, parameters) if parameters else f"{plugin.name} takes no options"
            raise UserError(f"unknown key '{kind}.{name}'; {hint}")
    return options


def _checked_option(key: str, value: Any, parameter: inspect.Parameter) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        shown = "..." if is_secret(parameter.name, value) else value
        raise UserError(explain_option(key, error, shown)) from None


def find(kind: Kind, name: str) -> Any:
    """The class or function that a name stands for. This runs a user's file."""
    if name in BUILT_IN[kind]:
        return built_in(kind, name)
    file, attribute = split_plugin(name)
    if file:
        return _find_in_file(kind, file, attribute)
    installed = entry_point(kind, name)
    if installed is None:
        raise UserError(_unknown_name(kind, name))
    try:
        return installed.load()
    except Exception as error:
        raise UserError(f"{kind}: loading {installed.value} raised {describe(error)}") from error


def entry_point(kind: Kind, name: str) -> EntryPoint | None:
    """What an installed package offers under this name, unless the name is built in or a file's."""
    file, _ = split_plugin(name)
    if file or name in BUILT_IN[kind]:
        return None
    return next(iter(entry_points(group=f"reasonray.{kind}s", name=name)), None)


def _find_in_file(kind: Kind, file: str, attribute: str) -> Any:
    if not file.endswith(".py") and not Path(file).is_file():
        raise UserError(f"{kind}: {file}: no such file; name a Python file with its suffix, as in mine.py:{attribute}")
    module = import_file(Path(file))
    if hasattr(module, attribute):
        return getattr(module, attribute)
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    hint = suggest(attribute, defined) if defined else "it defines no class or function"
    raise UserError(f"{file} has no '{attribute}'; {hint}")


def _unknown_name(kind: Kind, name: str) -> str:
    if name.endswith(".py"):
        return f"{kind}: name the class or function in that file too, as in {name}:NAME"
    installed = sorted(entry_points(group=f"reasonray.{kind}s").names)
    return f"unknown {kind} '{name}'; {suggest(name, [*BUILT_IN[kind], *installed, 'path.py:name'])}"
