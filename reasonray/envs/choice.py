"""Exam questions: one right option, several, or a number. The last two are marked as in JEEBench."""

import json
import re
from dataclasses import replace
from string import ascii_uppercase
from typing import Any, Literal

from reasonray.envs.base import Extended, OneAnswer, Session
from reasonray.envs.math import Math, final_number
from reasonray.records import Outcome, Task, Verdict

# By answer type. They follow the question, so that a job's own system prompt does not displace them.
_INSTRUCTIONS = {
    "mcq": "Exactly one option is right. End with its letter in \\boxed{}.",
    "mcq(multiple)": "One or more options are right. End with all of their letters in one \\boxed{}.",
    "integer": "The answer is a whole number. End with it in \\boxed{}.",
    "numeric": "The answer is a number. End with it in \\boxed{}, to two decimal places.",
}
_NUMBER_TYPES = ("integer", "numeric")
_KEY_COLUMNS = ("answer_idx", "answer_index", "answerkey", "answer_key", "correct_option", "correct", "key")
_MAX_NUMBER = 1000  # characters given to math-verify, which is slow on long text
_TOLERANCE = 0.01 + 1e-9  # as floats, 0.51 - 0.5 is a little more than 0.01

_BOX = re.compile(r"\\boxed\s*\{((?:[^{}]++|\{(?:[^{}]++|\{[^{}]*+\})*+\})*+)\}")
_ANSWER_IS = re.compile(
    r"\b(?=[abc])(?<!incorrect )(?<!wrong )(?<!false )(?<!other )(?<!remaining )(?<!possible )(?<!alternative )"
    r"(?:answer|(?:best|correct) (?:option|choice))s?[\s*\"]*+(?:(?:is|are|would be)\b[\s*]*+:?|:|- )[\s*]*+"
    r"|(?<=<)answer>\s*+|final answer[* ]*+\n[\s*]*+",
    re.I,
)
_LIST = re.compile(r".*(?:\n[-* ]*+\(?[A-Z](?:[).:].*|[* ]*+$))*+", re.MULTILINE)
_MARKUP = re.compile(r"\\(?:text\w*|math\w+|q?quad|[()\[\] ,;]|(?=[{}&]))|</answer>|__|[{}$*`\"]")
_RELATION = re.compile(r"^not\b|[<>\u2260\u2264\u2265]|!=|\\(?:neq?|[lg]eq?|[lg]t|not)(?![a-z])")
_OR = r"\b(?:or|maybe|perhaps|possibly|probably|also)\b"
_BETWEEN = rf"(?:[\s,;/&|]|\band\b|{_OR})"
# A capital that is a label, as opposed to a word ("A rare disease") or the start of one ("B-cell", "B12").
_LABEL = r"(?:[(\[][A-Za-z][)\]]|(?![AI] (?!and\b|or\b|because\b|since\b|is\b)[a-z])[A-Z](?![\w'+-]))"
_LABELS = rf"(?:options? )?{_LABEL}(?:{_BETWEEN}++{_LABEL}){{0,25}}+"
_RULED_OUT = re.compile(
    rf"\b(?:not|than|instead of) {_LABELS}|(?<!\w){_LABELS} (?:is|are) (?!also|too|right|correct|possibl|likely)"
    r"|\b(?:because|since|whereas)\b(?:(?!\bor (?:maybe|perhaps|possibly)).)*+"
)
_LABELLED_LINE = re.compile(r"^ *+(\(?[A-Z](?:[).:]|$| is (?:the )?(?:correct|right)).*)", re.MULTILINE)


