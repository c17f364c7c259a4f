"""Exam questions: one right option, several, or a number. The last two are marked as in JEEBench."""

import json
import re
import unicodedata
from dataclasses import replace
from fractions import Fraction
from string import ascii_uppercase
from typing import Any, Literal

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.option_letters import (
    Options,
    before_options,
    by_text,
    chosen_letters,
    named_letters,
    only_letters,
    written_options,
)
from reasonray.envs.base import Session, WithPassage
from reasonray.envs.math import Math, final_number

# By answer type. They follow the question, so that a job's own system prompt does not displace them.
_INSTRUCTIONS = {
    "mcq": "Exactly one option is right. End with its letter in \\boxed{}.",
    "mcq(multiple)": "One or more options are right. End with all of their letters in one \\boxed{}.",
    "integer": "The answer is a whole number. End with it in \\boxed{}.",
    "numeric": "The answer is a number. End with it in \\boxed{}, to {places} decimal places.",
}
_NUMBER_TYPES = ("integer", "numeric")
_KEY_COLUMNS = ("answer_idx", "answer_index", "answerkey", "answer_key", "correct_option", "correct", "key")
_LABEL_KEYS = ("label", "key", "letter", "id")  # of an option that is an object
_TEXT_KEYS = ("text", "value", "content", "option", "choice", "answer")


class Choice(WithPassage):
    system = "Reason step by step before you answer."
    breakdown = "subject"
    gives_answers = True
    step_seconds = Math.step_seconds

    def __init__(self, index_from: Literal[0, 1, "text"] | None = None) -> None:
        """Where answers are numbers, `index_from` is the first option's number, or "text" if they are its text."""
        self._index_from = index_from

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return row | {"answer": ", ".join(map(str, row["answer"]))} if isinstance(row.get("answer"), list) else row

    def prepare(self, task: Task) -> Task:
        keys = [str(task.row[name]).strip() for name in _KEY_COLUMNS if task.row.get(name) not in (None, "")]
        if not (answer := task.answer or next(iter(keys), "")):
            raise ValueError("no answer; fill it in, or name its column in `columns` or --column")
        kind = str(task.row.get("type")).lower()
        if kind in _NUMBER_TYPES:
            if not re.fullmatch(r"[+-]?\d*\.?\d+", answer):
                raise ValueError(f"the type is {kind}, so the answer should be a plain number, not '{answer[:40]}'")
            return replace(task, answer=answer, row=task.row | {"answer_type": kind})

        question = task.question
        listed = _listed_options(task.row)
        options = _lettered(listed) or written_options(question)
        if listed and not question.endswith(_lines(options)):
            question += f"\n\n{_lines(options)}"
        if len(options) < 2:
            raise ValueError("no options; give them in `options`, in columns A, B, ..., or as (A), (B) in the question")
        if keys and keys[0] in options:  # MedQA gives the option's text too, and that may itself be a letter
            letters = keys[0]
        elif self._index_from is None and answer.isdecimal() and answer in listed and _names_its_labels(task.row):
            letters = ascii_uppercase[list(listed).index(answer)]
        else:
            letters = self._key(answer, options, has_key=bool(keys and task.answer))
        if kind != "mcq(multiple)":
            kind = "mcq" if len(letters) == 1 else "mcq(multiple)"
        row = task.row | {"options": options, "answer_type": kind}
        return replace(task, question=question, answer=letters, row=row)

    def identity(self, task: Task) -> tuple[str, str]:
        """The same options in another order make the same task."""
        options = task.row.get("options") if task.row["answer_type"] not in _NUMBER_TYPES else None
        if not options:
            return super().identity(task)
        stem = task.question.removesuffix(_lines(options))
        if written_options(stem) == options:
            stem = before_options(stem)
        question = "\n".join([stem.strip(), *sorted(options.values(), key=_loose_order)])
        return super().identity(replace(task, question=question))

    def start(self) -> None:
        Math().start()

    def open(self, task: Task) -> Session:
        instruction = _INSTRUCTIONS[task.row["answer_type"]]
        if task.row["answer_type"] == "numeric":
            places = _places(str(task.answer))
            instruction = instruction.replace("{places}", "two" if places == 2 else str(places))
        return super().open(replace(task, question=f"{task.question}\n\n{instruction}"))

    def grade(self, task: Task, response: str) -> Verdict:
        if task.row["answer_type"] in _NUMBER_TYPES:
            return _grade_number(str(task.answer), response)
        return _grade_letters(str(task.answer), task.row["options"], response)

    def _key(self, answer: str, options: Options, has_key: bool) -> str:
        """The right letters, from an answer cell that holds letters, an option's text, or its number."""
        if isinstance(self._index_from, int) and answer.isdecimal():
            index = int(answer) - self._index_from
            if not 0 <= index < len(options):
                raise ValueError(f"the answer {answer} is not among {len(options)} options from {self._index_from}")
            return list(options)[index]
        as_letters, as_text = only_letters(answer, options), by_text(answer, options)
        if as_letters and as_text and as_letters != as_text:
            raise ValueError(f"the answer {answer} is both a letter and the text of option {as_text}; write it as (A)")
        could_be_index = answer.isdecimal() and int(answer) <= len(options) and self._index_from is None
        if as_text and could_be_index and not has_key:
            raise ValueError(
                f"the answer {answer} may be an option's number or the text of option {as_text}; "
                "set the environment's `index_from` to 0 or 1 for the first, or to text for the second"
            )
        if letters := named_letters(answer, options):
            return letters
        hint = "; for a number, set the environment's `index_from` to 0 or 1" if answer.isdecimal() else ""
        raise ValueError(f"the answer '{answer[:40]}' is not the letter or the text of one option{hint}")


