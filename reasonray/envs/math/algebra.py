"""Values and equality of LaTeX expressions, by SymPy, within fixed bounds.

An expression that is too long, too large or too slow has no value and equals no other.
"""

import contextlib
import functools
import itertools
import re
import signal
import threading
from collections.abc import Iterator
from fractions import Fraction
from random import Random
from typing import Any

MAX_LENGTH = 600  # characters
MAX_OPERAND = 100_000  # an exponent, or the argument of a factorial or another function
CPU_SECONDS = 3.0  # for one reply. Unlike time on the clock, this does not run out sooner on a busy machine.
DIGITS = 60  # that are computed
_GUARD_DIGITS = 15  # the last of those, which are not compared
# Two expressions are compared at five points. At each, the variables take these two signs in turn.
_SIGNS = ((1, 1), (1, 1), (-1, 1), (1, -1), (-1, -1))
_MAX_COORDINATE = 3  # no point lies further out


class TooSlow(BaseException):
    """The time limit ran out. This is no Exception, since SymPy and the parser would catch that."""


@contextlib.contextmanager
def time_limit() -> Iterator[None]:
    """Raises TooSlow after CPU_SECONDS. Only a main thread, which is where workers grade, can be interrupted."""
    import math_verify  # noqa: F401  # the first reply's time should not pay for importing SymPy

    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise TooSlow

    previous = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS, 0.1)  # it repeats, in case a bare `except` catches it
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@functools.lru_cache(maxsize=4096)
def value(latex: str) -> Fraction | None:
    """The value of a real constant, or None. An irrational one has DIGITS digits."""
    import sympy

    expression = _parse(latex)
    if not isinstance(expression, sympy.Expr) or expression.is_Matrix or expression.free_symbols:
        return None
    with contextlib.suppress(Exception):  # SymPy has no one error for what it cannot do
        number = _evaluate(expression, {})
        if number.is_Rational or number.is_Float:
            exact = sympy.Rational(number)
            return Fraction(exact.p, exact.q)
    return None


def equal(gold: str, given: str) -> bool:
    if "".join(gold.split()) == "".join(given.split()):
        return True
    gold_expression = _parse(gold)
    given_expression = _parse(given)
    if gold_expression is None or given_expression is None:
        return False
    try:
        return _equal(gold_expression, given_expression)
    except Exception:  # SymPy has no one error for what it cannot do
        return False


@functools.lru_cache(maxsize=4096)
def _parse(latex: str) -> Any:
    """A SymPy expression, or None. Its decimals are exact, and its `i` is the imaginary unit."""
    import sympy
    from latex2sympy2_extended import NormalizationConfig, latex2sympy
    from latex2sympy2_extended.latex2sympy2 import ConversionConfig

    if len(latex) > MAX_LENGTH or re.search(r"\d\s+\d|%", latex):  # the parser would add or multiply `2 3`
        return None
    try:
        expression = latex2sympy(
            " ".join(latex.replace("°", r"^\circ").split()),
            normalization_config=NormalizationConfig(malformed_operators=True, nits=True, boxed="none"),
            conversion_config=ConversionConfig(lowercase_symbols=False),
        )
        _check_size(expression)
        exact: dict[Any, Any] = {number: sympy.Rational(str(number)) for number in expression.atoms(sympy.Float)}
        exact |= {symbol: sympy.I for symbol in expression.free_symbols if str(symbol) == "i"}
        return expression.xreplace(exact)
    except Exception:  # the parser raises plain Exceptions
        return None


def _check_size(expression: Any) -> None:
    """Raises OverflowError. It works from the inside out, so a tower of powers is refused before it is computed."""
    import sympy

    point = dict.fromkeys(expression.free_symbols, _MAX_COORDINATE)
    entries = expression if getattr(expression, "is_Matrix", False) else [expression]
    for entry in entries:
        for node in sympy.postorder_traversal(entry):
            operands = _costly_operands(node)
            sizes = [abs(operand.evalf(5, subs=point)) for operand in operands if isinstance(operand, sympy.Expr)]
            if any(size.is_Float and size > MAX_OPERAND for size in sizes):
                raise OverflowError


def _costly_operands(node: Any) -> tuple[Any, ...]:
    """The operands whose size decides how long a node takes to compute."""
    import sympy

    if node.is_Pow:
        return node.args[1:]  # the exponent
    if node.is_Function and not isinstance(node, sympy.log | sympy.Abs | sympy.floor):
        return node.args
    return ()


def _equal(gold: Any, given: Any) -> bool:
    import sympy
    from math_verify import verify

    if getattr(gold, "is_Matrix", False):
        return gold.shape == given.shape and all(map(_equal, gold, given))
    if not isinstance(gold, sympy.Expr) or not isinstance(given, sympy.Expr):  # equations, inequalities and sets
        return verify(gold, given, float_rounding=DIGITS, timeout_seconds=None)

    # Functions that agree at arbitrary points are the same. This is quicker than simplifying, and ignores scale.
    variables = sorted(gold.free_symbols | given.free_symbols, key=str)
    rng = Random(0)
    sign_pairs = _SIGNS if variables else _SIGNS[:1]
    for signs in sign_pairs:
        point = {
            variable: sign * sympy.Rational(rng.randint(50, 300), 101)
            for variable, sign in zip(variables, itertools.cycle(signs))
        }
        gold_value = _evaluate(gold, point)
        given_value = _evaluate(given, point)
        if -1 in signs and not (gold_value.is_real and given_value.is_real):
            continue  # outside the domain of a root or a logarithm
        if gold_value != given_value and not _close(gold_value, given_value):
            return False
    return True


def _evaluate(expression: Any, point: dict[Any, Any]) -> Any:
    """The value at a point: an exact rational if it is one, or else DIGITS digits."""
    import sympy

    number = expression.doit().xreplace(point)
    if number.is_Rational or number.is_infinite:
        return number
    parts = number.evalf(DIGITS).as_real_imag()
    if not all(part.is_Number and part.is_finite for part in parts):
        raise ValueError("it has no value")
    # What cancels to nothing comes back as a Float without one significant digit.
    real, imaginary = (part if part.is_comparable else 0 for part in parts)
    return real + imaginary * sympy.I


def _close(one: Any, other: Any) -> bool:
    """Whether two values differ only by the error of computing them. Rationals have no such error."""
    if (one.is_Rational and other.is_Rational) or not (one.is_finite and other.is_finite):
        return False
    return bool(abs(one - other) * 10 ** (DIGITS - _GUARD_DIGITS) <= abs(one))
