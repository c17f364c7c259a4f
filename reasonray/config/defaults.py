"""Laying proposed defaults under a job, so that whatever the user has set stands."""

from typing import Any, TypeVar

from reasonray.config.section import Section

T = TypeVar("T")


def with_defaults(given: T, proposed: T) -> T:
    """A job or a part of one, with the proposed values for the keys that it leaves unset or null."""
    if given is None:
        return proposed
    merged: Any = given
    if isinstance(given, Section) and isinstance(proposed, Section):
        current = dict(given)
        changes = {
            name: with_defaults(current[name], value) if name in given.model_fields_set else value
            for name, value in proposed
            if value != current.get(name)
        }
        merged = given.model_copy(update=changes)
    elif isinstance(given, dict) and isinstance(proposed, dict):
        merged = given | {name: with_defaults(given.get(name), value) for name, value in proposed.items()}
    return merged


def as_keys(value: Any) -> Any:
    """A job or a part of one as plain keys. Unlike a dump, it keeps what `model_copy` has put in unchecked."""
    if isinstance(value, Section | dict):
        return {name: as_keys(item) for name, item in dict(value).items()}
    if isinstance(value, list):
        return [as_keys(item) for item in value]
    return value
