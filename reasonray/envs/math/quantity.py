"""A number or an expression, with the unit that it may have."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from reasonray.envs.answers.markup import TEXT_GAP
from reasonray.envs.math import algebra
from reasonray.envs.math.notation import is_word
from reasonray.envs.math.number_words import NAMES
from reasonray.envs.math.units import CURRENCY, PERCENT, SCALES, UNIT_LETTER, UNIT_WORD, Suffix, read_suffix

_DIGITS = r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,\s']\d{3}))+(?!\d)|\d{1,400})"
_DECIMAL = re.compile(
    rf"(?=\.?\d)(?P<whole>{_DIGITS})?(?:\.(?P<places>(?:\d{{3}}\s){{0,9}}\d{{0,400}}))?"
    r"(?:[eE](?P<exponent>[-+]?\d{1,3})|\s?(?:\\times|\\cdot|\*)\s?10\^\{(?P<power>[-+]?\d{1,3})\})?"
)
_FRACTION = re.compile(
    r"(?:(\d{1,99})(?:\s|(?=\\)))?(?:(\d{1,99})\s?/\s?(\d{1,99})|\\frac\{(\d{1,99})\}\{(\d{1,99})\})"
)
_REPEATING = re.compile(r"(\d{0,99})\.(\d{0,99})\\(?:overline|bar)\{(\d{1,99})\}")
_NAMED = re.compile(rf"(?:{'|'.join(NAMES)})\b", re.IGNORECASE | re.ASCII)
_MORE_THAN_A_NUMBER = re.compile(rf"\b(?:[A-Z][a-z]|(?:{'|'.join(NAMES)}|half|third|quarter|fourth|and|point)\b)")

# Where the words after a value may begin. The letter of `2h` or `2\pi h` is a variable, and that of `2 h` is not.
_WORDS_START = re.compile(
    rf"[%°¢€]|(?<=\d)(?:{UNIT_WORD}|(?:st|nd|rd|th)$)|\s(?={UNIT_WORD}|sq\b)|{TEXT_GAP}(?={UNIT_LETTER}|[^\W\d]{{2}})"
    rf"|(?P<after_number>\s(?=\(?\s?(?:{UNIT_LETTER}|(?P<word>(?:\w-)?[^\W\d]{{2,}}))))"
)
_ONLY_WORDS = re.compile(r"(?:[^\W\d]|[\s%°¢€()./'-]|\^\{-?\d\}|\\cdot)*")
_QUALIFIER = re.compile(
    r"\b(?:or|not|maybe|plus|minus|least|most|wrong|incorrect|negative|halves|squared|cubed|times \w+)\b"
)


class Number(NamedTuple):
    value: Fraction
    error: Fraction = Fraction(0)  # half of its last decimal place, if it has any

    def rounds(self, other: "Number") -> bool:
        return abs(self.value - other.value) <= self.error

    def equals(self, other: "Number") -> bool:
        """A decimal stands for what rounds to it only if it has six places and five significant digits."""
        precise = [n.error for n in (self, other) if n.error <= min(Fraction(5, 10**7), abs(n.value) / 20_000)]
        return abs(self.value - other.value) <= max(precise, default=0)

    def times(self, factor: Fraction) -> "Number":
        return Number(self.value * factor, self.error * factor)


@dataclass(frozen=True)
class Quantity:
    formula: str
    suffix: Suffix

    @property
    def is_plain(self) -> bool:
        return read_number(self.formula) is not None

    def number(self) -> Number | None:
        """Its value, if that is a real constant. A scale such as "million" is part of it."""
        number = read_number(self.formula)
        if number is None:
            value = algebra.value(self.formula)
            if value is None:
                return None
            number = Number(value)
        return number.times(math.prod((SCALES[scale] for scale in self.suffix.scales), start=Fraction(1)))

    def without_scales(self, named_in: str) -> "Quantity":
        scales = [scale for scale in self.suffix.scales if scale not in named_in.lower()]
        return replace(self, suffix=self.suffix._replace(scales=scales))

    def equals(self, other: "Quantity") -> bool:
        """Units count where both have one."""
        factors = _factors(self.suffix, other.suffix)
        if not (self.is_plain or other.is_plain) and factors[:1] == [1] and self.suffix.scales == other.suffix.scales:
            return algebra.equal(self.formula, other.formula)
        mine, theirs = self.number(), other.number()
        return bool(mine and theirs and any(mine.equals(theirs.times(factor)) for factor in factors))

    def restates(self, other: "Quantity") -> bool:
        """Whether it is the other, perhaps rounded, as in "1/3, or about 0.33"."""
        mine = read_number(self.formula) and self.number()
        theirs = other.number()
        if not mine or not theirs:
            return self.equals(other)
        return any(mine.rounds(theirs.times(factor)) for factor in _factors(self.suffix, other.suffix))


def read_quantity(text: str) -> Quantity:
    text = re.sub(r"^[({]\s?([^(){},]+?)\s?[)}]$|^\{(\\frac.*)\}$", r"\1\2", text)
    currency = re.match(rf"[-+]?\s?({CURRENCY})", text)
    text = re.sub(rf"{CURRENCY}\s?(?=[-.\d\\])", "", text)
    named = _NAMED.match(text)
    if named and not _MORE_THAN_A_NUMBER.search(text, named.end()):
        text = str(NAMES[named[0].lower()]) + text[named.end() :]
    formula, words = _parted(text)
    suffix = read_suffix(words)
    if currency and suffix.unit is None:
        suffix = suffix._replace(unit=read_suffix(currency[1]).unit)
    return Quantity(formula, suffix)


def read_number(text: str) -> Number | None:
    """A number that needs no algebra: a decimal, a fraction or a mixed number."""
    sign = -1 if text.startswith("-") else 1
    text = re.sub(r"^[-+]\s?", "", text)
    if decimal := _DECIMAL.fullmatch(text):
        whole, places = (re.sub(r"\D", "", decimal[part] or "") for part in ("whole", "places"))
        if len(whole + places) > 1000:
            return None
        last_place = Fraction(10) ** (int(decimal["exponent"] or decimal["power"] or 0) - len(places))
        value = int(whole + places) * last_place
        if len(places) > 14:  # a float as Python prints it, such as 0.30000000000000004
            return Number(sign * value, max(last_place / 2, value / 10**15))
        return Number(sign * value, last_place / 2 if places else Fraction(0))
    if fraction := _FRACTION.fullmatch(text):
        above, below = int(fraction[2] or fraction[4]), int(fraction[3] or fraction[5])
        return Number(sign * (int(fraction[1] or 0) + Fraction(above, below))) if below else None
    if repeating := _REPEATING.fullmatch(text):
        whole, places, period = repeating.groups()
        shifted = int(whole + places or 0) + Fraction(int(period), 10 ** len(period) - 1)
        return Number(sign * shifted / 10 ** len(places))
    return None


def _parted(text: str) -> tuple[str, str]:
    """The formula, and the words after it."""
    for start in _WORDS_START.finditer(text):
        formula, words = text[: start.start()].strip(), text[start.start() :]
        if not formula or not _ONLY_WORDS.fullmatch(words) or _QUALIFIER.search(words):
            continue
        is_noun = not start["word"] or is_word(start["word"]) or words.endswith(")")
        if not start["after_number"] or (is_noun and read_number(formula)):
            return formula, "" if words in ("st", "nd", "rd", "th") else words.replace("(", "").replace(")", "")
    return text, ""


def _factors(mine: Suffix, theirs: Suffix) -> list[Fraction]:
    """What a value with their words may be multiplied by, to be one with mine."""
    if mine.nouns and theirs.nouns and not _share_a_noun(mine.nouns, theirs.nouns):
        return []
    if mine.unit and theirs.unit:
        return [theirs.unit.size / mine.unit.size] if mine.unit.dimensions == theirs.unit.dimensions else []
    if (mine.unit and theirs.nouns) or (theirs.unit and mine.nouns):
        return []
    if PERCENT in (mine.unit, theirs.unit):  # a gold answer gives 50% as 50 or as 0.5
        return [Fraction(1), Fraction(100) if mine.unit else Fraction(1, 100)]
    return [Fraction(1)]


def _share_a_noun(mine: list[str], theirs: list[str]) -> bool:
    stems = [[re.sub("(ies|es|s|y|e)$", "", noun) or noun for noun in nouns] for nouns in (mine, theirs)]
    return any(one.startswith(other) or other.startswith(one) for one in stems[0] for other in stems[1])
