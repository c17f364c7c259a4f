"""Which kind a gold answer is of, and the kinds that are made of several answers."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Self

from reasonray.envs.answers.commitment import Answer
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.option_letters import Options, chosen_letters, written_options
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.literals import Clock, Date, Digits, Numeral, Ratio, Words
from reasonray.envs.math.notation import is_word, respell, sides, split_list
from reasonray.envs.math.quantity import read_number, read_quantity
from reasonray.envs.math.units import UNIT_WORD, totals
from reasonray.envs.math.values import Relation, Value, as_intervals, named

_BRACKETED = re.compile(r"(?P<open>\\?\{|[(\[]|\\langle)(?P<inside>.*?)(?P<close>\\?\}|[)\]]|\\rangle)", re.DOTALL)
_ASKS_FOR_ORDER = re.compile(
    r"(?<!any )(?<!either )\border\b(?! to| does)|\b(?:sort|arrange|rank|sequence|respectively)\b"
)
_ASKS_FOR_ALL = re.compile(r"\b(?:all|solve|solutions|roots|zeros|(?:any|either) order)\b")


class Sequence(Gold):
    """Several answers: a list, a set, a tuple or an interval."""

    def __init__(self, items: list[str], brackets: str, ordered: bool, question: str) -> None:
        self._items = [_gold(item, question) for item in items]
        self._brackets, self._ordered = brackets, ordered
        self._has_names = len({named(item)[0] for item in items}) > 1
        self.reader = replace(self._items[0].reader, parts=len(items))

    def accepts(self, answer: Answer) -> bool:
        if answer.hedged and self._brackets and len(set(answer.parts)) > 1:  # "3 or -2" is no point
            return all(map(self.matches, answer.parts))
        return self.matches(", ".join(dict.fromkeys(answer.parts))) or self.matches(", ".join(answer.parts))

    def matches(self, given: str) -> bool:
        items, brackets = _items(as_intervals(given) if self._brackets else given)
        if len(items) == 1 and re.fullmatch(r"[\d\s]+", given):
            items = given.split()
        if len(items) != len(self._items):
            return False
        if len(items) == 2 and (brackets or "()") != (self._brackets or "()"):  # only an interval's brackets differ
            return False
        if self._brackets and {named(item)[0] for item in items} == set("xyz"[: len(items)]):
            items.sort()  # coordinates
        if brackets and not self._brackets and not (self._has_names or self._ordered):  # a pair is not two roots
            return False
        if self._ordered or (self._has_names and "=" not in given):
            return all(gold.matches(item) for gold, item in zip(self._items, items, strict=True))
        for gold in self._items:
            place = next((place for place, item in enumerate(items) if gold.matches(item)), None)
            if place is None:
                return False
            del items[place]
        return True


@dataclass
class Letters(Gold):
    """One or more of a question's options."""

    letters: list[str]
    options: Options

    @classmethod
    def read(cls, text: str, question: str) -> Self | None:
        options = written_options(question)
        labelled = re.fullmatch(r"\(([A-J])\)\s?(.*)", text)  # as in `(B) 4`
        letters = [labelled[1]] if labelled else split_list(text.upper() if len(options) > 1 else text)
        if not letters or not all(re.fullmatch("[A-J]", letter) for letter in letters):
            return None
        if len(letters) > 1 and _order_counts(text, letters, question):
            return None
        if not set(letters) <= set(options):
            options = dict.fromkeys("ABCDEFGHIJ" if max(letters) > "E" else "ABCDE", "")
            options[letters[0]] = labelled[2] if labelled else ""
        return cls(sorted(letters), options)

    def find(self, reply: str) -> Answer | None:
        return chosen_letters(reply, self.options)

    def accepts(self, answer: Answer) -> bool:
        return not answer.hedged and self.matches("".join(answer.parts))

    def matches(self, given: str) -> bool:
        return list(given) == self.letters


