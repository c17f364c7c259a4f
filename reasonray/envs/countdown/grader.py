"""Finds the arithmetic in a reply, and replays it on the puzzle's own numbers. Nothing in a reply is executed."""

import ast
import operator
import re
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.answers.commitment import WINDOW, offered_together, withdrawn, without_reasoning
from reasonray.envs.countdown import compact, trace
from reasonray.envs.countdown.puzzle import Puzzle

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
# After arithmetic: that it is not equal, or that its last term goes on, as in `11k`, `11,000` and `11 - x`.
_SPOILED = re.compile(r"\s*(?:\u2260|\\neq?\b)| ?[<>] ?\d|[a-zA-Z]\b|,\d{3}\b| ?[-+/] ?[a-z]\b(?! ?\w)")
_BOX_AS_OPERAND = re.compile(r"((?<!\d)\d+ ?[-+*/] ?|-)?\\boxed\{([^{}]*)\}(?(1)|(?= ?[-+*/^] ?[\d(]))")
_OPERATION = re.compile(r"\d[ \t)]*[-+*/]")


class _Illegal(Exception):
    """A step that can be read, and breaks a rule."""


class _Step(NamedTuple):
    """A run of arithmetic, with the text between it and its neighbours."""

    text: str
    before: str
    after: str

    @property
    def size(self) -> int:
        """How many numbers it uses."""
        return len(re.findall(r"\d+", _expression(self.text)))

    @property
    def withdrawn(self) -> bool:
        return withdrawn(self.before, self.after) or bool(_SPOILED.match(self.after))


def grade(puzzle: Puzzle, reply: str) -> Verdict:
    """Each solution that a reply offers must be right."""
    try:
        for steps in _solutions(reply, puzzle):
            _check(steps, puzzle)
    except _Illegal as error:
        return Verdict(0.0, Outcome.WRONG, str(error))
    except ValueError as error:
        return Verdict(0.0, Outcome.UNPARSED, f"No answer could be read: {error}.")
    return Verdict(1.0, Outcome.CORRECT, "The target is reached.")


def _check(steps: list[str], puzzle: Puzzle) -> None:
    pool = list(puzzle.nums)
    for step in steps:
        pool.append(_replay(step, pool))
    if len(pool) > 1:
        raise _Illegal(f"Every number must be used, and {pool} are left.")
    if pool != [puzzle.target]:
        raise _Illegal(f"The result is {pool[0]}, which is not the target.")


def _solutions(reply: str, puzzle: Puzzle) -> list[list[str]]:
    short = reply.partition("\n")[0] == compact.ROOT
    if (path := (compact if short else trace).claimed_path(reply)) is not None:
        return [path]
    if short or trace.STATE in reply:
        raise _Illegal("The search ended without reaching the goal.")

    if len(reply) > WINDOW:  # from the start of a line, so that no step is read in part
        reply = reply[-WINDOW:].partition("\n")[2]
    answer, labelled = _answer_text(reply, puzzle)
    size = len(puzzle.nums)
    steps = _without_checks(_arithmetic(answer), size)
    if not steps:
        raise ValueError("the answer holds no arithmetic")
    wholes = [step for step in steps if step.size >= size]
    is_expression = bool(wholes) and (labelled or wholes[-1] is steps[-1])  # the rest is working, or a check
    if (wholes if is_expression else steps)[-1].withdrawn:
        raise ValueError("the answer is taken back")
    if is_expression:
        return [[guess.text] for guess in _guesses(wholes, puzzle.target, labelled)]
    return [[step.text for step in steps if "=" in step.text or step is steps[-1]]]


def _answer_text(reply: str, puzzle: Puzzle) -> tuple[str, bool]:
    """What follows the last label, with any labelled answers directly before that, and whether there is a label."""
    *earlier, answer = _LABEL.split(_BOX_AS_OPERAND.sub(r"Answer: \1(\2)", without_reasoning(reply)))
    labelled = bool(earlier)
    answer = answer.partition("</answer>")[0]
    if not _arithmetic(answer) and re.match(rf"\W*+{puzzle.target}[^\w\n]*+$", answer, re.MULTILINE):
        return reply, labelled  # a bare result stands for the working above it
    lead_in = ""
    while earlier:
        lead_in = earlier.pop().replace("</answer>", "")
        steps = _arithmetic(lead_in)
        if not earlier or len(steps) != 1 or steps[0].size < len(puzzle.nums) or not offered_together(steps[0].after):
            break
        answer = f"{lead_in}\n{answer}"
    if withdrawn(lead_in, ""):
        raise ValueError("the answer is taken back")
    return answer, labelled


