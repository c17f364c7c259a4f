"""The tests' end of a channel: proxies of the program's functions, objects and exceptions."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from reasonray.sandbox.values import Channel

BAD_TESTS = 3  # the tests' exit code when the fault is not the program's
MAX_HELD = 500  # items that stay shared between calls; every call compares them all


class Raised(Exception):
    """An exception in the program. It is also of the same class as there, so that a test can expect it."""

    def __init__(self, text: str, description: str, original: Any) -> None:
        Exception.__init__(self, text)
        self.description = description  # with the program's line
        self._original = original

    __str__ = Exception.__str__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)


class Program:
    """The program as the tests reach it, and their `values.End`.

    It ends the tests' process if the program stops answering, so that no test can catch that.
    """

    def __init__(self, tests: ModuleType, classes: list[str], by_value: bool) -> None:
        self._tests = tests
        self._classes = classes
        self._by_value = by_value
        self._proxies: dict[int, Any] = {}
        self._channel = Channel(self)
        self._holding = False  # whether the channel's table is kept from one call to the next
        self.module = Remote(self, 0)
        self.returned: list[Any] = []  # the value of the latest call, or nothing before a test's first

    def ask(self, operation: str, *args: Any) -> Any:
        """Have the program's process do one of `service`'s operations. Returns its result, or raises what it raised."""
        try:
            summary, value = self._exchange((operation, *args))
            error = _rebuild_exception(value, *summary) if summary else None
        except Exception:
            os._exit(0)
        if error:
            raise error
        if operation == "call":
            self.returned = [value]
        return value

    def _exchange(self, request: tuple[Any, ...]) -> tuple[Any, Any]:
        channel = self._channel
        channel.send(request)
        if self._by_value:
            channel.forget()
        table_size = channel.table_size()
        summary, value = channel.receive()
        # An object of the program may keep an argument and change it later, so a small table outlasts the call.
        may_keep_arguments = self._holding or isinstance(value, Remote)
        self._holding = may_keep_arguments and 0 < table_size < MAX_HELD
        if self._holding:
            channel.note_states()
        else:
            channel.forget()
        return summary, value

    def refer(self, value: Any) -> int:
        if isinstance(value, Remote):
            return value._number
        error_classes = [number for number, proxy in self._proxies.items() if proxy is value]
        if not error_classes:
            blame_tests(f"a test can pass only plain data to the program, not a {type(value).__name__}")
        return error_classes[0]

    def resolve(self, reference: list[Any]) -> Any:
        number, *error_class = reference
        if number not in self._proxies:
            self._proxies[number] = self._error_class(*error_class) if error_class else Remote(self, number)
        return self._proxies[number]

    def shares(self, kind: type) -> bool:
        return kind.__name__ in self._classes and kind.__module__ == self._tests.__name__

    def shared_class(self, name: str) -> Any:
        if name not in self._classes:
            raise KeyError(name)
        return getattr(self._tests, name)

    def _error_class(self, module: str, name: str, base: list[Any] | None) -> type:
        """The same class, if it is the task's or the standard library's, or else a new one of that name."""
        known = None
        if name in self._classes:
            known = getattr(self._tests, name, None)
        elif module.partition(".")[0] in sys.stdlib_module_names - {"unittest"}:  # whose SkipTest passes a test
            known = getattr(sys.modules.get(module), name, None)
        # A StopIteration would end a test's loop early, as if all had gone well.
        if not (isinstance(known, type) and issubclass(known, Exception)) or issubclass(known, StopIteration):
            base_class = self.resolve(base) if base else Exception
            return type(name, (base_class,), {})
        if issubclass(AssertionError, known):  # or `except TheProgramsError` could swallow a failed assert
            return type(name, (known,), {})
        return known


def _rebuild_exception(original: Any, kind: type, text: str, description: str) -> Raised:
    if not issubclass(kind, Exception):
        raise TypeError(kind)
    error_class = type(kind.__name__, (Raised, kind), {})
    return error_class(str(text), str(description), original)


def _operator_between_proxies(name: str) -> Callable[["Remote", Any], Any]:
    """An operator that needs an object of the program on both sides. Plain data may be an expected value."""

    def apply(left: "Remote", right: Any) -> Any:
        return left._ask("operator", name, left, right) if isinstance(right, Remote) else NotImplemented

    return apply


def _scaling_operator(name: str, reflected: bool = False) -> Callable[["Remote", Any], Any]:
    """An operator that also takes plain data, but then must give an object, which no expected value equals."""

    def apply(proxy: "Remote", other: Any) -> Any:
        operands = (other, proxy) if reflected else (proxy, other)
        result = proxy._ask("operator", name, *operands)
        return result if isinstance(other, Remote) or isinstance(result, Remote) else NotImplemented

    return apply


class Remote:
    """A proxy of an object in the program. Comparing it with the tests' own values is never left to the program."""

    def __init__(self, program: Program, number: int) -> None:
        vars(self).update(_ask=program.ask, _number=number)  # plain assignment would go to the program

    def __eq__(self, other: object) -> bool:
        """The program's word is not enough: two of its objects are equal only if their attributes are too."""
        if self is other:
            return True
        if not isinstance(other, Remote) or self._ask("operator", "eq", self, other) is not True:
            return False
        fields = self._ask("fields", self)
        return isinstance(fields, tuple) and len(fields) > 0 and fields == self._ask("fields", other)

    def __hash__(self) -> int:
        return 0  # any two may be equal

    def __repr__(self) -> str:
        return self._ask("repr", self)

    def __str__(self) -> str:
        return self._ask("str", self)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self._ask("call", self, args, tuple(keywords.items()))

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Remote) and self._ask("isinstance", instance, self) is True

    def __getattr__(self, name: str) -> Any:
        return self._ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._ask("operator", "getitem", self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._ask("operator", "setitem", self, key, value)

    def __delitem__(self, key: Any) -> None:
        self._ask("operator", "delitem", self, key)

    def __bool__(self) -> bool:
        return self._ask("bool", self)

    def __len__(self) -> int:
        return self._ask("len", self)

    def __iter__(self) -> Any:
        return iter(self._items(self._ask("iter", self)))

    def _items(self, iterator: "Remote") -> Any:
        while items := self._ask("next", iterator):
            yield items[0]

    def __next__(self) -> Any:
        return next(iter(self._ask("next", self)))

    def __enter__(self) -> Any:
        return self.__getattr__("__enter__")()

    def __exit__(self, *_: Any) -> None:
        self.__getattr__("__exit__")(None, None, None)  # it may not swallow a failed assert

    def __neg__(self) -> Any:
        return self._ask("operator", "neg", self)

    __add__ = _operator_between_proxies("add")
    __sub__ = _operator_between_proxies("sub")
    __and__ = _operator_between_proxies("and_")
    __or__ = _operator_between_proxies("or_")
    __matmul__ = _operator_between_proxies("matmul")
    __lt__ = _operator_between_proxies("lt")
    __le__ = _operator_between_proxies("le")
    __gt__ = _operator_between_proxies("gt")
    __ge__ = _operator_between_proxies("ge")
    __mul__ = _scaling_operator("mul")
    __rmul__ = _scaling_operator("mul", reflected=True)
    __truediv__ = _scaling_operator("truediv")


def blame_tests(reason: str) -> NoReturn:
    """End the tests' process in a way that tells the caller that the program is not at fault."""
    os.write(2, reason.encode())
    os._exit(BAD_TESTS)
