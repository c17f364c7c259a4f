"""The `math` environment: questions with one mathematical answer.

The gold answer's kind decides what is looked for in a reply, and when that is the same answer.

- `kinds` tells the kind of a gold answer. Each kind is a `gold.Gold`, from `values`, `literals` or `kinds` itself.
- `spelling` and `number_words` put a text in one spelling, and `notation` finds the formulas in it.
- `intervals` writes inequalities as intervals.
- `numerals`, `units` and `quantity` read a number with its unit. `algebra` hands everything else to SymPy.
"""

import re
from dataclasses import replace
from fractions import Fraction
from random import Random

from reasonray.core.records import Guidance, Outcome, Task, Verdict
from reasonray.envs.answers.commitment import Answer
from reasonray.envs.answers.markup import boxes
from reasonray.envs.base import WithPassage
from reasonray.envs.math import algebra
from reasonray.envs.math.gold import FORMULA_READER
from reasonray.envs.math.kinds import read_gold, tidy
from reasonray.envs.math.notation import split_list
from reasonray.envs.math.values import final_quantity, is_false_equation

MAX_ANSWER = 1000  # characters

# The last line of a worked solution: `#### 18`, `A: 18` or `Answer: 18`.
_ANSWER_LINE = re.compile(r"(?:^|\s)####[ \t]*(\S.*)\Z|\n(?:A|Answer):[ \t]*(\S.*)\Z")
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")  # GSM8K's <<2+2=4>>
# What a table holds for a missing answer. The last is a spreadsheet's error, such as #DIV/0!.
_PLACEHOLDER = re.compile(r"n/a|nan|null|\?+|-+|#[A-Z/0]+[!?]?", re.IGNORECASE)
# A comma that cannot be a thousands separator: `3,14`, `0,125` or `1.234,5`.
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|0,\d+|\d{1,3}([.\s]\d{3})+,\d+)")
_STEP_END = re.compile(r"\n+|(?<=[.?!])(?= +[A-Z])|\Z")  # the end of a line or of a sentence
_NOT_ARITHMETIC = re.compile(r"\d[-:_]\{?\d")  # a range, a ratio or a number in a base


