"""Tools and their calls as rows hold them."""

from typing import Any

from reasonray.models.tool_calls import Call, Tool, UnreadableCall
from reasonray.tasks.cells import decoded, plain

TOOL_COLUMNS = ("tools", "functions", "function")
OFFERED = "offered_tools"  # the column in which a reader that takes tools leaves them, as JSON text

# JSON Schema's types, by the names that BFCL and Python have for them.
_TYPES = {
    "dict": "object",
    "float": "number",
    "tuple": "array",
    "list": "array",
    "str": "string",
    "int": "integer",
    "bool": "boolean",
}


def tools_in(column: str, value: Any) -> list[Tool]:
    """A cell's tools in OpenAI's form, with or without its `function` wrapper. Raises ValueError."""
    tools: list[Tool] = []
    for item in _listed(value):
        function = decoded(item.get("function") or item) if isinstance(item, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]):
            raise ValueError(f"'{column}' should be a JSON list of tools, each with a `name` and `parameters`")
        parameters = decoded(function.get("parameters") or function.get("input_schema")) or {}
        if not (isinstance(parameters, dict) and isinstance(parameters.get("properties") or {}, dict)):
            raise ValueError(f"the `parameters` of '{function['name']}' should be a JSON Schema of an object")
        described: dict[str, Any] = {
            "name": function["name"],
            "description": str(function.get("description") or ""),
            "parameters": _as_json_schema(plain(parameters)),
        }
        if isinstance(function.get("strict"), bool):  # a server shows it to the template too
            described["strict"] = function["strict"]
        tools.append({"type": "function", "function": described})
    names = [tool["function"]["name"] for tool in tools]
    if len(set(names)) < len(names):
        raise ValueError(f"'{column}' has two tools named '{max(names, key=names.count)}'")
    return tools


def calls_in(column: str, value: Any) -> list[Call]:
    """A cell's calls, with or without OpenAI's `function` wrapper. Arguments may be JSON text. Raises ValueError."""
    calls = []
    for item in _listed(value):
        function = decoded(item.get("function") or item) if isinstance(item, dict) else None
        try:
            if not isinstance(function, dict) or function.keys() & {"args", "input", "parameters"}:
                raise UnreadableCall
            arguments = decoded(function.get("arguments")) or {}
            calls.append(Call.checked(function.get("name"), plain(arguments)))
        except UnreadableCall:
            raise ValueError(
                f"'{column}' should list calls, each with a `name` and an object as `arguments`; it has {item!r:.80}"
            ) from None
    return calls


def _listed(value: Any) -> list[Any]:
    value = decoded(value)
    if value is None or value == "":
        return []
    return [decoded(item) for item in value] if isinstance(value, list) else [value]


def _as_json_schema(schema: Any) -> Any:
    """Also without nulls: Parquet gives each tool the keys of all the others."""
    if not isinstance(schema, dict):
        return schema
    kept_null = "default" if _allows_null(schema) else None
    converted = {keyword: value for keyword, value in schema.items() if value is not None or keyword == kept_null}
    if converted.get("type") == "any":
        del converted["type"]
    elif isinstance(converted.get("type"), str):
        converted["type"] = _TYPES.get(converted["type"], converted["type"])
    if isinstance(converted.get("properties"), dict):
        members = converted["properties"].items()
        converted["properties"] = {name: _as_json_schema(member) for name, member in members if member is not None}
    if "items" in converted:
        converted["items"] = _as_json_schema(converted["items"])
    return converted


def _allows_null(schema: dict[str, Any]) -> bool:
    alternatives = schema["anyOf"] if isinstance(schema.get("anyOf"), list) else []
    types = [each.get("type") for each in (schema, *alternatives) if isinstance(each, dict)]
    return bool(schema.get("nullable")) or any("null" in str(each) for each in types)
