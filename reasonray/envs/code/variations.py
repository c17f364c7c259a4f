"""Hidden tests for a task whose question shows all of its own: the shown inputs, each with one value changed.

A varied input may be one that the problem rules out, on which right programs differ. So a program need not pass them
all. It fails only if it passes none, as one does that recites the question's examples.
"""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator
from random import Random
from typing import Any

from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.running import Runner, same_output
from reasonray.sandbox.checker import same_json

MAX_VARIATIONS = 48
MIN_EVIDENCE = 3  # variations that a program must have failed
SECONDS = 1.0  # for each; the examples in a question are small

_VALUE_IN_CALL = re.compile(
    r"(?<![\w.])\d+"  # a number that is no part of a name or of a fraction
    r"""|(?<=['"])[^'"\\,]+(?=['"])"""  # or the text between quotes
)
_VALUE_IN_STDIN = re.compile(r"\d+|[^\s\d]+")


def variations(problem: Problem) -> list[tuple[Test, str]]:
    """Varied inputs, each with the test that it comes from."""
    tests = [test for test in problem.tests if test.exact]
    known = {test.input for test in tests}
    varied: dict[str, Test] = {}
    for test in tests[:MAX_VARIATIONS]:
        texts = _vary(test.input, is_call=bool(problem.names))
        for text in itertools.islice(texts, 10 * MAX_VARIATIONS):
            if text not in known:
                varied[text] = test
    chosen = Random(0).sample(list(varied), min(len(varied), MAX_VARIATIONS))
    return [(varied[text], text) for text in chosen]


def recites(runner: Runner, program: str, problem: Problem) -> bool:
    """Whether a program that passes the shown tests is right for no other input."""
    failed = 0
    slow_runs = 0

    def answer(source: str, given: str) -> str | None:
        """What a program gives for an input, or None if it gives nothing usable."""
        nonlocal slow_runs
        result = runner.try_input(source, problem, given, SECONDS)
        if result.limit == "time":
            slow_runs += 1
        if result.limit or result.exit_code or not result.stdout.strip():
            return None
        if problem.names and _value(result.stdout) is None:
            return None
        return result.stdout

    for test, given in variations(problem):
        if slow_runs >= MIN_EVIDENCE:
            break
        if problem.reference:
            expected = answer(problem.reference, given)
            if expected is None or _same_answer(problem, expected, test.expected):
                continue  # this input cannot tell a right program from one that recites
            actual = answer(program, given)
            passes = actual is not None and _same_answer(problem, actual, expected)
        else:  # it is then enough that the answer follows the input
            actual = answer(program, given)
            passes = actual is not None and not _same_answer(problem, actual, test.expected)
        if passes:
            return False
        failed += 1
    return failed >= MIN_EVIDENCE


def _same_answer(problem: Problem, actual: str, expected: str) -> bool:
    if not problem.names:
        return same_output(actual, expected)
    actual_value = _value(actual)
    expected_value = _value(expected)
    return actual_value == expected_value or same_json(actual_value, expected_value)


def _value(text: str) -> Any:
    """The value that a `repr` spells, or None for what is not plain data."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval(text.strip())
    return None


def _vary(text: str, is_call: bool) -> Iterator[str]:
    """Each input that differs from this one in a single value."""
    pattern = _VALUE_IN_CALL if is_call else _VALUE_IN_STDIN
    for value in pattern.finditer(text):
        for other in _nearby_values(value[0]):
            yield text[: value.start()] + other + text[value.end() :]


def _nearby_values(value: str) -> list[str]:
    if value.isascii() and value.isdigit() and len(value) < 10:
        number = int(value)
        return [str(other) for other in (number + 1, number - 1, number + 2, 2 * number + 1, number // 2) if other >= 0]
    return [
        value[::-1],  # reversed
        value[1:] + value[0],  # rotated
        value[-1] + value[1:],  # with equal ends
        value[0] * len(value),  # all alike
        value[:-1],  # shorter
        value * 2,  # longer
    ]
