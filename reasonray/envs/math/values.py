"""Gold answers that are one value or one relation."""

import re
from fractions import Fraction
from itertools import pairwise

from reasonray.envs.answers.commitment import Answer
from reasonray.envs.math import algebra
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.literals import Clock, Digits, Numeral
from reasonray.envs.math.notation import is_word, sides, split_list
from reasonray.envs.math.quantity import Quantity, read_quantity
from reasonray.envs.math.units import totals

_NAMED = re.compile(r"(?P<name>\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([a-z]\))?)\s?(?:=|\\in\b)\s?(?P<value>.+)", re.DOTALL)
_INEQUALITY = re.compile(r"\s?([<>]|\\[lg](?:eq?|t)(?![a-z]))\s?")


class Value(Gold):
    """A number, a quantity or an expression, perhaps with a name as in `x = 5`."""

    def __init__(self, text: str, question: str) -> None:
        self._text, self._question = text, question
        self._name, value = named(text)
        self._quantity = read_quantity(value)
        self._remarked = value.endswith(")")  # the noun of ASDiv's `9 (apples)` is a remark, which need not be repeated

    def accepts(self, answer: Answer) -> bool:
        if not answer.hedged and (forms := totals(" ".join(answer.parts))):
            return any(map(self.matches, forms))
        offered = [item for part in answer.parts for item in _offered_values(part)]
        if len(offered) == 1:
            return self.matches(offered[0])
        right = [final_quantity(item) for item in offered if self.matches(item)]
        return bool(right) and all(final_quantity(item).restates(right[0]) for item in offered)

    def matches(self, given: str) -> bool:
        name, _ = named(given)
        if self._name and "=" in given and not _same_name(self._name, name):
            return algebra.equal(self._text, given)  # the same equation, arranged in another way
        *steps, last = [read_quantity(self._in_gold_form(side)) for side in sides(given)]
        if self._equals(last):
            return True
        # In `1/3 = 0.33`, the last side only rounds the answer.
        return bool(steps) and last.is_plain and self._equals(steps[-1]) and last.restates(steps[-1])

    def _in_gold_form(self, side: str) -> str:
        """A ratio, a range or a number in another base is no arithmetic, unless the task makes it so."""
        if ":" in side:
            is_fraction = side.count(":") == 1 and re.search("/|frac", self._text)
            return side.replace(":", "/") if is_fraction and not Clock.read(side, self._question) else ""
        based = Numeral.read(side)
        if based and (based.base == "10" or re.search(r"\bbase|binary|octal|_\{?\d", self._question)):
            return based.digits
        return "" if based or Digits.fits(side) else side

    def _equals(self, given: Quantity) -> bool:
        gold = self._quantity
        if self._remarked:
            gold, given = (Quantity(q.formula, q.suffix._replace(nouns=[])) for q in (gold, given))
        # "How many dozen?" takes 7 dozen for 7.
        return gold.equals(given) or (bool(given.suffix.scales) and gold.equals(given.without_scales(self._question)))


class Relation(Gold):
    """An equation, an inequality or a union of intervals."""

    def __init__(self, text: str) -> None:
        self._text = text

    def accepts(self, answer: Answer) -> bool:
        is_union = answer.hedged and r"\cup" in self._text  # whose "or" is no hedge
        return super().accepts(answer) or (is_union and self.matches(" or ".join(answer.parts)))

    def matches(self, given: str) -> bool:
        if r"\cup" in self._text:
            return algebra.equal(named(self._text)[1], named(as_intervals(given))[1])
        return algebra.equal(self._text, given)


def final_quantity(text: str) -> Quantity:
    return read_quantity(sides(text)[-1])


def is_false_equation(text: str) -> bool:
    """Whether it calls two numbers equal that differ by more than rounding."""
    if re.search(r"[:_]|mod", text) or len(split_list(text)) > 1:
        return False
    for left, right in pairwise(map(read_quantity, sides(text))):
        one, other = left.number(), right.number()
        if not one or not other or left.suffix.nouns or (left.suffix.unit and not right.suffix.unit):
            continue
        if r"\approx" in text and abs(one.value - other.value) < max(Fraction(1), abs(one.value) / 4):
            continue
        if not (right.restates(left) or left.restates(right)):
            return True
    return False


def as_intervals(text: str) -> str:
    """Inequalities in one variable, such as `x < 1 or 2 < x < 5`, as a union. Any other text is returned as it is."""
    intervals = [_interval(item) for item in split_list(text)]
    variables = set(re.findall(r"(?<![\\a-zA-Z])[a-zA-Z]\b", text))
    if not intervals or not all(intervals) or len(variables) != 1 or re.search(r"\band\b", text):
        return text
    return r" \cup ".join(intervals)


def _interval(inequality: str) -> str:
    """Empty if the text is no bound on a lone variable."""
    pieces = _INEQUALITY.split(inequality)
    descending = {sign[0] == ">" or "g" in sign for sign in pieces[1::2]}
    if len(descending) != 1:
        return ""
    if descending.pop():
        pieces.reverse()
    if re.fullmatch("[a-zA-Z]", pieces[0]):
        pieces = [r"-\infty", "<", *pieces]
    elif len(pieces) == 3:
        pieces += ["<", r"\infty"]
    if len(pieces) != 5 or not re.fullmatch("[a-zA-Z]", pieces[2]):
        return ""
    low, low_sign, _, high_sign, high = pieces
    return f"{'[' if 'e' in low_sign else '('}{low}, {high}{']' if 'e' in high_sign else ')'}"


def _same_name(gold: str, given: str) -> bool:
    """A reply may number the values of x, and may call y a function of x."""
    return gold in (given, given.partition("_")[0]) or {gold, given} == {"y", "f(x)"}


def _offered_values(text: str) -> list[str]:
    """The "and" of "42 boys and girls" offers no second value."""
    first, *others = split_list(text) or [text]
    return [text] if all(other.isalpha() and is_word(other) for other in others) else [first, *others]


def named(text: str) -> tuple[str, str]:
    """The two sides of `x = 5`. Any other text has no name."""
    found = _NAMED.fullmatch(text)
    return (found["name"], found["value"]) if found else ("", text)
