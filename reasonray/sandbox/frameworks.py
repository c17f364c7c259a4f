"""Calls one test in the style of pytest or unittest. Their own runners are slow, and need files and folders."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from reasonray.sandbox.remote import blame_tests


def run_test(owner: Any, method: str | None = None) -> None:
    """Run a test function, or a `method` of a test class, once for each set of parameters. Raises what it raises."""
    if hasattr(owner, "skipTest"):  # a unittest.TestCase
        import unittest

        with contextlib.suppress(unittest.SkipTest):
            unittest.TestSuite([owner(method)]).debug()
        return
    marks = list(getattr(owner, "pytestmark", []))
    if method:
        marks += getattr(getattr(owner, method), "pytestmark", [])
    choices = [list(_parameters(*mark.args, **mark.kwargs)) for mark in marks if mark.name == "parametrize"]
    for chosen in itertools.product(*choices):
        values = {name: value for parameters in chosen for name, value in parameters.items()}
        _run_case(owner, method, values)


def _parameters(argnames: Any, argvalues: Any, *_: Any, **__: Any) -> Iterator[dict[str, Any]]:
    """The arguments of each case of one `pytest.mark.parametrize`, whose signature this has."""
    names = argnames.replace(",", " ").split() if isinstance(argnames, str) else list(argnames)
    for values in argvalues:
        if type(values).__name__ == "ParameterSet":  # from `pytest.param`
            if any(mark.name in ("skip", "xfail") for mark in values.marks):
                continue
            values = values.values
        elif isinstance(argnames, str) and len(names) == 1:
            values = [values]
        yield dict(zip(names, values, strict=True))


def _run_case(owner: Any, method: str | None, values: dict[str, Any]) -> None:
    """Call pytest's set-up hooks, and then the test with these parameters and its fixtures."""
    instance = owner() if method else None
    test = getattr(instance, method) if method else owner
    module = inspect.unwrap(test).__globals__
    hooks = [module.get("setup_module")]
    if method:
        hooks += [getattr(instance, name, None) for name in ("setup_class", "setup_method")]
    else:
        hooks.append(module.get("setup_function"))
    for hook in hooks:
        if not hook:
            continue
        if inspect.signature(hook).parameters:
            hook(test)
        else:
            hook()
    with contextlib.ExitStack() as teardown:
        _Fixtures(module, instance, values, teardown).call(test)


class _Fixtures:
    """Supplies a test's arguments by name: from its parameters, or else from fixtures of its class or module."""

    def __init__(
        self, module: dict[str, Any], instance: Any, values: dict[str, Any], teardown: contextlib.ExitStack
    ) -> None:
        self._module = module
        self._instance = instance
        self._values = values
        self._teardown = teardown

    def call(self, function: Callable[..., Any]) -> Any:
        parameters = inspect.signature(function).parameters.values()
        required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        return function(**{name: self._value(name) for name in required})

    def _value(self, name: str) -> Any:
        if name not in self._values:
            fixture = self._find(name)
            value = self.call(fixture)
            if inspect.isgeneratorfunction(fixture):
                self._teardown.callback(next, value, None)  # runs what follows its `yield`
                value = next(value)
            self._values[name] = value
        return self._values[name]

    def _find(self, name: str) -> Callable[..., Any]:
        """A fixture's function without pytest's wrapper, which refuses to be called."""
        test_class = type(self._instance)
        if hasattr(test_class, name):
            return inspect.unwrap(getattr(test_class, name)).__get__(self._instance)
        if name not in self._module:
            blame_tests(f"a test needs the fixture `{name}`, which the tests do not define")
        return inspect.unwrap(self._module[name])