class Math(WithPassage):
    system = "Solve the problem step by step, and put your final answer in \\boxed{}."
    gives_answers = True
    step_seconds = 10 * algebra.CPU_SECONDS  # so that SymPy gets its processor time on a busy machine too

    def prepare(self, task: Task) -> Task:
        answer, solution = _answer_and_solution(task)
        if not task.unlabelled and (not answer or _PLACEHOLDER.fullmatch(answer)):
            others = f" (other columns: {', '.join(task.row)})" if task.row else ""
            raise ValueError(f"no answer{others}; fill it in, or name its column in `columns` or --column")
        # In a competition problem, which has a solution or is written in LaTeX, `3,14` is a list.
        is_competition = solution or re.search(r"[$\\]", task.question)
        if answer and _DECIMAL_COMMA.fullmatch(answer) and not is_competition:
            raise ValueError(f"the answer {answer} is ambiguous; write a decimal with a point, or a list with ', '")

        question = task.question
        story = task.row.get("body")  # SVAMP keeps the story apart from its question
        if story and str(story) not in question:
            question = f"{story} {question}"
        return replace(task, question=question, answer=answer, solution=solution)

    def start(self) -> None:
        # What the parser cannot read matches nothing, so a broken installation would zero rewards without a word.
        verdict = self.grade(Task("", "", r"\sqrt{8}"), r"So it is $\boxed{2\sqrt{2}}$.")
        if verdict.outcome != Outcome.CORRECT:
            raise RuntimeError("math-verify rejects a correct answer; check its installation")

    def grade(self, task: Task, response: str) -> Verdict:
        gold = None if task.answer is None else read_gold(task.answer, task.question)
        of_gold_kind = gold.find(response) if gold else None
        found = of_gold_kind or FORMULA_READER.read(response)  # an answer of another kind is wrong, but still a vote
        if found is None:
            return Verdict(0.0, Outcome.UNPARSED, "No final answer was found.")
        answer = found._replace(parts=[tidy(part) for part in found.parts])
        shown = " ".join(", ".join(answer.parts).split())
        if len(shown) > MAX_ANSWER + len(str(task.answer)):
            return Verdict(0.0, Outcome.UNPARSED, "The final answer is too long.")
        try:
            with algebra.time_limit():
                is_right = (
                    gold and of_gold_kind is not None and gold.accepts(answer) and not _contradicts_itself(answer)
                )
                vote = _vote(answer)
        except algebra.TooSlow:
            return Verdict(0.0, Outcome.UNPARSED, "The final answer is too hard to evaluate. Simplify it.")
        if is_right:
            return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", vote)
        return Verdict(0.0, Outcome.WRONG, f"The final answer, {shown[:100]}, is wrong.", vote)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Begins the reply with the first `depth` steps of the reference solution. A step is a line or a sentence."""
        if not task.solution or len(task.solution.split()) == 1:
            return None
        closing = f"\nThe answer is \\boxed{{{task.answer}}}."
        solution = _ANSWER_LINE.sub(lambda _: closing, task.solution).strip()
        step_ends = [end.end() for end in _STEP_END.finditer(solution)]
        if depth > len(step_ends):
            return None
        return Guidance(begin=solution[: step_ends[depth - 1]])


def final_number(response: str) -> Fraction | None:
    """The value of a reply's final answer, if that is one real number. Its unit, or a percent sign, is left out."""
    answer = FORMULA_READER.read(response)
    if answer is None or sum(map(len, answer.parts)) > MAX_ANSWER:
        return None
    offered = [final_quantity(tidy(item)) for part in answer.parts for item in split_list(part)]
    try:
        with algebra.time_limit():
            if not offered or _contradicts_itself(answer):
                return None
            if not all(quantity.restates(offered[0]) for quantity in offered):
                return None
            number = offered[0].number()
    except algebra.TooSlow:
        return None
    return number.value if number and abs(number.value) < 1e300 else None


def _answer_and_solution(task: Task) -> tuple[str | None, str | None]:
    """A data set may hold both in one column: GSM8K's answer is a worked solution, and MATH has only the solution."""
    if task.answer:
        if stated := _stated_answer(task.answer):
            return stated, task.solution or _CALCULATOR_NOTE.sub("", task.answer)
    elif task.solution:
        if stated := _stated_answer(task.solution):
            return stated, task.solution
        if len(task.solution.split()) == 1:
            return task.solution, task.solution
    return task.answer, task.solution


def _stated_answer(solution: str) -> str | None:
    """The answer that a worked solution ends on: `#### 18`, or its last `\\boxed{}`."""
    if line := _ANSWER_LINE.search(solution):
        return line[1] or line[2]
    boxed = boxes(solution)
    return boxed[-1].content if boxed else None


def _contradicts_itself(answer: Answer) -> bool:
    """An equation from prose may have lost its start, as "half of 84 = 42" has, and so is not checked."""
    return answer.complete and any(map(is_false_equation, answer.parts))


def _vote(answer: Answer) -> str:
    """The answer in a normal form, so that 0.5 and 1/2 are one vote."""
    distinct = dict.fromkeys(map(_normal_form, answer.parts))
    return ",".join(distinct)[:200]


def _normal_form(part: str) -> str:
    quantity = final_quantity(part)
    number = None if _NOT_ARITHMETIC.search(quantity.formula) else quantity.number()
    if number and (number.value == 0 or 1e-300 < abs(number.value) < 1e300):  # a float can hold it
        return str(number.value) if number.value.denominator == 1 else f"{float(number.value):.12g}"
    space = " " if re.search(r"\w\s\w", part) else ""  # spaces matter only between words
    return space.join(part.split())
