"""Questions with one mathematical answer. The gold answer's kind decides how a reply's answer is compared with it."""

import contextlib
import re
from dataclasses import replace
from fractions import Fraction
from random import Random

from reasonray.core.records import Guidance, Outcome, Task, Verdict
from reasonray.envs.answers.commitment import Answer
from reasonray.envs.answers.markup import boxes
from reasonray.envs.base import WithPassage
from reasonray.envs.math import algebra
from reasonray.envs.math.gold import FORMULAS
from reasonray.envs.math.kinds import read_gold, tidy
from reasonray.envs.math.notation import split_list
from reasonray.envs.math.values import final_quantity, is_false_equation

MAX_ANSWER = 1000  # characters

_ANSWER_LINE = re.compile(r"(?:^|\s)####[ \t]*(\S.*)\Z|\n(?:A|Answer):[ \t]*(\S.*)\Z")
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")
_PLACEHOLDER = re.compile(r"n/a|nan|null|\?+|-+|#[A-Z/0]+[!?]?", re.IGNORECASE)  # the last is a spreadsheet's error
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|0,\d+|\d{1,3}([.\s]\d{3})+,\d+)")


class Math(WithPassage):
    system = "Solve the problem step by step, and put your final answer in \\boxed{}."
    gives_answers = True
    step_seconds = 10 * algebra.CPU_SECONDS  # so that a busy machine still gives those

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
        # What the parser cannot read matches nothing, so a broken installation would zero rewards without a word.
        if self.grade(Task("", "", r"\sqrt{8}"), r"So it is $\boxed{2\sqrt{2}}$.").outcome != Outcome.CORRECT:
            raise RuntimeError("math-verify rejects a correct answer; check its installation")

    def grade(self, task: Task, response: str) -> Verdict:
        gold = read_gold(str(task.answer), task.question)
        of_its_kind = gold.find(response)
        found = of_its_kind or FORMULAS.read(response)  # an answer of another kind is wrong, and is still a vote
        if found is None:
            return Verdict(0.0, Outcome.UNPARSED, "No final answer was found.")
        answer = found._replace(parts=[tidy(part) for part in found.parts])
        shown = " ".join(", ".join(answer.parts).split())
        if len(shown) > MAX_ANSWER + len(str(task.answer)):
            return Verdict(0.0, Outcome.UNPARSED, "The final answer is too long.")
        try:
            with algebra.time_limit():
                right = of_its_kind is not None and gold.accepts(answer) and not _contradicts_itself(answer)
                vote = _normal_form(answer)
        except algebra.TooSlow:
            return Verdict(0.0, Outcome.UNPARSED, "The final answer is too hard to evaluate. Simplify it.")
        if right:
            return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", vote)
        return Verdict(0.0, Outcome.WRONG, f"The final answer, {shown[:100]}, is wrong.", vote)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """The reply begins with the first steps of the reference solution: its lines, and their sentences."""
        if not task.solution or len(task.solution.split()) == 1:
            return None
        solution = _ANSWER_LINE.sub(lambda _: f"\nThe answer is \\boxed{{{task.answer}}}.", task.solution).strip()
        ends = [end.end() for end in re.finditer(r"\n+|(?<=[.?!])(?= +[A-Z])|\Z", solution)]
        return Guidance(begin=solution[: ends[depth - 1]]) if depth <= len(ends) else None


def final_number(response: str) -> Fraction | None:
    """The value of a reply's final answer, if that is one real number. Its unit, or a percent sign, is left out."""
    answer = FORMULAS.read(response)
    if answer is None or sum(map(len, answer.parts)) > MAX_ANSWER:
        return None
    offered = [final_quantity(tidy(item)) for part in answer.parts for item in split_list(part)]
    with contextlib.suppress(algebra.TooSlow), algebra.time_limit():
        if _contradicts_itself(answer):
            return None
        number = offered[0].number() if offered and all(other.restates(offered[0]) for other in offered) else None
        return number.value if number and abs(number.value) < 1e300 else None
    return None


def _contradicts_itself(answer: Answer) -> bool:
    """An equation from prose may have lost its start, as "half of 84 = 42" has, and so is not checked."""
    return answer.whole and any(map(is_false_equation, answer.parts))


def _normal_form(answer: Answer) -> str:
    """So that 0.5 and 1/2 are one vote."""
    forms = []
    for part in answer.parts:
        quantity = final_quantity(part)
        number = None if re.search(r"\d[-:_]\{?\d", quantity.formula) else quantity.number()
        if number and (number.value == 0 or 1e-300 < abs(number.value) < 1e300):
            forms.append(str(number.value) if number.value.denominator == 1 else f"{float(number.value):.12g}")
        else:
            forms.append(" ".join(part.split()) if re.search(r"\w\s\w", part) else "".join(part.split()))
    return ",".join(dict.fromkeys(forms))[:200]


def _stated_answer(solution: str) -> str | None:
    """The answer that a worked solution ends on: `#### 18`, or its last `\\boxed{}`."""
    if line := _ANSWER_LINE.search(solution):
        return line[1] or line[2]
    boxed = boxes(solution)
    return boxed[-1].content if boxed else None
