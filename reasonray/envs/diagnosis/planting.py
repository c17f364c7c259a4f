"""Synthetic labels for a verifier: an error of a known class, planted in a known step of a correct solution."""

import re
from collections.abc import Sequence
from fractions import Fraction
from random import Random
from typing import NamedTuple, TypeVar

from reasonray.envs.diagnosis.verifier import (
    CALCULATION,
    CONCEPT,
    PROCEDURE,
    SOUND,
    TYPES,
    Diagnosis,
    position,
)

T = TypeVar("T")

_NUMBER = r"\d{1,12}(?:,\d{3}){0,3}(?:\.\d{1,6})?"  # 1,200.50
_SIGN = r"[-+*/x\u00d7\u00f7]"  # with the signs for times and divided by
NUMBER = re.compile(rf"(?<![\d.]){_NUMBER}(?!\d)")
# Such as `3 x $4 + 1 = $13`.
_EQUATION = re.compile(
    rf"(?<![\w.,])(?P<expression>{_NUMBER}(?: ?{_SIGN} ?\$?{_NUMBER}){{1,8}})"
    r"(?P<equals> ?= ?\$?)"
    rf"(?P<result>{_NUMBER})(?![\d%]| ?{_SIGN} ?\d)"  # not a percentage, nor the start of more arithmetic
)
_EQUATION_OR_NUMBER = re.compile(f"{_EQUATION.pattern}|{NUMBER.pattern}")
OPERATIONS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}
_PLAIN_SIGNS = str.maketrans("x\u00d7\u00f7", "**/", "$, ")  # also drops dollar signs, commas and spaces
_CALCULATION_SLIPS = (-10, -3, -2, -1, 1, 2, 3, 10)  # added to a result
_MISREADINGS = (-3, -2, -1, 1, 2, 3, 10)  # added to an operand


class _Mistake(NamedTuple):
    expression: str  # as the wrong step shows it
    slip: int = 0  # what the wrong step adds to the value of that


def sound(steps: Sequence[str]) -> Diagnosis | None:
    """The diagnosis of a solution that has the right answer. None if its arithmetic is plainly off."""
    for step in steps:
        for equation in _EQUATION.finditer(step):
            if _evaluate(equation["expression"]) != _evaluate(equation["result"]):
                return None
    return Diagnosis(True, classes=frozenset({SOUND}), checks=_checks(steps, steps))


def plant(question: str, steps: Sequence[str], rng: Random) -> tuple[list[str], Diagnosis] | None:
    """A sound solution with one equation spoilt, and its diagnosis. None if no equation can be spoilt.

    Later steps carry the wrong value on, so only the spoilt step gives the error away.
    """
    searches = enumerate(map(_EQUATION.search, steps))
    equations = [(index, equation) for index, equation in searches if equation]
    for index, equation in _shuffled(equations, rng):
        known_numbers = NUMBER.findall(" ".join([question, *steps[:index]]))
        for error_type in _shuffled(list(TYPES), rng):
            for mistake in _shuffled(_mistakes(error_type, equation["expression"], known_numbers), rng):
                result = _evaluate(f"{mistake.expression}{mistake.slip:+d}")
                if result is None or result == _evaluate(equation["result"]) or result.startswith("-"):
                    continue
                spoilt = _with_equation(steps[index:], equation, mistake.expression, result)
                wrong_steps = [*steps[:index], *spoilt]
                return wrong_steps, _diagnosis(error_type, index + 1, steps, wrong_steps)
    return None


def operations(text: str) -> list[str]:
    """The names of the operations that a text's equations use."""
    used = "".join(equation["expression"].translate(_PLAIN_SIGNS) for equation in _EQUATION.finditer(text))
    return [name for sign, name in OPERATIONS.items() if sign in used]


def _shuffled(items: Sequence[T], rng: Random) -> list[T]:
    return rng.sample(items, len(items))


