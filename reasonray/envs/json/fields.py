"""Two objects set against each other, field by field.

A field is a value that is not itself an object with members, so a list is one field. Its path is the keys that lead
to it, kept apart, so that the key "a.b" is not `b` within `a`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from reasonray.envs.json.objects import JsonObject, spelling

FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class Marks:
    """Every field of either object stands in one of these."""

    right: list[FieldPath]
    wrong: list[FieldPath]
    missing: list[FieldPath]  # only the gold answer has them
    extra: list[FieldPath]  # only the reply has them

    @property
    def share_right(self) -> float:
        total = len(self.right) + len(self.wrong) + len(self.missing) + len(self.extra)
        return len(self.right) / total if total else 1.0


def mark(gold: JsonObject, reply: JsonObject, ignore_order: bool) -> Marks:
    if ignore_order:
        gold = with_lists_sorted(gold)
        reply = with_lists_sorted(reply)
    expected = {path: spelling(value) for path, value in fields_of(gold)}
    given = {path: spelling(value) for path, value in fields_of(reply)}
    shared = [path for path in expected if path in given]
    return Marks(
        right=[path for path in shared if given[path] == expected[path]],
        wrong=[path for path in shared if given[path] != expected[path]],
        missing=[path for path in expected if path not in given],
        extra=[path for path in given if path not in expected],
    )


def fields_of(members: JsonObject, above: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in members.items():
        path = (*above, key)
        if isinstance(value, dict) and value:
            yield from fields_of(value, path)
        else:
            yield path, value


def with_lists_sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_lists_sorted(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(map(with_lists_sorted, value), key=spelling)
    return value
