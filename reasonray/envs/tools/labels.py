"""The calls that a row accepts, and whether a reply's are those."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.optimize import linear_sum_assignment

from reasonray.envs.tools.schema import as_declared, member_of, required_of
from reasonray.models.tool_calls import Call, Tool, parameters_of
from reasonray.tasks.tool_rows import calls_in

_IGNORED_BY_BFCL = re.compile(r"[ ,./\-_*^]")


@dataclass(frozen=True)
class Accepted:
    """What one argument may be, or one member of an object. An object among the `values` has these as its members."""

    values: list[Any]
    is_optional: bool


@dataclass(frozen=True)
class Label:
    """One call that a reply must make."""

    name: str
    arguments: dict[str, Accepted]
    is_bfcl: bool  # so it lists all that is accepted, and texts are compared as BFCL compares them

    def as_call(self, tools: Sequence[Tool]) -> Call:
        """A right call, with no argument that it can do without."""
        return Call(self.name, _first_accepted(self.arguments, parameters_of(self.name, tools) or {}))

    def wrong_arguments(self, call: Call, tools: Sequence[Tool]) -> list[str]:
        """Of a call of this tool."""
        return self._wrong_members(call.arguments, self.arguments, parameters_of(self.name, tools) or {})

    def _wrong_members(self, given: dict[str, Any], accepted: dict[str, Accepted], schema: dict[str, Any]) -> list[str]:
        declared = member_of(schema, "properties")
        required = required_of(schema)
        return [
            key
            for key in dict.fromkeys([*accepted, *given, *required])
            if not self._is_right(given, key, accepted.get(key), member_of(declared, key), key in required)
        ]

    def _is_right(
        self, given: dict[str, Any], key: str, accepted: Accepted | None, schema: dict[str, Any], is_required: bool
    ) -> bool:
        """To leave an argument out is to give its default."""
        defaults = [schema["default"]] if "default" in schema and not self.is_bfcl else []
        if accepted is None:
            return key in given and any(self._equals(given[key], _exactly(default), schema) for default in defaults)
        if key not in given and (is_required or accepted.is_optional):
            return not is_required
        values = [given[key]] if key in given else defaults
        return any(self._equals(value, right, schema) for value in values for right in accepted.values)

    def _equals(self, value: Any, right: Any, schema: dict[str, Any]) -> bool:
        if isinstance(right, dict):
            return isinstance(value, dict) and not self._wrong_members(value, right, schema)
        if isinstance(right, list):
            items = member_of(schema, "items")
            is_as_long = isinstance(value, list) and len(value) == len(right)
            return is_as_long and all(self._equals(*pair, items) for pair in zip(value, right, strict=True))
        right = as_declared(right, schema)
        if isinstance(right, str) and isinstance(value, str) and self.is_bfcl:
            return _as_bfcl_compares(value) == _as_bfcl_compares(right)
        if isinstance(value, float) and value.is_integer() and schema.get("type") == "integer":
            return False
        return isinstance(value, bool) == isinstance(right, bool) and value == right


def read_labels(answer: Any) -> list[list[Label]]:
    """The ways to be right, each a list of calls. Raises ValueError."""
    has_alternatives = isinstance(answer, list) and bool(answer) and all(isinstance(way, list) for way in answer)
    ways = answer if has_alternatives else [answer if isinstance(answer, list) else [answer]]
    return [[_label(item) for item in way] for way in ways]


def mismatches(calls: Sequence[Call], labels: Sequence[Label], tools: Sequence[Tool]) -> list[tuple[str, str]] | None:
    """Each wrong argument with its tool, under the best pairing of calls and labels. None if the tools are others."""
    if sorted(call.name for call in calls) != sorted(label.name for label in labels):
        return None
    found = []
    for name in dict.fromkeys(call.name for call in calls):
        own_labels = [label for label in labels if label.name == name]
        wrong = [[label.wrong_arguments(call, tools) for label in own_labels] for call in calls if call.name == name]
        rows, columns = linear_sum_assignment([[len(keys) for keys in row] for row in wrong])
        found += [(name, key) for row, column in zip(rows, columns, strict=True) for key in wrong[row][column]]
    return found


def _label(item: Any) -> Label:
    if isinstance(item, dict) and len(item) == 1 and item.keys().isdisjoint(("name", "function")):
        ((name, arguments),) = item.items()
        if isinstance(arguments, dict) and all(isinstance(values, list) for values in arguments.values()):
            return Label(name, _from_bfcl(arguments), is_bfcl=True)
    calls = calls_in("answer", item)
    if len(calls) != 1:
        raise ValueError("'answer' should list calls, or lists of calls if several are right")
    return Label(calls[0].name, _exactly(calls[0].arguments), is_bfcl=False)


def _from_bfcl(value: Any) -> Any:
    """It lists each member's accepted values, among which "" means that it may be left out."""
    if isinstance(value, list):
        return [_from_bfcl(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {}
    for key, listed in value.items():
        values = listed if isinstance(listed, list) else [listed]
        members[key] = Accepted(_from_bfcl(values), is_optional="" in values or not values)
    return members


def _exactly(value: Any) -> Any:
    """A null may be left out: Parquet gives each call the keys of all the others."""
    if isinstance(value, list):
        return [_exactly(item) for item in value]
    if isinstance(value, dict):
        return {key: Accepted([_exactly(item)], is_optional=item is None) for key, item in value.items()}
    return value


def _first_accepted(value: Any, schema: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [_first_accepted(item, member_of(schema, "items")) for item in value]
    if not isinstance(value, dict):
        return as_declared(value, schema)
    members = {}
    for key, accepted in value.items():
        if accepted.values and (key in required_of(schema) or not accepted.is_optional):
            first = next((each for each in accepted.values if each != ""), "")
            members[key] = _first_accepted(first, member_of(member_of(schema, "properties"), key))
    return members


def _as_bfcl_compares(text: str) -> str:
    return _IGNORED_BY_BFCL.sub("", text).lower().replace("'", '"')
