"""Tells which kind a gold answer is of. The kinds that are made of several answers are here too."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Self

from reasonray.envs.answers.commitment import Answer
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.option_letters import Options, chosen_letters, written_options
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.intervals import as_intervals
from reasonray.envs.math.literals import Clock, Date, Digits, NumberInBase, Ratio, Words
from reasonray.envs.math.notation import is_word, sides, split_list
from reasonray.envs.math.numerals import read_number
from reasonray.envs.math.quantity import read_quantity
from reasonray.envs.math.spelling import respell
from reasonray.envs.math.units import UNIT_WORD, in_single_units
from reasonray.envs.math.values import Relation, Value, split_name

_ABOUT_OR_FULL_STOP = re.compile(r"^(?:about|approximately|\\approx|\\sim)\s?|(?<!\.)\.$")
_OPTION_LABEL = re.compile(r"^\([A-J]\)\s?(?=\S)")
_BRACKETED = re.compile(r"(?P<open>\\?\{|[(\[]|\\langle)(?P<inside>.*?)(?P<close>\\?\}|[)\]]|\\rangle)", re.DOTALL)
_POINT_NAME = re.compile(r"^[A-Z]'?(?=\()")  # the P of P(3, 2)
_RELATION_SIGN = re.compile(r"[=<>]|\\(?:[lg]eq?|neq?|[lg]t|cup)\b")
_CODE = re.compile(r"0\d{3,}")  # such as 0042, whose leading zeros count
# "In order" and "sort" ask for one. "In any order", "in order to" and "order does not matter" do not.
_ASKS_FOR_ORDER = re.compile(
    r"(?<!any )(?<!either )\border\b(?! to| does)|\b(?:sort|arrange|rank|sequence|respectively)\b"
)
_ASKS_FOR_ALL = re.compile(r"\b(?:all|solve|solutions|roots|zeros|(?:any|either) order)\b")
_WRITTEN_AS_SET = re.compile(r"[;=]|\\\{|\\pm|\b(?:and|or)\b")


@functools.lru_cache(maxsize=4096)
def read_gold(answer: str, question: str) -> Gold:
    text = _trimmed(respell(plain(answer)))
    return Letters.read(text, question) or _most_specific_kind(text, question)


def tidy(text: str) -> str:
    """A given answer without a closing full stop, a leading "about", or the option's letter of `(B) 4`."""
    return _OPTION_LABEL.sub("", _trimmed(text))


class Sequence(Gold):
    """Several answers: a list, a set, a tuple or an interval."""

    def __init__(self, items: list[str], brackets: str, ordered: bool, question: str) -> None:
        self._items = [_most_specific_kind(item, question) for item in items]
        self._brackets = brackets  # such as "(]"; a list or a set has none
        self._ordered = ordered
        self._has_names = len({split_name(item)[0] for item in items}) > 1  # as in `x = 1, y = 2`
        self.reader = replace(self._items[0].reader, num_values=len(items))

    def accepts(self, answer: Answer) -> bool:
        distinct = list(dict.fromkeys(answer.parts))
        if answer.hedged and self._brackets and len(distinct) > 1:  # "3 or -2" is no point
            return all(map(self.matches, answer.parts))
        return self.matches(", ".join(distinct)) or self.matches(", ".join(answer.parts))

    def matches(self, given: str) -> bool:
        items, brackets = _items_and_brackets(as_intervals(given) if self._brackets else given)
        if len(items) == 1 and re.fullmatch(r"[\d\s]+", given):
            items = given.split()
        if len(items) != len(self._items) or not self._allows(brackets):
            return False
        names = {split_name(item)[0] for item in items}
        if self._brackets and names == set("xyz"[: len(items)]):
            items.sort()  # `y = 2, x = 1` is the point (1, 2)
        if self._ordered or (self._has_names and "=" not in given):
            return all(gold.matches(item) for gold, item in zip(self._items, items, strict=True))
        return self._matches_in_any_order(items)

    def _allows(self, brackets: str) -> bool:
        """Whether a reply may put the items in these brackets."""
        may_be_interval = len(self._items) == 2
        if may_be_interval and (brackets or "()") != (self._brackets or "()"):
            return False
        is_set = not (self._brackets or self._has_names or self._ordered)
        return not (brackets and is_set)  # a pair is not two roots

    def _matches_in_any_order(self, items: list[str]) -> bool:
        unmatched = list(items)
        for gold in self._items:
            item = next((item for item in unmatched if gold.matches(item)), None)
            if item is None:
                return False
            unmatched.remove(item)
        return True