class Choice(OneAnswer, Extended):
    system = "Reason step by step before you answer."
    breakdown = "subject"
    gives_answers = True

    def __init__(self, index_from: Literal[0, 1] | None = None) -> None:
        """`index_from` is the number of the first option, where answers are given as numbers."""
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

        question, options = task.question, _listed_options(task.row)
        if not options:
            options = _written_options(question)
        elif not question.endswith(lines := "\n".join(f"{letter}. {text}" for letter, text in options.items())):
            question += f"\n\n{lines}"
        if len(options) < 2:
            raise ValueError("no options; give them in `options`, in columns A, B, ..., or as (A), (B) in the question")
        # MedQA gives both the option's text and its letter, and the text may itself be a letter.
        letters = keys[0] if keys and keys[0] in options else self._key(answer, options)
        if kind != "mcq(multiple)":
            kind = "mcq" if len(letters) == 1 else "mcq(multiple)"
        row = task.row | {"options": options, "answer_type": kind}
        return replace(task, question=question, answer=letters, row=row)

    def start(self) -> None:
        Math().start()  # numbers are read by math-verify

    def open(self, task: Task) -> Session:
        return super().open(replace(task, question=f"{task.question}\n\n{_INSTRUCTIONS[task.row['answer_type']]}"))

    def grade(self, task: Task, response: str) -> Verdict:
        kind, gold = task.row["answer_type"], str(task.answer)
        if kind in _NUMBER_TYPES:
            if (number := _number(response)) is None:
                return Verdict(0.0, Outcome.UNPARSED, "No final number was found.")
            given, right = f"{number:g}", abs(number - float(gold)) <= _TOLERANCE
        else:
            if not (given := _chosen(response, task.row["options"])):
                return Verdict(0.0, Outcome.UNPARSED, "No option was chosen. End with a letter in \\boxed{}.")
            if set(given) < set(gold):
                return Verdict(
                    min(0.25 * len(given), 0.75), Outcome.WRONG, f"{given} is only part of the answer.", given
                )
            right = given == gold
        if right:
            return Verdict(1.0, Outcome.CORRECT, "The final answer is correct.", given)
        return Verdict(0.0, Outcome.WRONG, f"The final answer, {given}, is wrong.", given)

    def _key(self, answer: str, options: dict[str, str]) -> str:
        """The right letters, from an answer cell that holds letters, an option's text, or its number."""
        if self._index_from is not None and answer.isdecimal():
            if not 0 <= (index := int(answer) - self._index_from) < len(options):
                raise ValueError(f"the answer {answer} is not among {len(options)} options from {self._index_from}")
            return list(options)[index]
        by_letter, by_text = _only_letters(answer, options), _by_text(answer, options)
        if by_letter and by_text and by_letter != by_text:
            raise ValueError(f"the answer {answer} is both a letter and the text of option {by_text}; write it as (A)")
        if letters := by_letter or by_text or _labelled(answer, options):
            return letters
        hint = "; for a number, set the environment's `index_from` to 0 or 1" if answer.isdecimal() else ""
        raise ValueError(f"the answer '{answer[:40]}' is not the letter or the text of one option{hint}")


def _listed_options(row: dict[str, Any]) -> dict[str, str]:
    """The options that a row holds apart from its question, by letter."""
    given = row.get("options") or row.get("choices")
    if isinstance(given, str):
        try:
            given = json.loads(given) if given[0] in "[{" else re.split(r"[|\n]", given)
        except json.JSONDecodeError:
            raise ValueError("the options are not valid JSON; write them as a JSON list, or with | between") from None
    if isinstance(given, dict) and set(given) == {"label", "text"}:
        given = dict(zip(given["label"], given["text"], strict=True))
    if isinstance(given, list) and all(isinstance(item, dict) and set(item) == {"key", "value"} for item in given):
        given = {item["key"]: item["value"] for item in given}
    if not isinstance(given, list | dict):
        columns = (re.fullmatch(r"(?:option|choice|answer)_?([a-z]|\d\d?)|([a-j])", name) for name in row)
        given = {found[1] or found[2]: row[found[0]] for found in columns if found}
        given = dict(sorted(given.items(), key=lambda item: item[0].zfill(2)))
    if isinstance(given, list) or not all(re.fullmatch("[A-Za-z]", label) for label in given):
        if len(given) > len(ascii_uppercase):
            raise ValueError(f"{len(given)} options are more than there are letters")
        given = dict(zip(ascii_uppercase, given.values() if isinstance(given, dict) else given, strict=False))
    options = {label.upper(): str(text).strip() for label, text in sorted(given.items()) if text not in (None, "")}
    bare = {letter: re.sub(rf"^\(?{letter}[).:]\s*", "", text, flags=re.I) for letter, text in options.items()}
    return bare if all(bare[letter] != options[letter] for letter in options) else options


