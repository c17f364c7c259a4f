"""The `choice` environment: exam questions whose answer is one option, several options or a number.

`layouts` reads the options and the right letters from a row, and `marking` grades a reply.
"""

import re
import unicodedata
from dataclasses import replace
from typing import Any

from reasonray.core.records import Task, Verdict
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.option_letters import Options, before_options, written_options
from reasonray.envs.base import Session, WithPassage
from reasonray.envs.choice import layouts, marking
from reasonray.envs.choice.layouts import IndexFrom
from reasonray.envs.math import Math

# The answer types, by JEEBench's names.
_ONE_OPTION = "mcq"
_SEVERAL_OPTIONS = "mcq(multiple)"
_INTEGER = "integer"
_DECIMAL = "numeric"
_NUMBER_TYPES = (_INTEGER, _DECIMAL)

# These follow the question, so that a job's own system prompt does not displace them.
_INSTRUCTIONS = {
    _ONE_OPTION: "Exactly one option is right. End with its letter in \\boxed{}.",
    _SEVERAL_OPTIONS: "One or more options are right. End with all of their letters in one \\boxed{}.",
    _INTEGER: "The answer is a whole number. End with it in \\boxed{}.",
    _DECIMAL: "The answer is a number. End with it in \\boxed{}, to {places} decimal places.",
}


class Choice(WithPassage):
    system = "Reason step by step before you answer."
    breakdown = "subject"
    gives_answers = True
    step_seconds = Math.step_seconds

    def __init__(self, index_from: IndexFrom = None) -> None:
        """Where answers are numbers, `index_from` is the first option's number, or "text" if they are its text."""
        self._index_from = index_from

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(row.get("answer"), list):
            return row | {"answer": ", ".join(map(str, row["answer"]))}
        return row

    def prepare(self, task: Task) -> Task:
        """Puts the options in the question and in `row["options"]`, and the right letters in the answer."""
        answer = task.answer or layouts.answer_key(task.row)
        if not answer and not task.unlabelled:
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        answer_type = str(task.row.get("type")).lower()
        if answer_type in _NUMBER_TYPES:
            if answer and not re.fullmatch(r"[+-]?\d*\.?\d+", answer):
                raise ValueError(
                    f"the type is {answer_type}, so the answer should be a plain number, not '{answer[:40]}'"
                )
            return replace(task, answer=answer, row=task.row | {"answer_type": answer_type})

        question = task.question
        listed = layouts.listed_options(task.row)
        options = layouts.lettered(listed) or written_options(question)
        if listed and not question.endswith(_as_lines(options)):
            question += f"\n\n{_as_lines(options)}"
        if len(options) < 2:
            raise ValueError("no options; give them in `options`, in columns A, B, ..., or as (A), (B) in the question")

        letters = layouts.right_letters(task, answer, list(listed), options, self._index_from) if answer else None
        if answer_type != _SEVERAL_OPTIONS:
            answer_type = _SEVERAL_OPTIONS if letters and len(letters) > 1 else _ONE_OPTION
        row = task.row | {"options": options, "answer_type": answer_type}
        return replace(task, question=question, answer=letters, row=row)

    def identity(self, task: Task) -> tuple[str, str]:
        """The same options in another order make the same task."""
        options = task.row.get("options")
        if task.row["answer_type"] in _NUMBER_TYPES or not options:
            return super().identity(task)
        stem = task.question.removesuffix(_as_lines(options))
        if written_options(stem) == options:
            stem = before_options(stem)
        question = "\n".join([stem.strip(), *sorted(options.values(), key=_loose_order)])
        return super().identity(replace(task, question=question))

    def start(self) -> None:
        Math().start()

    def open(self, task: Task) -> Session:
        instruction = _INSTRUCTIONS[task.row["answer_type"]]
        if task.row["answer_type"] == _DECIMAL:
            places = marking.decimal_places(task.answer or "")
            instruction = instruction.replace("{places}", "two" if places == 2 else str(places))
        return super().open(replace(task, question=f"{task.question}\n\n{instruction}"))

    def grade(self, task: Task, response: str) -> Verdict:
        if task.row["answer_type"] in _NUMBER_TYPES:
            return marking.grade_number(task.answer, response)
        return marking.grade_letters(task.answer or "", task.row["options"], response)


def _as_lines(options: Options) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in options.items())


def _loose_order(text: str) -> list[str]:
    """A sort key that ignores case, spacing and punctuation, though not signs or decimal points."""
    folded = unicodedata.normalize("NFKD", plain(text)).casefold()
    return re.findall(r"\w|[-+<>]|\.(?=\d)", folded)