def _grade_letters(gold: str, options: Options, response: str) -> Verdict:
    chosen = chosen_letters(response, options)
    if chosen is None:
        return Verdict(0.0, Outcome.UNPARSED, "No option was chosen. End with a letter in \\boxed{}.")
    given = "".join(chosen.parts)
    if chosen.hedged:
        return Verdict(0.0, Outcome.WRONG, f"The reply does not decide between {' and '.join(given)}.")
    if set(given) < set(gold):
        return Verdict(min(0.25 * len(given), 0.75), Outcome.WRONG, f"{given} is only part of the answer.", given)
    return _verdict(given == gold, given)


def _grade_number(gold: str, response: str) -> Verdict:
    number = final_number(response)
    if number is None:
        return Verdict(0.0, Outcome.UNPARSED, "No one final number was found.")
    return _verdict(abs(number - Fraction(gold)) <= Fraction(1, 10 ** _places(gold)), f"{float(number):g}")


def _verdict(right: bool, given: str) -> Verdict:
    if right:
        return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", given)
    return Verdict(0.0, Outcome.WRONG, f"The final answer, {given}, is wrong.", given)


def _places(gold: str) -> int:
    """The decimal places that are marked: JEEBench's two, or enough for two digits of a number below 0.1."""
    small = re.fullmatch(r"[+-]?0*\.(0+)[1-9]\d*", gold)
    return len(small[1]) + 2 if small else 2


def _loose_order(text: str) -> list[str]:
    """A sort key that case, spacing and the marks of prose do not change."""
    return re.findall(r"\w|[-+<>]|\.(?=\d)", unicodedata.normalize("NFKD", plain(text)).casefold())


def _lines(options: Options) -> str:
    return "\n".join(f"{letter}. {text}" for letter, text in options.items())


def _names_its_labels(row: dict[str, Any]) -> bool:
    """As ARC does, some of whose options are labelled 1 to 4. The numbers in column names may start anywhere."""
    return bool(row.get("options") or row.get("choices"))


def _listed_options(row: dict[str, Any]) -> dict[str, Any]:
    """The options that a row holds apart from its question, by their own labels or else by letter."""
    given = row.get("options") or row.get("choices")
    if isinstance(given, str):
        try:
            given = json.loads(given) if given[0] in "[{" else re.split(r"[|\n]", given)
        except json.JSONDecodeError:
            raise ValueError("the options are not valid JSON; write them as a JSON list, or with | between") from None
    if isinstance(given, dict) and all(isinstance(column, list) for column in given.values()):
        given = [dict(zip(given, fields, strict=True)) for fields in zip(*given.values(), strict=True)]
    if isinstance(given, dict):
        return given
    if not isinstance(given, list):
        columns = (re.fullmatch(r"(?:option|choice|answer)_?([a-z]|\d\d?)|([a-j])", name) for name in row)
        by_label = {found[1] or found[2]: row[found[0]] for found in columns if found}
        return dict(sorted(by_label.items(), key=lambda item: item[0].zfill(2)))
    if len(given) > len(ascii_uppercase):
        raise ValueError(f"{len(given)} options are more than there are letters")
    listed = dict(map(_labelled, ascii_uppercase, given))
    if len(listed) < len(given):
        raise ValueError("two options have the same label")
    return listed


def _labelled(letter: str, option: Any) -> tuple[str, Any]:
    """A list's option with its own label, if it is an object that has one."""
    if not isinstance(option, dict):
        return letter, option
    fields = {name.lower(): value for name, value in option.items()}
    label = next((str(fields[name]) for name in _LABEL_KEYS if name in fields), letter)
    return label, next((fields[name] for name in _TEXT_KEYS if name in fields), option)


def _lettered(listed: dict[str, Any]) -> Options:
    for text in listed.values():
        if isinstance(text, dict | list):
            raise ValueError(f"an option should be text, or an object with a `text`, not {str(text)[:40]}")
    if not all(re.fullmatch("[A-Za-z]", label) for label in listed):
        if len(listed) > len(ascii_uppercase):
            raise ValueError(f"{len(listed)} options are more than there are letters")
        listed = dict(zip(ascii_uppercase, listed.values(), strict=False))
    options = {label.upper(): str(text).strip() for label, text in sorted(listed.items()) if text not in (None, "")}
    bare = {letter: re.sub(rf"^\(?{letter}[).:]\s*", "", text, flags=re.I) for letter, text in options.items()}
    return bare if all(bare[letter] != options[letter] for letter in options) else options
