"""How values cross between the tests and the program: as JSON, so that neither side runs the other's code.

A message holds a value and a table. Each mutable object is a row of the table, and is referred to by its number. Both
ends keep the table from a request to its reply, so that a change to an argument, and an object's identity, cross too.

A row's state is `[kind, detail, items]`, where `detail` is what else it takes to make an empty one, such as an array's
shape. A scalar is sent as itself, and any other value as `[tag, content]`.
"""

import json
import os
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from importlib import import_module
from typing import Any, Protocol


def _by_name(*kinds: type) -> dict[str, Any]:
    return {kind.__name__: kind for kind in kinds}


_SCALARS = frozenset({type(None), bool, int, float, str})
# In each group, a subclass stands before its base.
_MAPPINGS = _by_name(Counter, OrderedDict, defaultdict, dict)
_MUTABLE = _by_name(list, set, deque, bytearray) | _MAPPINGS
_FROZEN = _by_name(tuple, frozenset, bytes)
_NUMBERS = _by_name(complex, Decimal, Fraction)
_DATES = _by_name(datetime, date, time)
_TYPES = _by_name(bool, int, float, str) | _MUTABLE | _FROZEN | _NUMBERS  # classes that may themselves be sent
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
# How the other immutable values are rebuilt from a list.
_FROM_PARTS: dict[str, Callable[[Any], Any]] = _FROZEN | {
    "range": lambda parts: range(*parts),
    "timedelta": lambda parts: timedelta(*parts),
    "dict_keys": lambda keys: dict.fromkeys(keys).keys(),
    "dict_values": lambda values: dict(enumerate(values)).values(),
    "dict_items": lambda pairs: dict(pairs).items(),
}


class End(Protocol):
    """What differs between the two ends of a channel."""

    def refer(self, value: Any) -> Any:
        """A name for an object that is not data."""

    def resolve(self, reference: Any) -> Any:
        """The object, or a proxy of it, that the other end's `refer` named."""

    def shares(self, kind: type) -> bool:
        """Whether the task defines this class, so that its instances cross as their attributes."""

    def shared_class(self, name: str) -> Any:
        """This end's copy of a class that the task defines."""


