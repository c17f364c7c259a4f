"""Runs tests in a sandbox of their own, against a program in another. The expected values never leave it."""

import json
import math
import os
import sys
from typing import Any

from reasonray.sandbox import script
from reasonray.sandbox.remote import Program, Raised, blame_tests


def check(names: list[str], setup: str, tests: list[str], public: int) -> None:
    """Print a line for each test: null if it passed, or else the actual value and the error. Then `done`.

    `names` are what the tests take from the program. Every one of the first `public` tests is run; the others, only
    until something has failed.
    """
    sys.stdout = sys.stderr  # a test may print
    program, module, failed = Program(), script.new_module("tests"), False
    vars(module)["same_json"] = same_json
    for number, test in enumerate(tests):
        if failed and number >= public:
            break
        ready, failure, program.returned = number > 0, None, []
        try:
            if not ready:
                vars(module).update(taken := {name: getattr(program.module, name) for name in names})
                script.execute(setup, module)
                vars(module).update(taken)  # `from math import *` must not replace what is tested
                ready = True
            script.execute(test, module)
        except Exception as error:
            if isinstance(error, ImportError) and not isinstance(error, Raised):
                blame_tests(script.describe(error))
            if isinstance(error, Raised):
                failure = ["", str(error)]
            else:
                explained = "" if isinstance(error, AssertionError) else script.describe(error)
                failure = ["".join(map(repr, program.returned)), explained]
        os.write(1, json.dumps(failure and [shorten(text) for text in failure]).encode() + b"\n")
        if not ready:
            break
        failed = failed or failure is not None
    os.write(1, b"done")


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


def shorten(text: str, most: int = 300) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"