def _without_checks(steps: list[_Step], size: int) -> list[_Step]:
    """Steps that follow a word such as "Check" are left out, once those before it make a whole solution."""
    kept = []
    moves = 0
    checking = False
    for step in steps:
        if _CHECK.search(step.before):
            checking = moves >= size - 1
        if step.size >= size or not checking:
            kept.append(step)
            moves += step.size - 1 if "=" in step.text or step.size >= size else 0
    return kept


def _guesses(wholes: list[_Step], target: int, labelled: bool) -> list[_Step]:
    """The last expression, and those that stand beside it. One that the reply itself finds wanting was only a try."""
    guesses = [wholes[-1]]
    for step in reversed(wholes[:-1]):
        if not labelled and not (offered_together(step.after) and step.after == guesses[-1].before):
            break
        results = [side for side in _sides(step.text) if _NUMBER.fullmatch(side)]
        is_try = step.withdrawn or (bool(results) and results[-1] != str(target))
        if not is_try or re.search(r"\bor\b", step.after):
            guesses.append(step)
    return guesses


def _arithmetic(text: str) -> list[_Step]:
    for spelling, plain in _SPELLINGS.items():
        text = re.sub(spelling, plain, text)
    edges = [0]  # where the steps start and end
    for run in _ARITHMETIC.finditer(text):
        start = run.end() - len(run[0].lstrip(")*= \t"))
        end = run.start() + len(run[0].rstrip("(*=- \t"))
        if _OPERATION.search(text, start, end):
            edges += [start, end]
    pieces = [text[start:end] for start, end in pairwise([*edges, len(text)])]
    gaps = [re.sub(r"[{}$*`]", "", gap) for gap in pieces[::2]]
    return [_Step(step, before, after) for step, (before, after) in zip(pieces[1::2], pairwise(gaps), strict=True)]


def _sides(step: str) -> list[str]:
    """Of an equation, without the remark that may follow a result, as in `3*5=15 (11 left)`."""
    first, *others = step.split("=")
    return [side.strip() for side in (first, *(re.sub(r"(?<=\d) \(.*", "", other) for other in others))]


def _expression(step: str) -> str:
    """The side of an equation that does the work, as in `2*3+1 = 6+1 = 7` or `7 = 2*3+1`."""
    return next(side.strip() for side in step.split("=") if _OPERATION.search(side))


def _replay(step: str, pool: list[int]) -> int:
    """A step's result. Its operands leave the pool, and each of its sides must have that value."""
    if len(step) > MAX_STEP:
        raise ValueError(f"a step has more than {MAX_STEP} characters")
    expression = _expression(step)
    value = _value(_parsed(expression), pool)
    for side in filter(None, _sides(step)):
        if _stated_value(_parsed(side)) != value:
            raise _Illegal(f"{expression} is {value}, not {side}.")
    return value


def _parsed(text: str) -> ast.expr:
    """The text holds only digits, signs and brackets, and only the four operations are ever applied."""
    try:
        return ast.parse(text, mode="eval").body
    except SyntaxError:
        raise ValueError(f"{text} is not an expression") from None


def _stated_value(node: ast.expr) -> Fraction | None:
    """By ordinary arithmetic, apart from the puzzle's rules."""
    if isinstance(node, ast.Constant):
        return Fraction(str(node.value))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = _stated_value(node.operand)
        return operand and -operand
    if not isinstance(node, ast.BinOp) or type(node.op) not in _OPERATORS:
        return None
    left, right = _stated_value(node.left), _stated_value(node.right)
    if left is None or right is None or (isinstance(node.op, ast.Div) and right == 0):
        return None
    return _OPERATORS[type(node.op)](left, right)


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
