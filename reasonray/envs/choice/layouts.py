"""Reads a row's options and its right letters, in the many layouts that exam data sets have.

ValueError says what is wrong with a row.
"""

import json
import re
from string import ascii_uppercase
from typing import Any, Literal

from reasonray.core.records import Task
from reasonray.envs.answers.option_letters import Options, letter_of_text, named_letters, only_letters

IndexFrom = Literal[0, 1, "text"] | None

_KEY_COLUMNS = ("answer_idx", "answer_index", "answerkey", "answer_key", "correct_option", "correct", "key")
_OPTION_COLUMN = re.compile(r"(?:option|choice|answer)_?(?P<label>[a-z]|\d\d?)|(?P<letter>[a-j])")  # `option_1`, `b`
# The fields of an option that is an object.
_LABEL_FIELDS = ("label", "key", "letter", "id")
_TEXT_FIELDS = ("text", "value", "content", "option", "choice", "answer")


def listed_options(row: dict[str, Any]) -> dict[str, Any]:
    """The options that a row holds apart from its question, by their own labels or else by letter."""
    cell = _options_cell(row)
    if isinstance(cell, str):
        cell = _parse_cell(cell)
    if isinstance(cell, dict) and all(isinstance(column, list) for column in cell.values()):
        # ARC's {"label": [...], "text": [...]} becomes a list of objects.
        cell = [dict(zip(cell, fields, strict=True)) for fields in zip(*cell.values(), strict=True)]
    if isinstance(cell, dict):
        return cell
    if isinstance(cell, list):
        return _from_list(cell)
    return _from_columns(row)


def lettered(listed: dict[str, Any]) -> Options:
    """Listed options as text under capital letters. Empty ones are left out."""
    for text in listed.values():
        if isinstance(text, dict | list):
            raise ValueError(f"an option should be text, or an object with a `text`, not {str(text)[:40]}")
    if not all(re.fullmatch("[A-Za-z]", label) for label in listed):
        _check_count(len(listed))
        listed = dict(zip(ascii_uppercase, listed.values(), strict=False))
    options = {label.upper(): str(text).strip() for label, text in sorted(listed.items()) if text not in (None, "")}

    # Texts such as "B) Paris" lose their letter, but only if every one has it.
    stripped = {letter: re.sub(rf"(?i)^\(?{letter}[).:]\s*", "", text) for letter, text in options.items()}
    if all(stripped[letter] != options[letter] for letter in options):
        return stripped
    return options


def answer_key(row: dict[str, Any]) -> str | None:
    """The cell of a column such as `answer_idx`, which some data sets have beside `answer` or in its place."""
    for column in _KEY_COLUMNS:
        if row.get(column) not in (None, ""):
            return str(row[column]).strip()
    return None


def right_letters(task: Task, answer: str, labels: list[str], options: Options, index_from: IndexFrom) -> str:
    """The letters of an answer that is given as letters, as an option's text, or as its number or label."""
    key = answer_key(task.row)
    if key is not None and key in options:  # MedQA's answer is the option's text, which may itself be a letter
        return key
    if answer.isdecimal():
        if isinstance(index_from, int):
            return _letter_at(answer, options, index_from)
        # ARC labels some options 1 to 4. Numbers in column names are no such labels, since they may start anywhere.
        if index_from is None and answer in labels and _options_cell(task.row):
            return ascii_uppercase[labels.index(answer)]

    is_beside_key = key is not None and bool(task.answer)  # then the key is the index, and the answer is the text
    could_be_index = index_from is None and answer.isdecimal() and int(answer) <= len(options) and not is_beside_key
    _check_unambiguous(answer, options, could_be_index)
    if letters := named_letters(answer, options):
        return letters
    hint = "; for a number, set the environment's `index_from` to 0 or 1" if answer.isdecimal() else ""
    raise ValueError(f"the answer '{answer[:40]}' is not the letter or the text of one option{hint}")


def _letter_at(number: str, options: Options, index_from: int) -> str:
    index = int(number) - index_from
    if not 0 <= index < len(options):
        raise ValueError(f"the answer {number} is not among {len(options)} options from {index_from}")
    return list(options)[index]


def _check_unambiguous(answer: str, options: Options, could_be_index: bool) -> None:
    as_letters = only_letters(answer, options)
    as_text = letter_of_text(answer, options)
    if as_letters and as_text and as_letters != as_text:
        raise ValueError(f"the answer {answer} is both a letter and the text of option {as_text}; write it as (A)")
    if as_text and could_be_index:
        raise ValueError(
            f"the answer {answer} may be an option's number or the text of option {as_text}; "
            "set the environment's `index_from` to 0 or 1 for the first, or to text for the second"
        )


def _options_cell(row: dict[str, Any]) -> Any:
    return row.get("options") or row.get("choices")


def _parse_cell(cell: str) -> Any:
    """A table's cell holds the options as JSON, or with `|` or a line break between them."""
    if cell[0] not in "[{":
        return re.split(r"[|\n]", cell)
    try:
        return json.loads(cell)
    except json.JSONDecodeError:
        raise ValueError("the options are not valid JSON; write them as a JSON list, or with | between") from None


def _from_columns(row: dict[str, Any]) -> dict[str, Any]:
    by_label = {}
    for name, cell in row.items():
        if column := _OPTION_COLUMN.fullmatch(name):
            by_label[column["label"] or column["letter"]] = cell
    labels = sorted(by_label, key=lambda label: label.zfill(2))  # so that 2 comes before 10
    return {label: by_label[label] for label in labels}


def _from_list(options: list[Any]) -> dict[str, Any]:
    _check_count(len(options))
    listed = dict(map(_label_and_text, ascii_uppercase, options))
    if len(listed) < len(options):
        raise ValueError("two options have the same label")
    return listed


def _label_and_text(letter: str, option: Any) -> tuple[str, Any]:
    """An option's label is the letter of its place in the list, unless it is an object that has its own."""
    if not isinstance(option, dict):
        return letter, option
    fields = {name.lower(): value for name, value in option.items()}
    label = next((str(fields[name]) for name in _LABEL_FIELDS if name in fields), letter)
    text = next((fields[name] for name in _TEXT_FIELDS if name in fields), option)
    return label, text


def _check_count(count: int) -> None:
    if count > len(ascii_uppercase):
        raise ValueError(f"{count} options are more than there are letters")
