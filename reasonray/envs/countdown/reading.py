"""Finds the solutions that an ordinary reply offers: one expression with all the numbers, or a list of steps."""

import re
from itertools import pairwise
from typing import NamedTuple

from reasonray.envs.answers.commitment import WINDOW, offered_together, withdrawn, without_reasoning
from reasonray.envs.answers.markup import Rewrites
from reasonray.envs.countdown.puzzle import Puzzle
from reasonray.envs.countdown.replay import OPERATION, sides, working_side

_LABEL = re.compile(r"<answer>|\\boxed|\b(?:answer|solution|operations)\**:", re.IGNORECASE)
_BEGINS_CHECK = re.compile(r"\b(?:check|verif|so\b|thus|therefore|indeed)", re.IGNORECASE)
_TO_ASCII = Rewrites(
    (r"[\u2212\u2013]", "-"),  # the minus sign and the en dash
    (r"(?m)^[ \t]*(?:[-*]|\d+[.)]) |\\left|\\right|\\(?=\*)", ""),  # a list's markers are not arithmetic
    (r"\\[][(),;:! ]", " "),  # LaTeX's delimiters and spaces
    (r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"\\times|\\cdot|[\u00d7\u00b7]|(?<=[\d )])x(?=[\d (])", "*"),
    (r"\\div|\u00f7", "/"),
    # Every other operation (a root, a function, a power) becomes ^, which stays in its expression and is refused there.
    (r"(?:sqrt|\u221a)(?:\[\d\])?[ {]*|\\(?:pm|b?mod)|[a-z]\d*+(?=\()|\}?\^\{?|[%\u00b2\u00b3]", "^"),
    (r"\[([^][,'\n]*)\]", r"(\1)"),  # square brackets, unless they hold a list
)
# A run of digits and signs. A full stop is part of it only as a decimal point, and `!` only as a factorial.
_ARITHMETIC = re.compile(r"(?:[-+*/^=() \t0-9]|(?<=\d)\.(?=\d)|!(?=[ )]*+[-+*/=]))+")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# After a step, what shows that it is not to be taken as it stands.
_SPOILED = re.compile(
    r"\s*(?:\u2260|\\neq?\b)| ?[<>] ?\d"  # it is unequal to something
    r"|[a-zA-Z]\b|,\d{3}\b| ?[-+/] ?[a-z]\b(?! ?\w)"  # its last term goes on, as in `11k`, `11,000` and `11 - x`
)
# A box that has an operator before it or after it: `-\boxed{...}`, `2*\boxed{...}` or `\boxed{...}+1`.
_BOX_AS_OPERAND = re.compile(
    r"(?P<before>(?<!\d)\d+ ?[-+*/] ?|-)?\\boxed\{(?P<content>[^{}]*)\}(?(before)|(?= ?[-+*/^] ?[\d(]))"
)


class _Step(NamedTuple):
    """A run of arithmetic, with the text between it and its neighbours."""

    text: str
    before: str
    after: str

    @property
    def num_operands(self) -> int:
        return len(re.findall(r"\d+", working_side(self.text)))

    @property
    def is_withdrawn(self) -> bool:
        return withdrawn(self.before, self.after) or bool(_SPOILED.match(self.after))

    def is_whole_solution(self, puzzle: Puzzle) -> bool:
        return self.num_operands >= len(puzzle.nums)


def offered_solutions(reply: str, puzzle: Puzzle) -> list[list[str]]:
    """The steps of each solution. ValueError says why the reply has none."""
    if len(reply) > WINDOW:  # from the start of a line, so that no step is read in part
        reply = reply[-WINDOW:].partition("\n")[2]
    answer, labelled = _answer_text(reply, puzzle)
    steps = _without_checks(_find_steps(answer), puzzle)
    if not steps:
        raise ValueError("the answer holds no arithmetic")

    wholes = [step for step in steps if step.is_whole_solution(puzzle)]
    answers_with_expression = bool(wholes) and (labelled or wholes[-1] is steps[-1])  # then the rest is working
    last = wholes[-1] if answers_with_expression else steps[-1]
    if last.is_withdrawn:
        raise ValueError("the answer is taken back")
    if answers_with_expression:
        return [[guess.text] for guess in _guesses(wholes, puzzle.target, labelled)]
    return [[step.text for step in steps if "=" in step.text or step is last]]


def _answer_text(reply: str, puzzle: Puzzle) -> tuple[str, bool]:
    """What follows the last label, with any labelled answers directly before that, and whether there is a label."""
    text = _BOX_AS_OPERAND.sub(r"Answer: \g<before>(\g<content>)", without_reasoning(reply))
    *sections, answer = _LABEL.split(text)
    labelled = bool(sections)
    answer = answer.partition("</answer>")[0]
    only_names_target = re.match(rf"\W*+{puzzle.target}[^\w\n]*+$", answer, re.MULTILINE)
    if only_names_target and not _find_steps(answer):
        return reply, labelled  # a bare result stands for the working above it

    lead_in = ""
    while sections:
        lead_in = sections.pop().replace("</answer>", "")
        if not sections or not _is_other_answer(lead_in, puzzle):  # the first section follows no label
            break
        answer = f"{lead_in}\n{answer}"
    if withdrawn(before=lead_in, after=""):
        raise ValueError("the answer is taken back")
    return answer, labelled


def _is_other_answer(section: str, puzzle: Puzzle) -> bool:
    """Whether the text between two labels is one more solution, as in `\\boxed{...} or \\boxed{...}`."""
    steps = _find_steps(section)
    return len(steps) == 1 and steps[0].is_whole_solution(puzzle) and offered_together(steps[0].after)


def _without_checks(steps: list[_Step], puzzle: Puzzle) -> list[_Step]:
    """Steps that follow a word such as "Check" are left out, once those before it make a whole solution."""
    kept = []
    num_moves = 0
    checking = False
    for step in steps:
        if _BEGINS_CHECK.search(step.before):
            checking = num_moves >= len(puzzle.nums) - 1
        is_whole = step.is_whole_solution(puzzle)
        if checking and not is_whole:
            continue
        kept.append(step)
        if is_whole or "=" in step.text:
            num_moves += step.num_operands - 1
    return kept


def _guesses(wholes: list[_Step], target: int, labelled: bool) -> list[_Step]:
    """The last expression, and those that stand beside it. One that the reply itself finds wanting was only a try."""
    guesses = [wholes[-1]]
    for step in reversed(wholes[:-1]):
        stands_beside = step.after == guesses[-1].before and offered_together(step.after)
        if not labelled and not stands_beside:
            break
        results = [side for side in sides(step.text) if _NUMBER.fullmatch(side)]
        misses_target = bool(results) and results[-1] != str(target)
        is_try = step.is_withdrawn or misses_target
        if not is_try or re.search(r"\bor\b", step.after):
            guesses.append(step)
    return guesses


def _find_steps(text: str) -> list[_Step]:
    text = _TO_ASCII.apply(text)
    edges = [0]  # where the steps start and end
    for run in _ARITHMETIC.finditer(text):
        # Signs at either end that lack an operand belong to the prose.
        start = run.end() - len(run[0].lstrip(")*= \t"))
        end = run.start() + len(run[0].rstrip("(*=- \t"))
        if OPERATION.search(text, start, end):
            edges += [start, end]
    edges.append(len(text))
    pieces = [text[start:end] for start, end in pairwise(edges)]  # prose and steps alternate
    gaps = [re.sub(r"[{}$*`]", "", gap) for gap in pieces[::2]]
    return [_Step(step, before, after) for step, (before, after) in zip(pieces[1::2], pairwise(gaps), strict=True)]
