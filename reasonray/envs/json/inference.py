"""A JSON Schema that some answers follow. It goes into prompts, so it holds what they share and no one answer's own."""

from collections import Counter
from typing import Any

from reasonray.envs.json.objects import JsonObject

MAX_CHOICES = 10  # texts that are listed as a field's only values
MIN_USES = 3  # of each of them, or the field is free text
MAX_KEYS = 50  # that are listed for objects which each have few of them
MIN_OBJECTS = 5  # to tell the names of fields from keys that are data

_TYPES = {dict: "object", list: "array", str: "string", int: "integer", float: "number", bool: "boolean"}


def infer_schema(values: list[Any]) -> JsonObject:
    """The schema of the values that stand in one place."""
    types = {_TYPES.get(type(value), "null") for value in values}
    if "number" in types:
        types.discard("integer")
    if types <= {"string", "null"} and (choices := _choices(values)):
        return {"enum": choices}

    listed = sorted(types, key=lambda name: (name == "null", name))
    schema: JsonObject = {"type": listed[0] if len(listed) == 1 else listed}
    if objects := [value for value in values if isinstance(value, dict)]:
        schema |= _members(objects)
    if items := [item for value in values if isinstance(value, list) for item in value]:
        schema["items"] = infer_schema(items)
    return schema


def _choices(values: list[str | None]) -> list[str | None]:
    """The few texts that a field takes. While any is rare, there are likely to be others."""
    uses = Counter(value for value in values if value is not None)
    if not 2 <= len(uses) <= MAX_CHOICES or min(uses.values()) < MIN_USES:
        return []
    choices: list[str | None] = [*sorted(uses)]
    if None in values:
        choices.append(None)
    return choices


def _members(objects: list[JsonObject]) -> JsonObject:
    by_key: dict[str, list[Any]] = {}
    for members in objects:
        for key, value in members.items():
            by_key.setdefault(key, []).append(value)
    if _keys_are_data(objects, by_key):
        return {"additionalProperties": infer_schema([value for values in by_key.values() for value in values])}
    return {
        "properties": {key: infer_schema(values) for key, values in by_key.items()},
        "required": [key for key, values in by_key.items() if len(values) == len(objects)],
    }


def _keys_are_data(objects: list[JsonObject], by_key: dict[str, list[Any]]) -> bool:
    """As in `{"Ada": 36}`, where listing the keys would give answers away."""
    if len(objects) < MIN_OBJECTS:
        return False
    used_once = sum(len(values) == 1 for values in by_key.values())
    largest = max(map(len, objects))
    return used_once > len(by_key) / 2 or len(by_key) > max(MAX_KEYS, 2 * largest)
