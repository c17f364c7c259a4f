"""Calling a program's functions from another process. Only plain data crosses, as JSON; other objects stay behind."""

import builtins
import itertools
import json
import os
import sys
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from typing import Any, NoReturn

from reasonray.sandbox import script

BAD_TESTS = 3  # the caller's exit code when the fault is not the program's

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, bytes)}
_NUMBERS: dict[str, Any] = {kind.__name__: kind for kind in (complex, Decimal, Fraction)}
_DATES: dict[str, Any] = {kind.__name__: kind.fromisoformat for kind in (datetime, date, time)}
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, dict)} | _COLLECTIONS | _NUMBERS
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, args, keywords: function(*args, **keywords),
    "item": lambda target, key: target[key],
    "next": lambda iterator: list(itertools.islice(iterator, 1)),
    **{function.__name__: function for function in (getattr, setattr, bool, len, iter, str)},
}


class Channel:
    """Values over descriptor 3. `refer` names an object that is not plain data, and `resolve` reads such a name."""

    def __init__(self, refer: Callable[[Any], Any], resolve: Callable[[Any], Any], arrays: bool = False) -> None:
        self._reader, self._writer = os.fdopen(3, "rb"), os.fdopen(3, "wb", closefd=False)
        self._refer, self._resolve, self._arrays = refer, resolve, arrays

    def send(self, value: Any) -> None:
        self._writer.write(json.dumps(self._encode(value)).encode() + b"\n")
        self._writer.flush()

    def receive(self) -> Any:
        if not (line := self._reader.readline()):
            raise EOFError
        return self._decode(json.loads(line))

    def _encode(self, value: Any) -> Any:
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            if getattr(value, "ndim", 0):
                return ["array", self._encode(value.tolist())]
            value = value.tolist()
        if type(value) in (datetime, date, time):
            return [type(value).__name__, value.isoformat()]
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, dict):
            return ["dict", [[self._encode(key), self._encode(item)] for key, item in value.items()]]
        for name, kind in (_COLLECTIONS | _NUMBERS).items():
            if isinstance(value, kind):
                return [name, str(value) if name in _NUMBERS else list(map(self._encode, value))]
        if type(value) is type and value in _TYPES.values():
            return ["type", value.__name__]
        return ["object", self._refer(value)]

    def _decode(self, data: Any) -> Any:
        if not isinstance(data, list):
            return data
        name, content = data
        if name == "dict":
            return {self._decode(key): self._decode(item) for key, item in content}
        if name == "array":  # tests that do without numpy compare it as a list
            items = self._decode(content)
            return import_module("numpy").array(items) if self._arrays or "numpy" in sys.modules else items
        if name in _COLLECTIONS:
            return _COLLECTIONS[name](map(self._decode, content))
        return {"object": self._resolve, "type": _TYPES.__getitem__, **_NUMBERS, **_DATES}[name](content)


def serve(parts: list[str]) -> None:
    """Run a program's parts as one module, which is object 0, and answer requests until the caller hangs up."""
    objects: dict[int, Any] = {0: (module := script.new_module("program"))}

    def refer(value: Any) -> tuple[int, str]:
        objects[id(value)] = value
        return id(value), type(value).__name__

    channel = Channel(refer, objects.get, arrays=True)
    for part in parts:
        script.execute(part, module)
    while True:
        try:
            operation, *args = channel.receive()
        except (EOFError, ConnectionError):
            os._exit(0)
        try:
            channel.send([None, _OPERATIONS[operation](*args)])
        except Exception as error:
            kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            channel.send([kind.__name__, script.describe(error)])


class Raised(Exception):
    """An exception in the program. It is also of the same built-in class, so that a test can expect it."""

    __str__ = Exception.__str__


class Program:
    """The caller's end. It ends its own process if the program stops answering, so that no test can catch that."""

    def __init__(self) -> None:
        self._objects: dict[int, Remote] = {}
        self._channel = Channel(_number, lambda key: self._objects.setdefault(key[0], Remote(self, *key)))
        self.module = Remote(self, 0, "module")
        self.returned: list[Any] = []  # the value of the latest call

    def ask(self, operation: str, *args: Any) -> Any:
        try:
            self._channel.send([operation, *args])
            raised, value = self._channel.receive()
        except Exception:
            os._exit(0)
        if raised:
            kind: Any = getattr(builtins, str(raised), None)
            # A StopIteration would end a test's loop early, as if all had gone well.
            usable = isinstance(kind, type) and issubclass(kind, Exception) and kind is not StopIteration
            raise type("Raised", (Raised, kind if usable else Exception), {"__init__": Exception.__init__})(value)
        if operation == "call":
            self.returned = [value]
        return value


class Remote:
    """An object in the program. It equals only itself: comparing is never left to the program."""

    def __init__(self, program: Program, number: int, kind: str) -> None:
        vars(self).update(_ask=program.ask, _number=number, _kind=kind)

    def __repr__(self) -> str:
        return f"<{self._kind} object>"

    def __str__(self) -> str:
        return self._ask("str", self)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._ask("call", self, args, keywords)

    def __getattr__(self, name: str) -> Any:
        return self._ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._ask("item", self, key)

    def __bool__(self) -> bool:
        return self._ask("bool", self)

    def __len__(self) -> int:
        return self._ask("len", self)

    def __iter__(self) -> Any:
        return self._ask("iter", self)

    def __next__(self) -> Any:
        return next(iter(self._ask("next", self)))


def _number(value: Any) -> int:
    if not isinstance(value, Remote):
        blame_tests(f"a test can pass only plain data to the program, not a {type(value).__name__}")
    return value._number


def blame_tests(reason: str) -> NoReturn:
    os.write(2, reason.encode())
    os._exit(BAD_TESTS)