class Channel:
    """Sends and receives values over descriptor 3, a line of JSON at a time.

    Without `arrays`, a numpy array arrives as a list unless numpy is imported.
    """

    def __init__(self, end: End, arrays: bool = False) -> None:
        self._reader = os.fdopen(3, "rb")
        self._writer = os.fdopen(3, "wb", closefd=False)
        self._end = end
        self._arrays = arrays
        self.forget()

    def forget(self) -> None:
        """Empty the table. The other end does the same when it gets the next message."""
        self._table: list[Any] = []
        self._numbers: dict[int, int] = {}  # each row's number, by its object's id
        self._synced: list[Any] = []  # each row's state when both ends last had the same

    def table_size(self) -> int:
        """The items in all of the table's rows, as they were last sent or noted."""
        return sum(1 + len(items) for _, _, items in self._synced)

    def note_states(self) -> None:
        """Record the table's state after `receive`, so that the next `send` leaves out what has not changed."""
        self._synced = self._states()

    def send(self, value: Any) -> None:
        num_known_rows = len(self._table)
        encoded = self._encode(value)
        states = self._states()
        # None stands for a row that has not changed. New rows follow the known ones.
        changes = [None if state == synced else state for state, synced in zip(states, self._synced, strict=False)]
        changes += states[len(changes) :]
        self._writer.write(json.dumps([num_known_rows, encoded, changes]).encode() + b"\n")
        self._writer.flush()
        self._synced = states

    def receive(self) -> Any:
        line = self._reader.readline()
        if not line:
            raise EOFError
        num_known_rows, encoded, states = json.loads(line)
        if not num_known_rows:
            self.forget()
        # Rows may refer to each other, so all are made before any is filled.
        for kind, detail, _ in states[len(self._table) :]:
            self._number(self._new_empty(kind, detail))
        changed = [(target, *state) for target, state in zip(self._table, states, strict=True) if state]
        # Instances go first, since a set or a dict may hash them by their attributes.
        instances = [(target, detail, items) for target, kind, detail, items in changed if kind == "instance"]
        containers = [(target, detail, items) for target, kind, detail, items in changed if kind != "instance"]
        for target, detail, items in instances + containers:
            _fill(target, detail, self._decode_all(items))
        return self._decode(encoded)

    def _encode_all(self, values: Any) -> list[Any]:
        return [value if type(value) in _SCALARS else self._encode(value) for value in values]

    def _encode(self, value: Any) -> Any:
        kind = type(value)
        if kind.__module__ == "numpy" and hasattr(value, "tolist"):
            is_array = getattr(value, "ndim", 0)  # and not one of numpy's scalars
            return ["row", self._number(value)] if is_array else self._encode(value.tolist())
        if isinstance(value, Enum) and self._end.shares(kind):
            return ["member", [kind.__name__, value.name]]
        if value is None or isinstance(value, int | float | str):
            return value
        if _kind_in(_MUTABLE, value):
            return ["row", self._number(value)]
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return ["namedtuple", [kind.__name__, kind._fields, self._encode_all(value)]]
        if name := _kind_in(_FROZEN, value):
            return [name, self._encode_all(value)]
        if name := _kind_in(_NUMBERS, value):
            return [name, str(value)]
        if kind in _DATES.values():
            return [kind.__name__, value.isoformat()]
        if kind is timedelta:
            return ["timedelta", [value.days, value.seconds, value.microseconds]]
        if kind is range:
            return ["range", [value.start, value.stop, value.step]]
        if kind in _VIEWS:
            return [kind.__name__, self._encode_all(value)]
        if kind is type and value in _TYPES.values():
            return ["type", value.__name__]
        if self._end.shares(kind) and hasattr(value, "__dict__"):
            return ["row", self._number(value)]
        return ["object", self._end.refer(value)]

    def _decode_all(self, items: list[Any]) -> list[Any]:
        return [self._decode(item) if isinstance(item, list) else item for item in items]

    def _decode(self, data: Any) -> Any:
        match data:
            case ["row", number]:
                return self._table[number]
            case ["object", reference]:
                return self._end.resolve(reference)
            case ["type", name]:
                return _TYPES[name]
            case ["member", [name, member]]:
                return self._end.shared_class(name)[member]
            case ["namedtuple", [name, fields, items]]:
                return namedtuple(name, fields, rename=True)(*self._decode_all(items))
            case [name, text] if name in _NUMBERS:
                return _NUMBERS[name](text)
            case [name, text] if name in _DATES:
                return _DATES[name].fromisoformat(text)
            case [name, items]:
                return _FROM_PARTS[name](self._decode_all(items))
        return data

    def _number(self, value: Any) -> int:
        """The number of an object's row, which is added if the table lacks it."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._table)
            self._table.append(value)
        return self._numbers[id(value)]

    def _states(self) -> list[Any]:
        """The state of every row. Encoding one may add others, so a long linked list needs no recursion."""
        states: list[Any] = []
        while len(states) < len(self._table):
            kind, detail, items = _take_apart(self._table[len(states)])
            states.append([kind, detail, self._encode_all(items)])
        return states

    def _new_empty(self, kind: str, detail: Any) -> Any:
        if kind == "instance":
            return object.__new__(self._end.shared_class(detail))
        if kind == "array":
            if self._arrays or "numpy" in sys.modules:
                shape, dtype = detail
                return import_module("numpy").zeros(shape, dtype)
            return _ArrayAsList()
        if kind == "defaultdict":
            return defaultdict(_TYPES.get(detail))
        if kind == "deque":
            return deque(maxlen=detail)
        return _MUTABLE[kind]()


class _ArrayAsList(list[Any]):
    """Tests that do without numpy compare an array as a list, but may still ask for its `shape` or `tolist`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module("numpy").array(list(self)), name)


def _kind_in(kinds: dict[str, Any], value: Any) -> str | None:
    """The name of the first of `kinds` of which the value is an instance."""
    for name, kind in kinds.items():
        if isinstance(value, kind):
            return name
    return None


def _take_apart(value: Any) -> tuple[str, Any, Any]:
    """A mutable object's kind, what it takes to make an empty one, and its items. Keys and values alternate."""
    if type(value).__module__ == "numpy":
        return "array", [list(value.shape), value.dtype.str], value.ravel().tolist()
    kind = _kind_in(_MUTABLE, value)
    if kind is None:
        return "instance", type(value).__name__, [part for pair in vars(value).items() for part in pair]
    if kind in _MAPPINGS:
        factory = getattr(value.default_factory, "__name__", None) if kind == "defaultdict" else None
        return kind, factory, [part for pair in value.items() for part in pair]
    maxlen = value.maxlen if kind == "deque" else None
    return kind, maxlen, value


def _fill(target: Any, detail: Any, items: list[Any]) -> None:
    """Give an object these items. Its own type decides how, and not what the other end says it is."""
    if type(target).__module__ == "numpy":
        for place, item in enumerate(items):
            target.flat[place] = item
    elif isinstance(target, _ArrayAsList) and detail:
        target[:] = _nested(items, detail[0])
    elif isinstance(target, list | bytearray | deque):
        target.clear()
        target.extend(items)
    elif isinstance(target, set):
        target.clear()
        target.update(items)
    elif isinstance(target, dict):
        target.clear()
        for key, item in zip(items[::2], items[1::2], strict=True):
            target[key] = item
    else:
        vars(target).clear()
        for name, item in zip(items[::2], items[1::2], strict=True):
            if not callable(getattr(type(target), name, None)):  # a program must not replace a method that judges it
                vars(target)[name] = item


def _nested(items: list[Any], shape: list[int]) -> list[Any]:
    """An array's flat items as nested lists of this shape."""
    if len(shape) == 1:
        return items
    width = len(items) // max(shape[0], 1)
    return [_nested(items[row * width : (row + 1) * width], shape[1:]) for row in range(shape[0])]
