"""What is wrong with a call by its tool's schema alone. The words are for the model, and name no right answer."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from reasonray.models.tool_calls import Call, Tool, parameters_of

# As a Python function would have them, so 5.0 is no integer, and `true` is no number.
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}
MAX_NAME = 80  # characters of a name that the model made up


def member_of(schema: Any, keyword: str) -> dict[str, Any]:
    """A part of a schema, which is empty where the schema says nothing usable."""
    member = schema.get(keyword) if isinstance(schema, dict) else None
    return member if isinstance(member, dict) else {}


def required_of(schema: dict[str, Any]) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def fault_of(call: Call, tools: Sequence[Tool]) -> str | None:
    parameters = parameters_of(call.name, tools)
    if parameters is None:
        names = ", ".join(tool["function"]["name"] for tool in tools) or "none"
        return f"There is no tool `{call.name:.{MAX_NAME}}`. The tools are: {names}."
    declared = member_of(parameters, "properties")
    for key in required_of(parameters):
        if key not in call.arguments:
            return f"`{call.name}` needs the argument `{key}`."
    for key, value in call.arguments.items():
        if "properties" in parameters and key not in declared and not parameters.get("additionalProperties"):
            return f"`{call.name}` has no argument `{key:.{MAX_NAME}}`. It takes: {', '.join(declared) or 'nothing'}."
        if expected := _expected(value, member_of(declared, key)):
            return f"The argument `{key}` of `{call.name}` should be {expected}."
    return None


def as_declared(value: Any, schema: dict[str, Any]) -> Any:
    """A label's number or flag in the type of its schema. Tables turn those into text and back, and widen integers."""
    declared = schema.get("type")
    if declared == "string":
        return str(value) if type(value) in (int, float) else value
    if declared not in ("integer", "number", "boolean"):
        return value
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            parsed = json.loads(value.lower())
            value = parsed if isinstance(parsed, int | float) else value
    is_widened = declared == "integer" and isinstance(value, float) and value.is_integer()
    return int(value) if is_widened else value


def _expected(value: Any, schema: dict[str, Any]) -> str | None:
    """What the value should have been, or None if it fits."""
    if value is None and schema.get("nullable"):
        return None
    given = schema.get("type")
    types = [str(name) for name in (given if isinstance(given, list) else [given])]
    if set(types) <= _TYPES.keys() and not any(type(value) in _TYPES[name] for name in types):
        return f"of type {' or '.join(types)}"
    if isinstance(schema.get("enum"), list) and not isinstance(value, list) and value not in schema["enum"]:
        return f"one of {', '.join(map(repr, schema['enum']))}"
    for item in value if isinstance(value, list) else ():
        if expected := _expected(item, member_of(schema, "items")):
            return f"a list, with each item {expected}"
    return None
