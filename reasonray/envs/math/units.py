"""Reads the words after a number: a scale such as "million", a unit of measure, or the name of what is counted."""

import re
from fractions import Fraction
from typing import NamedTuple

# For each dimension, the names of its units by their size, as a multiple of the first. Plurals need no entry.
_SIZES = {
    "length": {
        "1": "m meter metre",
        "1e-9": "nm nanometer nanometre",
        "0.001": "mm millimeter millimetre",
        "0.01": "cm centimeter centimetre",
        "0.1": "dm decimeter decimetre",
        "1000": "km kilometer kilometre",
        "0.0254": "in inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {
        "1": "g gram",
        "0.001": "mg milligram",
        "1000": "kg kilogram kilo",
        "1e6": "tonne",
        "28.349523125": "oz ounce",
        "453.59237": "lb pound £ gbp",  # a reply's "pounds" may be either
        "907184.74": "ton",
    },
    "time": {
        "1": "s sec second",
        "0.001": "ms millisecond",
        "60": "min minute",
        "3600": "h hr hour",
        "86400": "day",
        "604800": "week",
    },
    "calendar": {"1": "month", "12": "yr year", "120": "decade"},
    "volume": {
        "1": "L l liter litre",
        "0.001": "ml milliliter millilitre cc",
        "0.2365882365": "cup",
        "0.473176473": "pint",
        "0.946352946": "qt quart",
        "3.785411784": "gal gallon",
    },
    "money": {"1": "$ dollar usd", "0.01": "¢ cent"},
    "euros": {"1": "€ euro eur"},
    "yen": {"1": "¥ yen yuan"},
    "rupees": {"1": "₹ rupee"},
    "share": {"1": "% percent"},
    "degrees": {"1": "° deg degree"},
    "radians": {"1": "rad radian"},
    "kelvins": {"1": "K kelvin"},
    "force": {"1": "N newton", "1000": "kn"},
    "energy": {"1": "J joule", "1000": "kj kilojoule", "3600000": "kwh"},
    "power": {"1": "W watt", "1000": "kw kilowatt"},
    "voltage": {"1": "V volt"},
    "current": {"1": "A amp ampere"},
    "charge": {"1": "C coulomb"},
    "pressure": {"1": "pa pascal", "1000": "kpa"},
    "frequency": {"1": "hz hertz", "1000": "khz"},
    "resistance": {"1": "ohm"},
    "land": {"1": "hectare", "0.40468564224": "acre"},
    "data": {"1": "byte", "1e3": "kb kilobyte", "1e6": "mb megabyte", "1e9": "gb gigabyte", "1e12": "tb terabyte"},
    "amount": {"1": "mol mole"},
}
_UNITS = {
    name: (dimension, Fraction(size))
    for dimension, sizes in _SIZES.items()
    for size, names in sizes.items()
    for name in names.split()
}
_ABBREVIATED = {"mph": "mi/h", "kph": "km/h", "kmph": "km/h"}
SCALES = {
    "dozen": Fraction(12),
    "hundred": Fraction(100),
    "thousand": Fraction(10**3),
    "lakh": Fraction(10**5),
    "mil": Fraction(10**6),
    "bn": Fraction(10**9),
    "million": Fraction(10**6),
    "crore": Fraction(10**7),
    "billion": Fraction(10**9),
    "trillion": Fraction(10**12),
    "third": Fraction(1, 3),
    "fourth": Fraction(1, 4),
    "fifth": Fraction(1, 5),
    "tenth": Fraction(1, 10),
    "hundredth": Fraction(1, 100),
    "thousandth": Fraction(1, 1000),
}
CURRENCY = "[$€£¥₹]"

_UNIT_NAMES = [name for name in [*_UNITS, *_ABBREVIATED] if len(name) > 1 and name != "in"]
_LONGEST_FIRST = "|".join(sorted(_UNIT_NAMES, key=len, reverse=True))
UNIT_WORD = rf"(?:(?i:{_LONGEST_FIRST})s?|in(?!\s\w))(?![^\W\d])"  # "in" is a unit only where no word follows
_UNIT_LETTERS = "".join(name for name in _UNITS if len(name) == 1 and name.isalpha())
UNIT_LETTER = rf"[{_UNIT_LETTERS}](?![\w'-])"