@functools.lru_cache(maxsize=4096)
def read_gold(answer: str, question: str) -> Gold:
    text = tidy(respell(plain(answer)), keep_label=True)
    return Letters.read(text, question) or _gold(text, question)


def tidy(text: str, keep_label: bool = False) -> str:
    """Without a closing full stop, a leading "about", or the option's letter of `(B) 4`."""
    text = re.sub(r"^(?:about|approximately|\\approx|\\sim)\s?|(?<!\.)\.$", "", text.strip()).strip()
    return text if keep_label else re.sub(r"^\([A-J]\)\s?(?=\S)", "", text)


def _gold(text: str, question: str) -> Gold:
    """The most particular kind that reads the text."""
    particular = Date.read(text) or Clock.read(text, question) or Numeral.read(text)
    if particular:
        return particular
    if ":" in text and (ratio := Ratio.read(text)):
        return ratio
    if Digits.fits(text) or re.fullmatch(r"0\d{3,}", text):  # a code keeps its leading zeros
        return Digits(text)

    if forms := totals(text):
        return Value(forms[0], question)
    if re.search(r"\bor\b", text) and as_intervals(text) != text:
        return Relation(as_intervals(text))

    items, brackets = _items(text)
    is_phrase = _has_words(text) and not re.search("[,;]", text) and not re.match(r"[^a-zA-Z]|\w\W", text)
    if len(items) > 1 and not is_phrase:
        return Sequence(items, brackets, bool(brackets) or _order_counts(text, items, question), question)
    value = named(text)[1]
    if re.search(r"[=<>]|\\(?:[lg]eq?|neq?|[lg]t|cup)\b", value):
        return Relation(text)
    if _has_words(read_quantity(value).formula):
        return Words(text)
    return Value(items[0] if text.startswith(r"\{") and items else text, question)


def _order_counts(text: str, items: list[str], question: str) -> bool:
    """Of a bare list: if the question asks for an order, or else if the gold answer is not simply sorted."""
    if _ASKS_FOR_ORDER.search(question.lower()):
        return True
    if _ASKS_FOR_ALL.search(question.lower()) or re.search(r"[;=]|\\\{|\\pm|\b(?:and|or)\b", text):
        return False
    if all(item.replace(" ", "").isalpha() for item in items):
        return items != sorted(items)
    values = [number.value for number in map(read_number, items) if number]
    return len(values) == len(items) and values not in (sorted(values), sorted(values, reverse=True))


def _has_words(text: str) -> bool:
    """As opposed to variables. `H2O`, `C++` and `5 ft 3 in` count as words."""
    if re.search(r"[\\^_=*]", text):
        return False
    runs = re.findall(r"(?<![\w)])[^\W\d]+", text)
    if re.search(r"\w\s?[-+/]\s?\w", text):
        return any(is_word(run) and len(run) > 2 for run in runs)
    return any(map(is_word, runs)) or bool(re.search(rf"[+#]$|[A-Z]\d|\d\s?{UNIT_WORD}", text))


def _items(text: str) -> tuple[list[str], str]:
    """The items of a sequence, and the brackets around them. A set's braces do not count, and ± gives two items."""
    items, brackets = split_list(text), ""
    unnamed = re.sub(r"^[A-Z]'?(?=\()", "", sides(text)[-1])  # as in the point P(3, 2)
    enclosed = _BRACKETED.fullmatch(unnamed) if len(items) == 1 else None
    if enclosed and _is_balanced(enclosed["inside"]):
        is_set = "{" in enclosed["open"]
        inside = enclosed["inside"] if is_set or ", " in enclosed["inside"] else enclosed["inside"].replace(",", ", ")
        items = split_list(inside)
        brackets = "" if is_set or len(items) == 1 else enclosed["open"] + enclosed["close"]
    signed = [re.sub(r"\\pm\b\s?", sign, item) for item in items for sign in ("+-" if r"\pm" in item else "+")]
    return signed, brackets.replace(r"\langle\rangle", "()")


def _is_balanced(text: str) -> bool:
    depth = 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return False
    return depth == 0
