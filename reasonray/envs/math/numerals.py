"""Reads the numbers that need no algebra, exactly and with the precision that they were written to."""

import re
from fractions import Fraction
from typing import NamedTuple

_MAX_DIGITS = 1000
_FLOAT_PLACES = 15  # a decimal with so many is a float as Python prints it, such as 0.30000000000000004

# 1,234,567 or 12,34,567 or 1 234 567, or digits that are not grouped
_WHOLE_PART = r"(?:[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:[,\s']\d{3}))+(?!\d)|\d{1,400})"
_DECIMAL = re.compile(
    rf"(?=\.?\d)(?P<whole>{_WHOLE_PART})?"
    r"(?:\.(?P<places>(?:\d{3}\s){0,9}\d{0,400}))?"
    r"(?:[eE](?P<exponent>[-+]?\d{1,3})"  # 4.8e4
    r"|\s?(?:\\times|\\cdot|\*)\s?10\^\{(?P<power>[-+]?\d{1,3})\})?"  # 4.8 \times 10^{4}
)
_FRACTION = re.compile(
    r"(?:(?P<whole>\d{1,99})(?:\s|(?=\\)))?"  # of a mixed number, such as 3 1/2
    r"(?:(?P<top>\d{1,99})\s?/\s?(?P<bottom>\d{1,99})|\\frac\{(?P<frac_top>\d{1,99})\}\{(?P<frac_bottom>\d{1,99})\})"
)
_REPEATING = re.compile(r"(\d{0,99})\.(\d{0,99})\\(?:overline|bar)\{(\d{1,99})\}")  # 0.1\overline{6}


class Number(NamedTuple):
    value: Fraction
    error: Fraction = Fraction(0)  # half of its last decimal place, if it has any

    def rounds(self, other: "Number") -> bool:
        """Whether this is the other number, rounded to however few places this one has."""
        return abs(self.value - other.value) <= self.error

    def equals(self, other: "Number") -> bool:
        """A decimal stands for what rounds to it only if it has six places and five significant digits."""
        tolerance = max((number.error for number in (self, other) if number._is_precise()), default=0)
        return abs(self.value - other.value) <= tolerance

    def times(self, factor: Fraction) -> "Number":
        return Number(self.value * factor, self.error * factor)

    def _is_precise(self) -> bool:
        has_six_places = self.error <= Fraction(5, 10**7)
        has_five_digits = self.error <= abs(self.value) / 20_000
        return has_six_places and has_five_digits


def read_number(text: str) -> Number | None:
    """A decimal, a fraction or a mixed number, with its sign. Any other text gives None."""
    number = _unsigned(re.sub(r"^[-+]\s?", "", text))
    if number and text.startswith("-"):
        return Number(-number.value, number.error)
    return number


def _unsigned(text: str) -> Number | None:
    if decimal := _DECIMAL.fullmatch(text):
        return _decimal(decimal)
    if fraction := _FRACTION.fullmatch(text):
        numerator = int(fraction["top"] or fraction["frac_top"])
        denominator = int(fraction["bottom"] or fraction["frac_bottom"])
        if denominator == 0:
            return None
        return Number(int(fraction["whole"] or 0) + Fraction(numerator, denominator))
    if repeating := _REPEATING.fullmatch(text):
        whole, places, period = repeating.groups()
        shifted = int(whole + places or 0) + Fraction(int(period), 10 ** len(period) - 1)
        return Number(shifted / 10 ** len(places))
    return None


def _decimal(decimal: re.Match[str]) -> Number | None:
    whole = re.sub(r"\D", "", decimal["whole"] or "")
    places = re.sub(r"\D", "", decimal["places"] or "")
    if len(whole + places) > _MAX_DIGITS:
        return None
    exponent = int(decimal["exponent"] or decimal["power"] or 0)
    last_place = Fraction(10) ** (exponent - len(places))
    value = int(whole + places) * last_place
    if not places:
        return Number(value)
    if len(places) >= _FLOAT_PLACES:
        return Number(value, max(last_place / 2, value / 10**_FLOAT_PLACES))
    return Number(value, last_place / 2)
