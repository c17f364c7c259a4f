"""The kinds of gold answer that are one value or one relation."""

import re
from fractions import Fraction
from itertools import pairwise

from reasonray.envs.answers.commitment import Answer
from reasonray.envs.math import algebra
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.intervals import as_intervals
from reasonray.envs.math.literals import Clock, Digits, NumberInBase
from reasonray.envs.math.notation import is_word, sides, split_list
from reasonray.envs.math.quantity import Quantity, read_quantity
from reasonray.envs.math.units import in_single_units

# `x = 5`, `x_{1} = 5`, `f(x) = 2x` or `\theta \in [0, 1]`
_NAMED = re.compile(r"(?P<name>\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([a-z]\))?)\s?(?:=|\\in\b)\s?(?P<value>.+)", re.DOTALL)
_MENTIONS_A_BASE = re.compile(r"\bbase|binary|octal|_\{?\d")


class Value(Gold):
    """A number, a quantity or an expression, perhaps with a name as in `x = 5`."""

    def __init__(self, text: str, question: str) -> None:
        self._text = text
        self._question = question
        self._name, value = split_name(text)
        self._quantity = read_quantity(value)
        self._ignores_nouns = value.endswith(")")  # the noun of ASDiv's `9 (apples)` is only a remark

    def accepts(self, answer: Answer) -> bool:
        """A reply may offer several values, if one is right and the others restate it."""
        if not answer.hedged:
            totals = in_single_units(" ".join(answer.parts))
            if totals:
                return any(map(self.matches, totals))
        offered = [item for part in answer.parts for item in _offered_values(part)]
        if len(offered) == 1:
            return self.matches(offered[0])
        matching = [final_quantity(item) for item in offered if self.matches(item)]
        return bool(matching) and all(final_quantity(item).restates(matching[0]) for item in offered)

    def matches(self, given: str) -> bool:
        name, _ = split_name(given)
        if self._name and "=" in given and not _same_name(self._name, name):
            return algebra.equal(self._text, given)  # the same equation, arranged in another way
        *earlier, last = [read_quantity(self._as_arithmetic(side)) for side in sides(given)]
        if self._equals(last):
            return True
        # In `1/3 = 0.33`, the last side only rounds the answer.
        return bool(earlier) and last.is_plain and self._equals(earlier[-1]) and last.restates(earlier[-1])

    def _as_arithmetic(self, side: str) -> str:
        """A ratio, a range or a number in another base gives an empty string, unless the task makes it arithmetic."""
        if ":" in side:
            is_fraction = side.count(":") == 1 and re.search("/|frac", self._text)
            if is_fraction and not Clock.read(side, self._question):
                return side.replace(":", "/")
            return ""
        if in_base := NumberInBase.read(side):
            is_expected = in_base.base == "10" or _MENTIONS_A_BASE.search(self._question)
            return in_base.digits if is_expected else ""
        return "" if Digits.fits(side) else side

    def _equals(self, given: Quantity) -> bool:
        gold = self._quantity
        if self._ignores_nouns:
            gold = gold.without_nouns()
            given = given.without_nouns()
        if gold.equals(given):
            return True
        # "How many dozen?" takes 7 dozen for 7.
        return bool(given.suffix.scales) and gold.equals(given.without_scales(named_in=self._question))


class Relation(Gold):
    """An equation, an inequality or a union of intervals."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._is_union = r"\cup" in text

    def accepts(self, answer: Answer) -> bool:
        if super().accepts(answer):
            return True
        # The "or" of "x < 1 or x > 2" is no hedge.
        return self._is_union and answer.hedged and self.matches(" or ".join(answer.parts))

    def matches(self, given: str) -> bool:
        if not self._is_union:
            return algebra.equal(self._text, given)
        _, gold_union = split_name(self._text)
        _, given_union = split_name(as_intervals(given))
        return algebra.equal(gold_union, given_union)


def split_name(text: str) -> tuple[str, str]:
    """The name and the value of `x = 5`. Any other text has an empty name."""
    named = _NAMED.fullmatch(text)
    return (named["name"], named["value"]) if named else ("", text)


def final_quantity(text: str) -> Quantity:
    """The last side of a chain of equations."""
    return read_quantity(sides(text)[-1])


def is_false_equation(text: str) -> bool:
    """Whether it calls two numbers equal that differ by more than rounding."""
    if re.search(r"[:_]|mod", text) or len(split_list(text)) > 1:  # no ordinary equation
        return False
    quantities = map(read_quantity, sides(text))
    return any(_differ(left, right, approximate=r"\approx" in text) for left, right in pairwise(quantities))


def _differ(left: Quantity, right: Quantity, approximate: bool) -> bool:
    left_number = left.number()
    right_number = right.number()
    if left_number is None or right_number is None:
        return False
    if left.suffix.nouns or (left.suffix.unit and not right.suffix.unit):  # as in "3 boxes = 12"
        return False
    leeway = max(Fraction(1), abs(left_number.value) / 4)
    if approximate and abs(left_number.value - right_number.value) < leeway:
        return False
    return not (right.restates(left) or left.restates(right))


def _same_name(gold: str, given: str) -> bool:
    """A reply may number the values of x, and may call y a function of x."""
    return gold in (given, given.partition("_")[0]) or {gold, given} == {"y", "f(x)"}


def _offered_values(text: str) -> list[str]:
    """The items of a list. The "and" of "42 boys and girls" offers no second value."""
    items = split_list(text)
    if all(item.isalpha() and is_word(item) for item in items[1:]):
        return [text]
    return items
