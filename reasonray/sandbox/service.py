"""The program's end of a channel: it holds the program's objects, and does to them what the tests ask."""

import itertools
import operator
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from reasonray.sandbox import script
from reasonray.sandbox.values import Channel


def _stable_repr(value: Any) -> str:
    """A `repr` without memory addresses, since a replay must give the same feedback."""
    text = repr(value)
    return f"<{type(value).__name__} object>" if " at 0x" in text else text


def _fields(value: Any) -> tuple[Any, ...]:
    """An object's attributes, as pairs of name and value."""
    slots = [name for name in getattr(value, "__slots__", ()) if hasattr(value, name)]
    attributes = getattr(value, "__dict__", {}) | {name: getattr(value, name) for name in slots}
    return tuple(sorted(attributes.items()))


# What the tests may ask for, by the name that `remote.Program.ask` sends.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, args, keywords: function(*args, **dict(keywords)),
    "next": lambda iterator: tuple(itertools.islice(iterator, 1)),  # empty at the end, in place of StopIteration
    "operator": lambda name, *operands: getattr(operator, name)(*operands),
    "repr": _stable_repr,
    "fields": _fields,
    "getattr": getattr,
    "setattr": setattr,
    "isinstance": isinstance,
    "bool": bool,
    "len": len,
    "iter": iter,
    "str": str,
}


def serve(parts: list[str], classes: list[str], by_value: bool) -> None:
    """Run the parts of a program in one module, and answer requests until the tests hang up.

    A reply is `(None, result)`, or `(summary, exception)` if the operation raised. The instances of `classes` cross as
    data. With `by_value`, changes to arguments are not sent back.
    """
    module = script.new_module("program")
    channel = Channel(_Objects(module, classes), arrays=True)
    for part in parts:
        script.execute(part, module)
    while True:
        try:
            operation, *args = channel.receive()
        except (EOFError, ConnectionError):
            os._exit(0)
        if by_value:
            channel.forget()
        channel.note_states()
        try:
            result = _OPERATIONS[operation](*args)
            channel.send((None, result))
        except Exception as error:
            summary = (type(error), str(error), script.describe(error))
            channel.send((summary, error))


def show(parts: list[str], call: str) -> None:
    """Run a program, and print nothing but the value of one call."""
    module = script.new_module("program")
    sys.stdout = sys.stderr
    for part in parts:
        script.execute(part, module)
    value = eval(call, vars(module))
    print(_stable_repr(value), file=sys.__stdout__)


class _Objects:
    """The program's `values.End`. It numbers the objects that the tests hold proxies of; the module is number 0."""

    def __init__(self, module: ModuleType, classes: list[str]) -> None:
        self._module = module
        self._classes = classes
        self._objects: dict[int, Any] = {0: module}

    def refer(self, value: Any) -> list[Any]:
        """An object's number. For a class of exceptions, also its module, name and base."""
        self._objects[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            base = next((base for base in value.__bases__ if issubclass(base, Exception)), None)
            base_reference = base and self.refer(base)
            return [id(value), value.__module__, value.__name__, base_reference]
        return [id(value)]

    def resolve(self, reference: int) -> Any:
        return self._objects[reference]

    def shares(self, kind: type) -> bool:
        return kind.__name__ in self._classes and not issubclass(kind, BaseException)

    def shared_class(self, name: str) -> Any:
        if not isinstance(getattr(self._module, name, None), type):  # only the tests define it
            setattr(self._module, name, type(name, (), {}))
        return getattr(self._module, name)