@dataclass
class Letters(Gold):
    """One or more of a question's options."""

    letters: list[str]
    options: Options

    @classmethod
    def read(cls, text: str, question: str) -> Self | None:
        options = written_options(question)
        labelled = re.fullmatch(r"\((?P<letter>[A-J])\)\s?(?P<text>.*)", text)  # as in `(B) 4`
        if labelled:
            letters = [labelled["letter"]]
        elif len(options) > 1:
            letters = split_list(text.upper())
        else:
            letters = split_list(text)  # with no options in the question, a small letter is a variable
        if not letters or not all(re.fullmatch("[A-J]", letter) for letter in letters):
            return None
        if len(letters) > 1 and _order_counts(text, letters, question):
            return None
        if not set(letters) <= set(options):  # the question does not list them, so only the letters are known
            options = dict.fromkeys("ABCDEFGHIJ" if max(letters) > "E" else "ABCDE", "")
            options[letters[0]] = labelled["text"] if labelled else ""
        return cls(sorted(letters), options)

    def find(self, reply: str) -> Answer | None:
        return chosen_letters(reply, self.options)

    def accepts(self, answer: Answer) -> bool:
        return not answer.hedged and self.matches("".join(answer.parts))

    def matches(self, given: str) -> bool:
        return list(given) == self.letters


def _trimmed(text: str) -> str:
    return _ABOUT_OR_FULL_STOP.sub("", text.strip()).strip()


def _most_specific_kind(text: str, question: str) -> Gold:
    if literal := _literal(text, question):
        return literal
    if totals := in_single_units(text):
        return Value(totals[0], question)
    if re.search(r"\bor\b", text) and as_intervals(text) != text:
        return Relation(as_intervals(text))

    items, brackets = _items_and_brackets(text)
    if len(items) > 1 and not _is_phrase(text):
        ordered = bool(brackets) or _order_counts(text, items, question)
        return Sequence(items, brackets, ordered, question)
    _, value = split_name(text)
    if _RELATION_SIGN.search(value):
        return Relation(text)
    if _has_words(read_quantity(value).formula):
        return Words(text)
    if text.startswith(r"\{") and items:  # a set of one value
        return Value(items[0], question)
    return Value(text, question)


def _literal(text: str, question: str) -> Gold | None:
    """The kind of a text that is made of numbers and yet is no arithmetic."""
    if literal := Date.read(text) or Clock.read(text, question) or NumberInBase.read(text):
        return literal
    ratio = Ratio.read(text) if ":" in text else None
    if ratio:
        return ratio
    return Digits(text) if Digits.fits(text) or _CODE.fullmatch(text) else None


def _order_counts(text: str, items: list[str], question: str) -> bool:
    """A bare list's order counts if the question asks for one, or else if the gold answer is not simply sorted."""
    if _ASKS_FOR_ORDER.search(question.lower()):
        return True
    if _ASKS_FOR_ALL.search(question.lower()) or _WRITTEN_AS_SET.search(text):
        return False
    if all(item.replace(" ", "").isalpha() for item in items):
        return items != sorted(items)
    values = [number.value for number in map(read_number, items) if number]
    return len(values) == len(items) and values not in (sorted(values), sorted(values, reverse=True))


def _is_phrase(text: str) -> bool:
    """Whether it is one name, such as "Trinidad and Tobago", and not a list, such as "x and y"."""
    starts_with_word = not re.match(r"[^a-zA-Z]|\w\W", text)
    return starts_with_word and _has_words(text) and not re.search("[,;]", text)


def _has_words(text: str) -> bool:
    """Whether its letters are words, and not variables. `H2O`, `C++` and `5 ft 3 in` count as words."""
    if re.search(r"[\\^_=*]", text):
        return False
    runs = re.findall(r"(?<![\w)])[^\W\d]+", text)  # of letters that follow no factor
    has_operator = re.search(r"\w\s?[-+/]\s?\w", text)
    if has_operator:
        return any(is_word(run) and len(run) > 2 for run in runs)
    return any(map(is_word, runs)) or bool(re.search(rf"[+#]$|[A-Z]\d|\d\s?{UNIT_WORD}", text))


def _items_and_brackets(text: str) -> tuple[list[str], str]:
    """The items of a sequence, and the brackets around them. A set's braces do not count, and ± gives two items."""
    items = split_list(text)
    brackets = ""
    enclosed = _BRACKETED.fullmatch(_POINT_NAME.sub("", sides(text)[-1]))
    if len(items) == 1 and enclosed and _is_balanced(enclosed["inside"]):
        is_set = "{" in enclosed["open"]
        inside = enclosed["inside"]
        if not is_set and ", " not in inside:
            inside = inside.replace(",", ", ")  # (1,200) is a pair
        items = split_list(inside)
        if not is_set and len(items) != 1:
            brackets = enclosed["open"] + enclosed["close"]
    items = [signed for item in items for signed in _with_each_sign(item)]
    return items, brackets.replace(r"\langle\rangle", "()")


def _with_each_sign(item: str) -> list[str]:
    if r"\pm" not in item:
        return [item]
    return [re.sub(r"\\pm\b\s?", sign, item) for sign in "+-"]


def _is_balanced(text: str) -> bool:
    depth = 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if depth < 0:
            return False
    return depth == 0