# A fraction, such as "third", is a scale only in the plural.
_SCALE = "|".join(name + ("s" if size < 1 else "s?") for name, size in SCALES.items())
# One unit with its power: "km", "square feet" or "s^{-1}".
_TERM = rf"(?:(?:square|sq\.?|cubic)\s)?(?:{UNIT_WORD}|{UNIT_LETTER}|[%°¢]|{CURRENCY}(?!\d))(?:\^\{{?-?\d\}}?)?"
_TERM_PARTS = re.compile(
    r"(?P<adjective>square|sq\.?|cubic)?\s?(?P<name>[^\W\d]+|[%°¢$€£¥₹])\.?(?:\s?\^\{?(?P<exponent>-?\d)\}?)?"
)
# What joins the terms of "km/h", "miles per hour", "miles an hour", "N \cdot m" and "m s^{-1}".
_JOINER = r"\s?/\s?|\sper\s|\san\s(?=hour)|\s?\\cdot\s|\s(?=\w+\^)"
_MEASURE = rf"{_TERM}(?:(?:{_JOINER}){_TERM}){{0,3}}"
# The scales and the unit that follow a number. Each is optional, so this matches anywhere.
SUFFIX = re.compile(
    rf"(?P<scale>(?:\s?(?i:{_SCALE})\b){{0,3}})"
    r"(?:\s?(?P<degrees>°|degrees?\b)\s?(?P<temperature>(?i:c|f|celsius|fahrenheit)\b)"
    rf"|\s?(?P<measure>{_MEASURE}))?"
)
BRACKETED_UNIT = re.compile(rf"[^\S\n]\({_MEASURE}\)")  # as in "28 (ft)"
_TWO_MEASURES = re.compile(
    rf"(?P<count>\d{{1,9}})\s?(?P<large>{UNIT_WORD}|[hm])"  # "2 hours"
    rf"\s(?:and\s)?(?P<rest>\d{{1,9}})\s?(?P<small>{UNIT_WORD}|[gs])"  # " and 30 minutes"
)
_NOT_NOUNS = ("of", "per", "each", "total")


class Unit(NamedTuple):
    dimensions: frozenset[tuple[str, int]]  # each with its power
    size: Fraction


PERCENT = Unit(frozenset({("share", 1)}), Fraction(1))


class Suffix(NamedTuple):
    """The words after a number."""

    scales: list[str]  # keys of SCALES
    unit: Unit | None
    nouns: list[str]  # the other words


def read_suffix(text: str) -> Suffix:
    suffix = SUFFIX.match(text)
    assert suffix is not None
    scales = [word.removesuffix("s") for word in suffix["scale"].lower().split()]
    measure = suffix["degrees"] or suffix["measure"]
    rest = f"{suffix['temperature'] or ''} {text[suffix.end() :]}"  # as nouns, Celsius and Fahrenheit never convert
    nouns = [word for word in re.findall(r"[^\W\d]+", rest.casefold()) if word not in _NOT_NOUNS]
    return Suffix(scales, _read_unit(measure) if measure else None, nouns)


def in_single_units(text: str) -> list[str]:
    """`2 hours and 30 minutes` gives `150 minutes` and `5/2 hours`. A text of any other form gives nothing."""
    measures = _TWO_MEASURES.fullmatch(text)
    if not measures:
        return []
    large = _read_unit(measures["large"])
    small = _read_unit(measures["small"])
    rest = int(measures["rest"]) * small.size
    if large.dimensions != small.dimensions or rest >= large.size:
        return []
    total = int(measures["count"]) * large.size + rest
    return [f"{total / small.size} {measures['small']}", f"{total / large.size} {measures['large']}"]


def _read_unit(measure: str) -> Unit:
    measure = _ABBREVIATED.get(measure.lower(), measure).replace(r"\cdot", "")
    powers: dict[str, int] = {}
    size = Fraction(1)
    for index, part in enumerate(re.split(r"/|\sper\s|\san\s", measure)):
        if "money" in powers:  # a wage of "5 dollars an hour" is an answer of $5
            break
        is_denominator = index > 0
        for term in _TERM_PARTS.finditer(part):
            dimension, term_size = _dimension_and_size(term["name"])
            power = -_power(term) if is_denominator else _power(term)
            powers[dimension] = powers.get(dimension, 0) + power
            size *= term_size**power
    return Unit(frozenset(powers.items()), size)


def _dimension_and_size(name: str) -> tuple[str, Fraction]:
    """A name that is not known is a dimension of its own."""
    for spelling in (name, name.lower(), name.lower().removesuffix("s")):
        if spelling in _UNITS:
            return _UNITS[spelling]
    return name, Fraction(1)


def _power(term: re.Match[str]) -> int:
    if term["adjective"] is None:
        return int(term["exponent"] or 1)
    return 3 if term["adjective"] == "cubic" else 2
