"""Runs tests in a sandbox of their own, against a program in another. The expected values never leave it."""

import contextlib
import copy
import json
import math
import os
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from reasonray.sandbox import script
from reasonray.sandbox.frameworks import run_test
from reasonray.sandbox.remote import Program, Raised, blame_tests


def check(names: list[str], setup: str, tests: list[str], num_public: int, classes: list[str], by_value: bool) -> None:
    """Print a line of JSON for each test: null if it passed, or else the actual value and the error. Then `done`.

    `names` are what the tests take from the program. Every one of the first `num_public` tests is run; the others,
    only until something has failed. `classes` and `by_value` are as `service.serve` has them.
    """
    sys.stdout = sys.stderr  # a test may print
    module = script.new_module("tests")
    # The test code that the `code` environment writes calls these.
    vars(module).update(same_json=same_json, _run_test=run_test, _agrees=agrees, _load=load)
    program = Program(module, classes, by_value)

    def set_up() -> None:
        from_program = {name: getattr(program.module, name) for name in names}
        vars(module).update(from_program)
        script.execute(setup, module)
        vars(module).update(from_program)  # `from math import *` must not replace what is tested

    failure = _attempt(set_up, program)
    if failure:
        _report(failure)
    else:
        failed = False
        for number, test in enumerate(tests):
            if failed and number >= num_public:
                break
            failure = _attempt(partial(script.execute, test, module), program)
            _report(failure)
            failed = failed or failure is not None
    os.write(1, b"done")


def _attempt(work: Callable[[], None], program: Program) -> list[str] | None:
    """Run a test or the set-up. Returns None if it passes, or else the program's latest value and the error."""
    program.returned = []
    try:
        work()
    except Raised as error:
        return ["", error.description]
    except ImportError as error:
        blame_tests(script.describe(error))
    except BaseException as error:  # pytest's failures are not of the class Exception
        if isinstance(error, SystemExit) and not error.code:
            return None
        explained = "" if isinstance(error, AssertionError) else script.describe(error)
        with contextlib.suppress(Exception):  # the program's own `repr` may fail
            return ["".join(map(repr, program.returned)), explained]
        return ["", explained]
    return None


def _report(failure: list[str] | None) -> None:
    report = [shorten(text) for text in failure] if failure else None
    os.write(1, json.dumps(report).encode() + b"\n")


def load(source: str) -> ModuleType:
    """The reference program, for the tests' own use."""
    module = script.new_module("reference")
    script.execute(source, module)
    return module


def agrees(function: Callable[..., Any], reference: Callable[..., Any], arguments: list[Any]) -> bool:
    """Whether a function gives what the reference gives. Arguments that the reference rejects are no test."""
    try:
        expected = reference(*copy.deepcopy(arguments))
    except Exception:
        return True
    actual = function(*arguments)
    as_json = list(expected) if isinstance(expected, tuple) else expected
    return same_json(actual, as_json) or actual == expected


def same_json(actual: Any, expected: Any) -> bool:
    """Whether a value is one that was stored as JSON, which has no tuples and only text for keys."""
    if isinstance(expected, list) and isinstance(actual, list | tuple):
        return len(actual) == len(expected) and all(map(same_json, actual, expected))
    if isinstance(expected, dict) and isinstance(actual, dict):
        actual = {str(key): item for key, item in actual.items()}
        return actual.keys() == expected.keys() and all(same_json(actual[key], expected[key]) for key in expected)
    if isinstance(expected, float) and isinstance(actual, int | float):
        return math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-6)
    return actual == expected


def shorten(text: str, max_length: int = 300) -> str:
    """Cut the middle out of a text that is too long for feedback."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]} ... {text[-max_length // 2 :]}"
