"""Questions with one mathematical answer, graded by math-verify."""

import contextlib
import functools
import re
import unicodedata
from dataclasses import replace
from decimal import Decimal
from random import Random
from typing import Any

from reasonray.envs.base import OneAnswer
from reasonray.records import Guidance, Outcome, Task, Verdict

_ANSWER_LINE = re.compile(r"(?:^|\s)####[ \t]*(\S.*)\Z|\n(?:A|Answer):[ \t]*(\S.*)\Z")
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_PLACEHOLDER = re.compile(r"n/a|nan|null|\?+|-+|#[A-Z/0]+[!?]?", re.IGNORECASE)  # the last is a spreadsheet's error
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|0,\d+|\d{1,3}([.\s]\d{3})+,\d+)")
_WORD = re.compile(r"[^\W\d_]{2,}")
_UNIT = re.compile(r"(?<=\d) +\( ?(?:[mg]|(?:\w-)?[A-Za-z]{2}[A-Za-z ./-]*)\)(?=;|$)")  # as in ASDiv's `9 (apples)`


class Math(OneAnswer):
    system = "Solve the problem step by step, and put your final answer in \\boxed{}."
    gives_answers = True

    def prepare(self, task: Task) -> Task:
        answer, solution = task.answer, task.solution
        if answer and (stated := _stated_answer(answer)):  # GSM8K's answer is a worked solution
            answer, solution = stated, solution or _CALCULATOR_NOTE.sub("", answer)
        elif not answer and solution:  # MATH has only the solution
            answer = _stated_answer(solution) or (solution if len(solution.split()) == 1 else None)
        if not answer or _PLACEHOLDER.fullmatch(answer):
            others = f" (other columns: {', '.join(task.row)})" if task.row else ""
            raise ValueError(f"no answer{others}; fill it in, or name its column in `columns` or --column")
        # In a competition problem, written in LaTeX, that is a list.
        if _DECIMAL_COMMA.fullmatch(answer) and not solution and not re.search(r"[$\\]", task.question):
            raise ValueError(f"the answer {answer} is ambiguous; write a decimal with a point, or a list with ', '")
        body = task.row.get("body")  # SVAMP keeps the story apart from its question
        question = f"{body} {task.question}" if body and str(body) not in task.question else task.question
        return replace(task, question=question, answer=answer, solution=solution)

    def start(self) -> None:
        # math-verify turns its own failures into "no match", which would zero every reward.
        if self.grade(Task("", "", "1/2"), r"So it is $\boxed{\frac{2}{4}}$.").outcome != Outcome.CORRECT:
            raise RuntimeError("math-verify rejects a correct answer; check its installation")

    def grade(self, task: Task, response: str) -> Verdict:
        given = _parse(response)
        if not given:
            return Verdict(0.0, Outcome.UNPARSED, "No final answer was found.")
        answer = _UNIT.sub("", str(task.answer))
        in_words = re.search(r"[^\W\d_]{2}", answer.replace(".", "")) and "\\" not in answer
        if (in_words and _words(answer) == _words(_stated_answer(response) or "")) or _matches(answer, given):
            return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", _normal(given))
        return Verdict(0.0, Outcome.WRONG, f"The final answer, {str(given[-1])[:100]}, is wrong.", _normal(given))

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """The reply begins with the first steps of the reference solution: its lines, and their sentences."""
        if not task.solution or len(task.solution.split()) == 1:
            return None
        solution = _ANSWER_LINE.sub(lambda _: f"\nThe answer is \\boxed{{{task.answer}}}.", task.solution).strip()
        ends = [end.end() for end in re.finditer(r"\n+|(?<=[.?!])(?= +[A-Z])|\Z", solution)]
        return Guidance(begin=solution[: ends[depth - 1]]) if depth <= len(ends) else None


def final_number(response: str) -> float | None:
    """The value of a reply's final answer, if that is one real number. A percent sign is a unit."""
    return _value(_parse(re.sub(r"\\?%", "", response)))


def _value(given: list[Any]) -> float | None:
    for found in given[:1]:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(found.rhs if getattr(found, "is_Equality", False) else found)
    return None


def _normal(given: list[Any]) -> str:
    """So that 0.5 and 1/2 are one vote."""
    # Evaluating a tower of powers could outlast the step.
    value = None if re.search(r"\^|\*\*|!", str(given[-1])) else _value(given)
    return "".join(str(given[-1]).split())[:200] if value is None else f"{value + 0.0:.12g}"


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    return parse(text, parsing_timeout=None)  # the worker kills a process that takes too long


def _matches(answer: str, given: list[Any]) -> bool:
    from math_verify import verify

    if _WORD.fullmatch(answer) and answer != "pi":  # as mathematics, "no" and "on" are the same product
        return _WORD.findall(re.sub(r"\\[a-z]+", "", str(given[-1])).casefold()) == [answer.casefold()]
    if re.search(r"\d *[ap]\.m\.", answer):  # a time of day is no quotient
        return False
    latex = _as_latex(answer)
    zeros = len(small[1]) if (small := re.fullmatch(r"-?0?\.(0*)\d+", latex)) else 0  # keep six significant digits
    return verify(_gold(latex), given, float_rounding=6 + zeros, timeout_seconds=None)


def _words(text: str) -> list[str]:
    """A name, a phrase or a time of day, without its case, full stops and LaTeX."""
    text = re.sub(r"\\(text\w*|math\w+|[ ,;])|\.(?!\d)", lambda found: "" if found[0] == "." else " ", text.casefold())
    return re.findall(r"[\d.]+|[^\W\d]+|[^\s{}$~'\u2019]", text)


@functools.lru_cache(maxsize=4096)
def _gold(latex: str) -> list[Any]:
    return _parse(f"\\boxed{{{latex}}}")


def _as_latex(answer: str) -> str:
    """An answer as people and programs type it, in a form that math-verify reads as the same number."""
    if re.fullmatch(r"\$[^$]+\$", answer):
        answer = answer[1:-1]
    answer = re.sub("[\uff01-\uff5e]", lambda wide: unicodedata.normalize("NFKC", wide[0]), answer)
    answer = re.sub(
        "[¼-¾⅐-⅞]", lambda part: " {}/{}".format(*unicodedata.normalize("NFKC", part[0]).split("\u2044")), answer
    )
    answer = re.sub("[€£¥₹]", "", answer).replace("**", "^").strip()
    if re.fullmatch(r"-?\d{1,3}([\s']\d{3})+(\.\d+)?", answer):
        return re.sub(r"[\s']", "", answer)
    if re.fullmatch(r"-?\d+\.?\d*[eE][+-]?\d\d?", answer):  # LaTeX would read Euler's e
        return f"{Decimal(answer):f}"
    return re.sub(r"^(-?\d+)\s+(\d+)/(\d+)$", r"\1\\frac{\2}{\3}", answer)


def _stated_answer(solution: str) -> str | None:
    """The answer that a worked solution ends on: `#### 18`, or its last `\\boxed{}`."""
    if line := _ANSWER_LINE.search(solution):
        return line[1] or line[2]
    boxes = list(re.finditer(r"\\(?:boxed|fbox)\s*(?:\{|([^\s{$]+))", solution))
    if not boxes:
        return None
    if boxes[-1][1]:
        return boxes[-1][1]
    rest, depth = solution[boxes[-1].end() :], 1
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[: brace.start()].strip()
    return None
