"""Finds the arithmetic in a reply, and replays it on the puzzle's own numbers. Nothing in a reply is executed."""

import ast
import operator
import re
from fractions import Fraction

from reasonray.envs.countdown import compact, trace
from reasonray.envs.countdown.puzzle import Puzzle
from reasonray.records import Outcome, Verdict

MAX_STEP = 300  # characters in one step or expression
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_LABEL = re.compile(r"<answer>|\\boxed|\b(?:answer|solution|operations)\**:", re.IGNORECASE)
_CHECK = re.compile(r"\b(?:check|verif|so\b|thus|therefore|indeed)", re.IGNORECASE)
_SPELLINGS = {
    r"[\u2212\u2013]": "-",
    r"(?m)^[ \t]*(?:[-*]|\d+[.)]) |\\left|\\right|\\(?=\*)": "",  # a list's markers are not arithmetic
    r"\\[][(),;:! ]": " ",
    r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}": r"((\1)/(\2))",
    r"\\times|\\cdot|[\u00d7\u00b7]|(?<=[\d )])x(?=[\d (])": "*",
    r"\\div|\u00f7": "/",
    # Every other operation becomes ^, which stays in its expression and is refused there.
    r"(?:sqrt|\u221a)(?:\[\d\])?[ {]*|\\(?:pm|b?mod)|[a-z]\d*+(?=\()|\}?\^\{?|[%\u00b2\u00b3]": "^",
    r"\[([^][,'\n]*)\]": r"(\1)",
}
_ARITHMETIC = re.compile(r"(?:[-+*/^=() \t0-9]|(?<=\d)\.(?=\d)|!(?=[ )]*+[-+*/=]))+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_OPERATION = re.compile(r"\d[ \t)]*[-+*/]")


class _Illegal(Exception):
    """A step that can be read, and breaks a rule."""


def grade(puzzle: Puzzle, reply: str) -> Verdict:
    pool = list(puzzle.nums)
    try:
        for step in _steps(reply, puzzle):
            pool.append(_replay(step, pool))
    except _Illegal as error:
        return Verdict(0.0, Outcome.WRONG, str(error))
    except ValueError as error:
        return Verdict(0.0, Outcome.UNPARSED, f"No answer could be read: {error}.")
    if len(pool) > 1:
        return Verdict(0.0, Outcome.WRONG, f"Every number must be used, and {pool} are left.")
    if pool != [puzzle.target]:
        return Verdict(0.0, Outcome.WRONG, f"The result is {pool[0]}, which is not the target.")
    return Verdict(1.0, Outcome.CORRECT, "The target is reached.")


def _steps(reply: str, puzzle: Puzzle) -> list[str]:
    short = reply.partition("\n")[0] == compact.ROOT
    if (path := (compact if short else trace).claimed_path(reply)) is not None:
        return path
    if short or trace.STATE in reply:
        raise _Illegal("The search ended without reaching the goal.")
    *before, answer = _LABEL.split(reply)
    answer, size = answer.partition("</answer>")[0], len(puzzle.nums)
    if not _arithmetic(answer) and re.match(rf"\W*+{puzzle.target}[^\w\n]*+$", answer, re.MULTILINE):
        answer = reply  # a bare result stands for the working above it
    steps: list[str] = []
    whole, moves = "", 0
    for part in map(_arithmetic, _CHECK.split(answer)):
        checking = moves >= size - 1
        for step in part:
            if (count := len(re.findall(r"\d+", _expression(step)))) >= size:
                whole = step
            if count >= size or not checking:
                steps.append(step)
                moves += count - 1 if "=" in step or count >= size else 0
    if not steps:
        raise ValueError("the answer holds no arithmetic")
    if whole and (before or whole == steps[-1]):  # one expression; the rest is working, or a check
        return [whole]
    return [step for step in steps[:-1] if "=" in step] + steps[-1:]


def _arithmetic(text: str) -> list[str]:
    for spelling, plain in _SPELLINGS.items():
        text = re.sub(spelling, plain, text)
    runs = (run.lstrip(")*= \t").rstrip("(*=- \t") for run in _ARITHMETIC.findall(text))
    return [run for run in runs if _OPERATION.search(run)]


def _expression(step: str) -> str:
    """The side of an equation that does the work, as in `2*3+1 = 6+1 = 7` or `7 = 2*3+1`."""
    return next(side.strip() for side in step.split("=") if _OPERATION.search(side))


def _replay(step: str, pool: list[int]) -> int:
    """A step's result. Its operands leave the pool."""
    if len(step) > MAX_STEP:
        raise ValueError(f"a step has more than {MAX_STEP} characters")
    try:
        # The text holds only digits, signs and brackets, and `_value` admits only the four operations.
        value = _value(ast.parse(expression := _expression(step), mode="eval").body, pool)
    except SyntaxError:
        raise ValueError(f"{step} is not an expression") from None
    for side in map(str.strip, step.split("=")):
        if _NUMBER.fullmatch(side) and Fraction(side) != value:
            raise _Illegal(f"{expression} is {value}, not {side}.")
    return value


def _value(node: ast.expr, pool: list[int]) -> int:
    if isinstance(node, ast.Constant):
        for place, number in enumerate(pool):
            if number == node.value:
                return pool.pop(place)
        raise _Illegal(f"{node.value!r} is not among the numbers that are left, {pool}.")
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        raise ValueError(f"{ast.unparse(node)} is not one of the four operations")
    left, right = _value(node.left, pool), _value(node.right, pool)
    if isinstance(node.op, ast.Div) and right == 0:
        raise _Illegal(f"{ast.unparse(node)} divides by zero.")
    value = _OPERATORS[type(node.op)](Fraction(left), right)
    if value < 0 or value.denominator != 1:
        raise _Illegal(f"{ast.unparse(node)} is {value}, and a result must be a whole number, 0 or more.")
    return int(value)