def _mistakes(error_type: int, expression: str, known_numbers: list[str]) -> list[_Mistake]:
    """Every way to make an error of this type in an expression."""
    if error_type == CALCULATION:
        return [_Mistake(expression, slip) for slip in _CALCULATION_SLIPS]
    tokens = re.finditer(_SIGN, expression) if error_type == CONCEPT else NUMBER.finditer(expression)
    return [
        _Mistake(expression[: token.start()] + substitute + expression[token.end() :])
        for token in tokens
        for substitute in _substitutes(error_type, token[0], known_numbers)
    ]


def _substitutes(error_type: int, token: str, known_numbers: list[str]) -> list[str]:
    """What an error of this type may put in the place of a sign or a number."""
    if error_type == CONCEPT:  # another operation
        return list(OPERATIONS)
    if error_type == PROCEDURE:  # another of the problem's numbers
        return known_numbers
    if not token.isdigit():
        return []
    near = [int(token) + shift for shift in _MISREADINGS]  # a misreading gives a number that the problem lacks
    return [str(number) for number in near if number > 0 and str(number) not in known_numbers]


def _with_equation(steps: Sequence[str], equation: re.Match[str], expression: str, result: str) -> list[str]:
    """The steps with new sides for an equation in the first of them, and with its new result carried on."""
    first, *later = steps
    head = f"{first[: equation.start()]}{expression}{equation['equals']}{result}"
    rest = "\n".join([first[equation.end() :], *later])
    rest = _carry(rest, {equation["result"]: result})
    return (head + rest).split("\n")


def _carry(text: str, changed: dict[str, str]) -> str:
    """Replaces the changed numbers in a text. An equation that uses one is worked again, and its result changes too."""

    def updated_number(number: re.Match[str]) -> str:
        return changed.get(number[0], number[0])

    def updated(match: re.Match[str]) -> str:
        if not match["expression"]:
            return updated_number(match)
        expression = NUMBER.sub(updated_number, match["expression"])
        if expression == match["expression"]:
            return match[0]
        result = _evaluate(expression, exact=False) or match["result"]
        changed[match["result"]] = result
        return f"{expression}{match['equals']}{result}"

    return _EQUATION_OR_NUMBER.sub(updated, text)


def _evaluate(expression: str, exact: bool = True) -> str | None:
    """The value to two decimals. None if it divides by zero, or if it must be `exact` and has more decimals."""
    total = Fraction(0)
    for sign, term in re.findall(r"([+-]?)([^+-]+)", expression.translate(_PLAIN_SIGNS)):
        product = Fraction(-1 if sign == "-" else 1)
        for operator, number in re.findall(r"([*/]?)([\d.]+)", term):
            factor = Fraction(number)
            if operator != "/":
                product *= factor
            elif factor == 0:
                return None
            else:
                product /= factor
        total += product
    if exact and (total * 100).denominator > 1:
        return None
    if total.denominator == 1:
        return str(total)
    return f"{float(total):.2f}".rstrip("0").rstrip(".")


def _diagnosis(error_type: int, step: int, right_steps: Sequence[str], wrong_steps: Sequence[str]) -> Diagnosis:
    return Diagnosis(
        correct=False,
        step=step,
        classes=frozenset({error_type, position(step, len(right_steps))}),
        reason=f"In step {step}, {TYPES[error_type]}.",
        checks=_checks(right_steps[:step], wrong_steps),
    )


def _checks(right_steps: Sequence[str], shown_steps: Sequence[str]) -> str:
    """A check of each step, worded alike for right and wrong ones, so that a verifier works it out before deciding."""
    checks = []
    for number, (right, shown) in enumerate(zip(right_steps, shown_steps, strict=False), start=1):
        needed = _EQUATION.search(right)
        given = _EQUATION.search(shown)
        if needed and given:
            comparison = "same" if needed[0] == given[0] else "different"
            checks.append(f"Step {number} needs {needed[0]}, and has {given[0]}: {comparison}.")
    return " ".join(checks)
