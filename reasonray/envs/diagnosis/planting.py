"""Synthetic labels for a verifier: an error of a known class, planted in a known step of a correct solution."""

import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from random import Random

from reasonray.envs.diagnosis.verifier import (
    CALCULATION,
    CONCEPT,
    MISREAD,
    PROCEDURE,
    SOUND,
    TYPES,
    Diagnosis,
    position,
)

_NUMBER = r"\d{1,12}(?:,\d{3}){0,3}(?:\.\d{1,6})?"
_SIGN = r"[-+*/x\u00d7\u00f7]"
NUMBER = re.compile(rf"(?<![\d.]){_NUMBER}(?!\d)")
_EQUATION = re.compile(
    rf"(?<![\w.,])({_NUMBER}(?: ?{_SIGN} ?\$?{_NUMBER}){{1,8}})( ?= ?\$?)({_NUMBER})(?![\d%]| ?{_SIGN} ?\d)"
)
OPERATIONS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}
_PLAIN_SIGNS = str.maketrans("x\u00d7\u00f7", "**/", "$, ")


def sound(steps: Sequence[str]) -> Diagnosis | None:
    """The verdict on a solution with the right answer, unless its arithmetic is plainly off."""
    if any(_result(found[1]) != _result(found[3]) for step in steps for found in _EQUATION.finditer(step)):
        return None
    return Diagnosis(True, classes=frozenset({SOUND}), checks=_checks(steps, steps))


def plant(question: str, steps: Sequence[str], rng: Random) -> tuple[list[str], Diagnosis] | None:
    """A sound solution with one equation spoilt. Later steps carry the wrong value on, so only that step tells."""
    places = [(number, found) for number, step in enumerate(steps) if (found := _EQUATION.search(step))]
    for number, found in rng.sample(places, len(places)):
        known = NUMBER.findall(" ".join([question, *steps[:number]]))
        for kind in rng.sample(list(TYPES), len(TYPES)):
            choices = list(_spoilt(kind, found[1], known))
            for expression, slip in rng.sample(choices, len(choices)):
                result = _result(f"{expression}{slip:+d}")
                if result is None or result == _result(found[3]) or result.startswith("-"):
                    continue
                head = f"{steps[number][: found.start()]}{expression}{found[2]}{result}"
                rest = _carry("\n".join([steps[number][found.end() :], *steps[number + 1 :]]), {found[3]: result})
                wrong = [*steps[:number], *(head + rest).split("\n")]
                classes = frozenset({kind, position(number + 1, len(steps))})
                reason = f"In step {number + 1}, {TYPES[kind]}."
                return wrong, Diagnosis(False, number + 1, classes, reason, _checks(steps[: number + 1], wrong))
    return None


def operations(text: str) -> list[str]:
    used = "".join(found[1].translate(_PLAIN_SIGNS) for found in _EQUATION.finditer(text))
    return [name for sign, name in OPERATIONS.items() if sign in used]


def _spoilt(kind: int, expression: str, known: list[str]) -> Iterator[tuple[str, int]]:
    """Expressions, each with what to add to its value."""
    if kind == CALCULATION:
        yield from ((expression, slip) for slip in (-10, -3, -2, -1, 1, 2, 3, 10))
    for found in re.finditer(_SIGN if kind == CONCEPT else NUMBER, expression):
        near = [
            str(n) for shift in (-3, -2, -1, 1, 2, 3, 10) if found[0].isdigit() and (n := int(found[0]) + shift) > 0
        ]
        others = {CONCEPT: list(OPERATIONS), PROCEDURE: known, MISREAD: [n for n in near if n not in known]}
        yield from ((expression[: found.start()] + new + expression[found.end() :], 0) for new in others.get(kind, ()))


def _carry(text: str, changed: dict[str, str]) -> str:
    def mend(found: re.Match[str]) -> str:
        if not found[1]:
            return changed.get(found[0], found[0])
        if (expression := NUMBER.sub(lambda n: changed.get(n[0], n[0]), found[1])) == found[1]:
            return found[0]
        changed[found[3]] = _result(expression, exact=False) or found[3]
        return f"{expression}{found[2]}{changed[found[3]]}"

    return re.sub(f"{_EQUATION.pattern}|{NUMBER.pattern}", mend, text)


def _result(expression: str, exact: bool = True) -> str | None:
    """Its value, to two decimals. None if that is not all of it, or it divides by zero."""
    total = Fraction(0)
    for sign, term in re.findall(r"([+-]?)([^+-]+)", expression.translate(_PLAIN_SIGNS)):
        product = Fraction(f"{sign}1")
        for operator, number in re.findall(r"([*/]?)([\d.]+)", term):
            if operator == "/" and not Fraction(number):
                return None
            product *= Fraction(number) ** (-1 if operator == "/" else 1)
        total += product
    if exact and (total * 100).denominator > 1:
        return None
    return str(total) if total.denominator == 1 else f"{float(total):.2f}".rstrip("0").rstrip(".")


def _checks(right: Sequence[str], shown: Sequence[str]) -> str:
    """Worded alike for right and wrong steps, so that a verifier works each one out before it commits itself."""
    pairs = zip(map(_EQUATION.search, right), map(_EQUATION.search, shown), strict=False)
    return " ".join(
        f"Step {n} needs {needed[0]}, and has {given[0]}: {'same' if needed[0] == given[0] else 'different'}."
        for n, (needed, given) in enumerate(pairs, 1)
        if needed and given
    )
