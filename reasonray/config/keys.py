"""The schema as a flat list of dotted keys: for suggestions, resume checks and the reference page."""

import json
from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from reasonray.config.schema import Job, Plugin
from reasonray.config.section import Section

ANY_NAME = "NAME"  # in a dotted key, a key of the user's choice
ANY_PLACE = "N"  # in a dotted key, a place in a list
SOURCE_LISTS = ("tasks.train", "tasks.validation", "warm_start.tasks")  # each takes one source, or a list


def section_of(annotation: Any) -> type[Section] | None:
    """The section that a field holds, alone or inside a union, list or mapping."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    for argument in get_args(annotation):
        if section := section_of(argument):
            return section
    return None


def is_free(field: FieldInfo) -> bool:
    """Whether a key may change when a run is resumed."""
    return field.json_schema_extra == {"free": True}


def walk(section: type[Section] = Job, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key with its field, such as `rounds` and `roles.NAME.examples.N.question`."""
    for name, field in section.model_fields.items():
        key = prefix + name
        yield key, field
        inner = section_of(field.annotation)
        if inner is None or inner is Plugin:
            continue
        if get_origin(field.annotation) is dict:
            key += f".{ANY_NAME}"
        elif _is_always_a_list(field.annotation):
            key += f".{ANY_PLACE}"
        yield from walk(inner, f"{key}.")


def _is_always_a_list(annotation: Any) -> bool:
    """Whether it is a list, or a list or null."""
    if get_origin(annotation) is list:
        return True
    forms = [form for form in get_args(annotation) if form is not NoneType]
    return len(forms) == 1 and get_origin(forms[0]) is list


def keys_inside(path: Sequence[str]) -> dict[str, FieldInfo]:
    """The valid keys of the section at a path, such as `["roles", "generator"]`."""
    if ".".join(path[:2]) in SOURCE_LISTS and path[2:] and path[2].isdigit():  # it has the keys of a lone source
        path = [*path[:2], *path[3:]]
    inside = {}
    for key, field in walk():
        *parents, name = key.split(".")
        if len(parents) != len(path):
            continue
        if all(parent in (given, ANY_NAME, ANY_PLACE) for parent, given in zip(parents, path, strict=True)):
            inside[name] = field
    return inside


def field_at(path: Sequence[str]) -> FieldInfo | None:
    return keys_inside(path[:-1]).get(path[-1]) if path else None


def meaning(value: Any, prefix: str = "") -> dict[str, Any]:
    """By dotted key, the values that a resumed run must keep: all but the free ones."""
    if isinstance(value, Section):
        fields = type(value).model_fields
        value = {name: item for name, item in value if name not in fields or not is_free(fields[name])}
    elif isinstance(value, list) and value and isinstance(value[0], Section):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        as_stored = json.loads(json.dumps(value, default=str))
        return {prefix.removesuffix("."): as_stored}
    values: dict[str, Any] = {}
    for name, item in value.items():
        values |= meaning(item, f"{prefix}{name}.")
    return values
