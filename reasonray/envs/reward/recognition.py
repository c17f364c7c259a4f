"""Tells from the names of a function's parameters which convention it follows."""

import inspect
from collections.abc import Callable, Collection
from inspect import Parameter
from typing import Any

from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.envs.reward.conventions import (
    ByKeyword,
    Convention,
    Parameters,
    RowAndResponse,
    Trl,
    Verifiers,
    Verl,
    named,
    required,
)

UNKNOWN_FORM = (
    "has no known form. A reward function takes (row, response), TRL's (completions, **kwargs), "
    "verl's (data_source, solution_str, ground_truth, extra_info), or (completion, answer, **kwargs) as in verifiers"
)
_ROW_NAMES = ("row", "_row", "_", "example", "sample", "record", "item")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def recognise(found: Any, plugin: Plugin) -> Convention | None:
    """A reward function's convention. None for what makes an environment: a class, or a function of options alone."""
    if inspect.isclass(found) or not callable(found):
        return None
    parameters = _signature(found, plugin).parameters
    shown = f"{plugin.name}({', '.join(parameters)})"
    names = named(parameters).keys() - plugin.options.keys()

    matches: list[type[Convention]] = [form for form in (Trl, Verl, Verifiers) if form.reply_parameters & names]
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

    unset = [name for name in required(parameters) if name not in plugin.options]
    if "response" in unset:  # it is meant to grade, so no option would help
        raise UserError(f"env: {shown} {UNKNOWN_FORM}")
    if unset:
        raise UserError(f"env: {shown} {UNKNOWN_FORM}. If this function makes an environment, set env.{unset[0]}")
    return None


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
