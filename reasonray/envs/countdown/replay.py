"""Checks a solution's steps by replaying them on the puzzle's own numbers. Nothing in a reply is executed.

A step is an expression or a chain of equations, such as `3*5+11` or `3*5 = 15`. One that cannot be read raises
ValueError.
"""

import ast
import operator
import re
from fractions import Fraction

from reasonray.envs.countdown.puzzle import Puzzle

MAX_STEP = 300  # characters
OPERATION = re.compile(r"\d[ \t)]*[-+*/]")  # a number, and an operator after it
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_REMARK = re.compile(r"(?<=\d) \(.*")  # after a result, as in `3*5=15 (11 left)`


class WrongSolution(Exception):
    """A solution can be read, and breaks a rule or misses the target. The message is the model's feedback."""


def check_solution(steps: list[str], puzzle: Puzzle) -> None:
    pool = list(puzzle.nums)  # the numbers that are left
    for step in steps:
        result = _replay(step, pool)
        pool.append(result)
    if len(pool) > 1:
        raise WrongSolution(f"Every number must be used, and {pool} are left.")
    if pool != [puzzle.target]:
        raise WrongSolution(f"The result is {pool[0]}, which is not the target.")


def sides(step: str) -> list[str]:
    """The sides of a chain of equations, without any remark after a result."""
    first, *results = step.split("=")
    return [first.strip(), *(_REMARK.sub("", result).strip() for result in results)]


def working_side(step: str) -> str:
    """The first side that has an operation: the `2*3+1` of `2*3+1 = 6+1 = 7` or of `7 = 2*3+1`."""
    return next(side.strip() for side in step.split("=") if OPERATION.search(side))


def _replay(step: str, pool: list[int]) -> int:
    """A step's result. Its operands leave the pool, and each of its sides must have that value."""
    if len(step) > MAX_STEP:
        raise ValueError(f"a step has more than {MAX_STEP} characters")
    expression = working_side(step)
    result = _value_by_the_rules(_parse(expression), pool)
    for side in sides(step):
        if side and _ordinary_value(_parse(side)) != result:
            raise WrongSolution(f"{expression} is {result}, not {side}.")
    return result


def _parse(text: str) -> ast.expr:
    """The text holds only digits, signs and brackets, and only the four operations are ever applied."""
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        raise ValueError(f"{text} is not an expression") from None


def _value_by_the_rules(node: ast.expr, pool: list[int]) -> int:
    """Takes each operand out of the pool, and allows no negative or fractional result."""
    if isinstance(node, ast.Constant):
        for index, number in enumerate(pool):
            if number == node.value:
                return pool.pop(index)
        raise WrongSolution(f"{node.value!r} is not among the numbers that are left, {pool}.")
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        raise ValueError(f"{ast.unparse(node)} is not one of the four operations")
    left = _value_by_the_rules(node.left, pool)
    right = _value_by_the_rules(node.right, pool)
    if isinstance(node.op, ast.Div) and right == 0:
        raise WrongSolution(f"{ast.unparse(node)} divides by zero.")
    value = _OPERATORS[type(node.op)](Fraction(left), right)
    if value < 0 or value.denominator != 1:
        raise WrongSolution(f"{ast.unparse(node)} is {value}, and a result must be a whole number, 0 or more.")
    return int(value)


def _ordinary_value(node: ast.expr) -> Fraction | None:
    """The value without the puzzle's rules, or None if there is none."""
    if isinstance(node, ast.Constant):
        return Fraction(str(node.value))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = _ordinary_value(node.operand)
        return None if operand is None else -operand
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        return None
    left = _ordinary_value(node.left)
    right = _ordinary_value(node.right)
    if left is None or right is None or (isinstance(node.op, ast.Div) and right == 0):
        return None
    return _OPERATORS[type(node.op)](left, right)
