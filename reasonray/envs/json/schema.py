"""A JSON Schema: checked as it is read, put into words for the prompt, and asked about objects."""

import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import relevance
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from reasonray.envs.json.fields import FieldPath
from reasonray.envs.json.objects import JsonObject, shortened, spelling

ANY_KEY = "*"  # in a field's name, for a key that is data, such as a person's name
_PLAIN_KEY = re.compile(r"[\w -]+")
# The keywords that an outline can express, or that say nothing to a model.
_OUTLINED = {"type", "properties", "items", "enum", "required", "additionalProperties", "title", "$schema", "$id"}


class Schema:
    """Raises ValueError for a text that is no usable schema. Nothing is ever fetched for a `$ref`."""

    def __init__(self, text: str) -> None:
        try:
            self._contents = json.loads(text)
            if not isinstance(self._contents, dict) or "object" not in _types(self._contents, ["object"]):
                raise ValueError("the schema should describe an object")
            dialect = validator_for(self._contents, default=Draft202012Validator)
            dialect.check_schema(self._contents)
            resource = specification_with(dialect.ID_OF(dialect.META_SCHEMA)).create_resource(self._contents)
            self._resolver = Registry().resolver_with_root(resource)
            _check_references(resource, self._resolver)
        except json.JSONDecodeError as error:
            raise ValueError(f"the schema is not valid JSON: {error}") from None
        except SchemaError as error:
            raise ValueError(f"the schema is not valid at {error.json_path}: {error.message:.200}") from None
        except (TypeError, AttributeError):  # of a `$schema` or a `type` that is no text
            raise ValueError("the schema is not a JSON Schema") from None
        except RecursionError:
            raise ValueError("the schema is nested too deeply") from None
        if not self._contents.keys() & {*dialect.VALIDATORS}:
            raise ValueError("the schema has no keyword of JSON Schema; list the fields under `properties`")
        self._validator = dialect(self._contents, registry=Registry())  # the default registry would fetch

    @functools.cached_property
    def instruction(self) -> str:
        """Small models copy a schema out where they would fill in an outline, so that is shown if it says as much."""
        if all(part.keys() <= _OUTLINED for part in _parts(self._contents)):
            return f"Reply with one JSON object of this form: {_outline(self._contents)}"
        schema = json.dumps(self._contents, ensure_ascii=False)
        return f"Reply with one JSON object that follows this JSON Schema: {schema}"

    def breach(self, members: JsonObject) -> str | None:
        """Where an object breaks the schema, and which keyword. It quotes no value."""
        try:
            error = max(self._validator.iter_errors(members), key=relevance, default=None)
        except RecursionError:
            raise ValueError("the schema refers to itself without end") from None
        except Unresolvable as unknown:  # one that lay where no schema was expected
            raise _foreign_reference(unknown.ref) from None
        if error is None:
            return None
        where = field_name(tuple(map(str, error.absolute_path))) or "the object"
        return f"{where} breaks the schema's `{error.validator or 'false'}`"

    def name_of(self, path: FieldPath) -> str:
        """A field's name, without the keys that the schema leaves to the data."""
        keys = []
        part = self._contents
        for key in path:
            ways = list(self._alternatives(part))
            named = [way["properties"][key] for way in ways if key in way.get("properties", {})]
            unnamed = [value for way in ways for value in _schemas_of_other_keys(way)]
            keys.append(ANY_KEY if unnamed and not named else _quoted(key))
            part = next(iter(named + unnamed), {})
        return shortened(".".join(keys))

    def _alternatives(self, part: Any, depth: int = 3) -> Iterator[JsonObject]:
        """A schema and those that it refers to or combines, as Pydantic writes an optional model."""
        if not isinstance(part, dict) or depth == 0:
            return
        yield part
        others = [*part.get("anyOf", []), *part.get("oneOf", []), *part.get("allOf", [])]
        if "$ref" in part:
            try:
                others.append(self._resolver.lookup(part["$ref"]).contents)
            except Unresolvable:  # it starts from an inner `$id`
                return
        for other in others:
            yield from self._alternatives(other, depth - 1)


@functools.lru_cache(maxsize=1024)
def schema_of(text: str) -> Schema:
    return Schema(text)


def field_name(path: FieldPath) -> str:
    return shortened(".".join(map(_quoted, path)))


def _quoted(key: str) -> str:
    return key if _PLAIN_KEY.fullmatch(key) else spelling(key)


def _check_references(resource: Any, resolver: Any) -> None:
    resolver = resolver.in_subresource(resource)
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, dict) and keyword in resource.contents:
            try:
                resolver.lookup(resource.contents[keyword])
            except Unresolvable:
                raise _foreign_reference(resource.contents[keyword]) from None
    for inner in resource.subresources():
        _check_references(inner, resolver)


def _foreign_reference(reference: str) -> ValueError:
    return ValueError(f"the schema refers to '{reference}', which is not in it. Nothing is fetched: put it in `$defs`")


def _schemas_of_other_keys(part: JsonObject) -> list[JsonObject]:
    candidates = [part.get("additionalProperties"), *part.get("patternProperties", {}).values()]
    return [candidate for candidate in candidates if isinstance(candidate, dict)]


def _parts(part: Any) -> Iterator[JsonObject]:
    """The schemas that an outline would show. One that has no outline, such as a tuple's, stands as a strange key."""
    if not isinstance(part, dict):
        yield {"": part}
        return
    yield part
    inner = [*part.get("properties", {}).values(), *_schemas_of_other_keys(part)]
    if "items" in part:
        inner.append(part["items"])
    for each in inner:
        yield from _parts(each)


def _outline(part: JsonObject) -> str:
    """Such as `{"name": string, "size": "S" or "L", "tags": [string, ...], "note" (optional): string or null}`."""
    if "enum" in part:
        return " or ".join(map(spelling, part["enum"]))
    implied = ["object"] if "properties" in part else ["any value"]
    return " or ".join(_outline_as(kind, part) for kind in _types(part, implied))


def _outline_as(kind: str, part: JsonObject) -> str:
    if kind == "array":
        return f"[{_outline(part['items'])}, ...]" if "items" in part else "list"
    if kind != "object":
        return kind
    members = []
    for key, inner in part.get("properties", {}).items():
        is_optional = "required" in part and key not in part["required"]
        members.append(f"{spelling(key)}{' (optional)' if is_optional else ''}: {_outline(inner)}")
    members += [f"any key: {_outline(inner)}, ..." for inner in _schemas_of_other_keys(part)]
    return f"{{{', '.join(members)}}}" if members else "object"


def _types(part: JsonObject, default: list[str]) -> list[str]:
    types = part.get("type", default)
    return [types] if isinstance(types, str) else types
