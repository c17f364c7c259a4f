"""A quantity is a number or an expression with the words after it. This reads quantities, and compares them."""

import math
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from reasonray.envs.answers.markup import TEXT_GAP
from reasonray.envs.math import algebra
from reasonray.envs.math.notation import is_word
from reasonray.envs.math.number_words import NUMBER_WORDS
from reasonray.envs.math.numerals import Number, read_number
from reasonray.envs.math.units import CURRENCY, PERCENT, SCALES, UNIT_LETTER, UNIT_WORD, Suffix, read_suffix

_ENCLOSED = re.compile(r"^[({]\s?([^(){},]+?)\s?[)}]$|^\{(\\frac.*)\}$")  # `(42)` or `{\frac{1}{2}}`
_NUMBER_WORD = re.compile(rf"(?:{'|'.join(NUMBER_WORDS)})\b", re.IGNORECASE | re.ASCII)
# After a number word, a sign that it only begins a name or a longer number: "Three Rivers", "two and a half".
_MORE_THAN_A_NUMBER = re.compile(
    rf"\b(?:[A-Z][a-z]|(?:{'|'.join(NUMBER_WORDS)}|half|third|quarter|fourth|and|point)\b)"
)
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th")

# Where the words after a value may begin. The letter of `2h` or `2\pi h` is a variable, and that of `2 h` is not.
_WORDS_START = re.compile(
    r"[%°¢€]"
    rf"|(?<=\d)(?:{UNIT_WORD}|(?:{'|'.join(_ORDINAL_ENDINGS)})$)"  # 5km, 5th
    rf"|\s(?={UNIT_WORD}|sq\b)"  # 2\pi km
    rf"|{TEXT_GAP}(?={UNIT_LETTER}|[^\W\d]{{2}})"  # whatever was in \text{}
    rf"|(?P<after_number>\s(?=\(?\s?(?:{UNIT_LETTER}|(?P<word>(?:\w-)?[^\W\d]{{2,}}))))"  # 2 h, 9 (apples), 3 t-shirts
)
_ONLY_WORDS = re.compile(r"(?:[^\W\d]|[\s%°¢€()./'-]|\^\{-?\d\}|\\cdot)*")  # with the signs of units such as m/s^{2}
# Words that change what a value means, and so cannot be set aside as a noun can.
_QUALIFIER = re.compile(
    r"\b(?:or|not|maybe|plus|minus|least|most|wrong|incorrect|negative|halves|squared|cubed|times \w+)\b"
)


@dataclass(frozen=True)
class Quantity:
    formula: str
    suffix: Suffix

    @property
    def is_plain(self) -> bool:
        """Whether its formula is a number that needs no algebra."""
        return read_number(self.formula) is not None

    def number(self) -> Number | None:
        """Its value, if that is a real constant. A scale such as "million" is part of it."""
        number = read_number(self.formula)
        if number is None:
            value = algebra.value(self.formula)
            if value is None:
                return None
            number = Number(value)
        scale = math.prod((SCALES[word] for word in self.suffix.scales), start=Fraction(1))
        return number.times(scale)

    def without_scales(self, named_in: str) -> "Quantity":
        scales = [scale for scale in self.suffix.scales if scale not in named_in.lower()]
        return replace(self, suffix=self.suffix._replace(scales=scales))

    def without_nouns(self) -> "Quantity":
        return replace(self, suffix=self.suffix._replace(nouns=[]))

    def equals(self, other: "Quantity") -> bool:
        """Units count only where both have one."""
        factors = _conversion_factors(other.suffix, to=self.suffix)
        same_scale = factors[:1] == [1] and self.suffix.scales == other.suffix.scales
        if same_scale and not self.is_plain and not other.is_plain:
            return algebra.equal(self.formula, other.formula)
        number = self.number()
        other_number = other.number()
        if number is None or other_number is None:
            return False
        return any(number.equals(other_number.times(factor)) for factor in factors)

    def restates(self, other: "Quantity") -> bool:
        """Whether it is the other, perhaps rounded, as in "1/3, or about 0.33"."""
        number = self.number() if self.is_plain else None
        other_number = other.number()
        if number is None or other_number is None:
            return self.equals(other)
        factors = _conversion_factors(other.suffix, to=self.suffix)
        return any(number.rounds(other_number.times(factor)) for factor in factors)


def read_quantity(text: str) -> Quantity:
    """Any text is one: at worst, all of it is the formula."""
    text = _ENCLOSED.sub(r"\1\2", text)
    currency = re.match(rf"[-+]?\s?({CURRENCY})", text)
    text = re.sub(rf"{CURRENCY}\s?(?=[-.\d\\])", "", text)
    word = _NUMBER_WORD.match(text)
    if word and not _MORE_THAN_A_NUMBER.search(text, word.end()):
        text = str(NUMBER_WORDS[word[0].lower()]) + text[word.end() :]
    formula, words = _formula_and_words(text)
    suffix = read_suffix(words)
    if currency and suffix.unit is None:
        suffix = suffix._replace(unit=read_suffix(currency[1]).unit)
    return Quantity(formula, suffix)


def _formula_and_words(text: str) -> tuple[str, str]:
    for start in _WORDS_START.finditer(text):
        formula = text[: start.start()].strip()
        words = text[start.start() :]
        if not formula or not _ONLY_WORDS.fullmatch(words) or _QUALIFIER.search(words):
            continue
        if start["after_number"]:  # then the letters may be variables, as in `2 xy` or `x h`
            is_noun = not start["word"] or is_word(start["word"]) or words.endswith(")")
            if not is_noun or read_number(formula) is None:
                continue
        if words in _ORDINAL_ENDINGS:
            return formula, ""
        return formula, words.replace("(", "").replace(")", "")
    return text, ""


def _conversion_factors(source: Suffix, to: Suffix) -> list[Fraction]:
    """What a value may be multiplied by, to go from one suffix to another. Empty if they measure different things."""
    if source.nouns and to.nouns and not _share_a_noun(source.nouns, to.nouns):
        return []
    if source.unit and to.unit:
        return [source.unit.size / to.unit.size] if source.unit.dimensions == to.unit.dimensions else []
    if (source.unit and to.nouns) or (to.unit and source.nouns):
        return []
    # A bare number gives 50% as 50 or as 0.5.
    if to.unit == PERCENT:
        return [Fraction(1), Fraction(100)]
    if source.unit == PERCENT:
        return [Fraction(1), Fraction(1, 100)]
    return [Fraction(1)]


def _share_a_noun(nouns: list[str], others: list[str]) -> bool:
    stems = [_stem(noun) for noun in nouns]
    other_stems = [_stem(noun) for noun in others]
    return any(stem.startswith(other) or other.startswith(stem) for stem in stems for other in other_stems)


def _stem(noun: str) -> str:
    """What a noun's singular and its plural have in common."""
    return re.sub("(ies|es|s|y|e)$", "", noun) or noun