def _written_options(question: str) -> dict[str, str]:
    _, *parts = re.split(r"(?:^|(?<=\s))[(\[]?([A-Za-z](?=[)\]])|[A-Z](?=[.:]\s))[)\].:]", _MARKUP.sub("", question))
    options: dict[str, str] = {}
    for letter, text in zip(parts[::2], parts[1::2], strict=True):
        if letter.upper() == chr(ord("A") + len(options)):  # out of turn, it is the name of a point or a vitamin
            options[letter.upper()] = text.strip()
    return options


def _statement(response: str) -> tuple[str, bool]:
    """Where a reply commits itself, and whether that is its last boxes or else what follows its last "answer is"."""
    if boxes := list(_BOX.finditer(response)):
        last = [boxes.pop()]
        while boxes and re.fullmatch(f"{_BETWEEN}*", _MARKUP.sub("", response[boxes[-1].end() : last[-1].start()])):
            last.append(boxes.pop())
        return ", ".join(box[1] for box in reversed(last)), True
    *before, rest = _ANSWER_IS.split(response)
    if not before:
        return "", False
    is_list = response.removesuffix(rest).rstrip("* ").endswith("\n")
    lines = _LIST.findall(rest)[0].split("\n") if is_list else [rest.partition("\n")[0]]
    return ", ".join(line.removeprefix("- ") for line in lines), False


def _number(response: str) -> float | None:
    statement, boxed = _statement(response)
    if not boxed and not re.search(r"\d", statement):
        return final_number(response[-_MAX_NUMBER:].replace("\\boxed{", " "))
    if _RELATION.search(_RULED_OUT.sub("", statement)) or len(statement) > _MAX_NUMBER:
        return None
    return final_number(f"\\boxed{{{statement}}}" if boxed else f"The answer is {statement}")


def _chosen(response: str, options: dict[str, str]) -> str:
    statement, boxed = _statement(response)
    text = _MARKUP.sub("", statement or response.strip().rpartition("\n")[2]).strip()
    text = re.sub(r"^(?:option|choice)s?\s+", "", text, flags=re.I)
    if letters := _only_letters(text, options) or _by_text(text, options):
        return letters
    if statement:
        return _labelled(text, options, boxed)
    lines = _LABELLED_LINE.findall(_MARKUP.sub("", response))
    return _labelled(lines[0], options) if len(lines) == 1 else ""  # a reply that lists the options picks none


def _only_letters(text: str, options: dict[str, str]) -> str:
    """The letters of `B`, `(b).`, `A and C` or `AC`."""
    words = re.sub(rf"{_BETWEEN}|[()\[\].:]", " ", text).split()
    letters = "".join(words).upper()
    if set(letters) <= set(options) and all(len(word) == 1 or word.isupper() for word in words):
        return "".join(sorted(set(letters)))
    return ""


def _by_text(text: str, options: dict[str, str]) -> str:
    def plain(text: str) -> str:
        return " ".join(_MARKUP.sub("", text).split()).rstrip(".")

    for fold in (str, str.casefold):  # case may be all that sets two options apart
        if (
            len(same := [letter for letter, own in options.items() if own and fold(plain(own)) == fold(plain(text))])
            == 1
        ):
            return same[0]
    return ""


def _labelled(text: str, options: dict[str, str], boxed: bool = False) -> str:
    """The letters of `B. Paris`, `A or maybe B` or `(A) Rome and (C) Oslo`. In a box, every letter counts."""
    if not (lead := re.match(_LABEL, text)):
        return ""
    for letter, own in options.items():  # an option's own text may hold letters, as in `B. Vitamin A`
        own = re.escape(_MARKUP.sub("", own).rstrip("."))
        text = re.sub(rf"\b({letter}[)\].:\s-]++)(?i:{own})(?!\w)", r"\1", text) if own else text
    rest = _RULED_OUT.sub(".", text[lead.end() :])
    joined = re.findall(rf"(?:^\s*+|[,;/&|+] ?|\band |{_OR},? )({_LABELS})|{_OR} (A)\b", rest)
    later = rest if boxed else " ".join(map("".join, joined))
    letters = [lead[0].strip("()[]"), *re.findall(r"\b[A-Z]\b|(?<=\()[a-z](?=\))", later)]
    letters.append(_by_text(re.split(_OR, rest)[-1].lstrip(".:,- "), options))  # `B or Rome`
    return "".join(sorted(set(map(str.upper, letters)) & set(options)))
