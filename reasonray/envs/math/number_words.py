"""Turns numbers that are spelled out in English into digits."""

import re

_ONES = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
NUMBER_WORDS = {word: value for value, word in enumerate(["zero", *_ONES, *_TEENS])}
NUMBER_WORDS |= {word: 10 * tens for tens, word in enumerate(_TENS, start=2)}
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5}

_ANY_CASE = re.IGNORECASE | re.ASCII
_BELOW_10 = "|".join(_ONES)
_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})[\s-](?:{_BELOW_10})|{'|'.join(NUMBER_WORDS)})\b"
_BELOW_1000 = rf"{_BELOW_100}(?:\shundred\b(?:\s(?:and\s)?{_BELOW_100})?)?"
_WHOLE = re.compile(rf"\b{_BELOW_1000}(?:\sthousand\b(?:\s(?:and\s)?{_BELOW_1000})?)?", _ANY_CASE)
# "two thirds", where that ends a sentence or a box and is not the end of "three and one half".
_FRACTION = re.compile(
    rf"(?<!and )\b(?P<numerator>{_BELOW_10})[\s-](?P<denominator>{'|'.join(_DENOMINATORS)})s?(?=\s?(?:[.}}]|\Z))",
    _ANY_CASE,
)


def in_digits(text: str) -> str:
    """A number of one word is left as it is: the "one" of "a hard one" is no answer."""
    text = _FRACTION.sub(_fraction_in_digits, text)
    return _WHOLE.sub(_whole_in_digits, text)


def _fraction_in_digits(fraction: re.Match[str]) -> str:
    numerator = NUMBER_WORDS[fraction["numerator"].lower()]
    denominator = _DENOMINATORS[fraction["denominator"].lower()]
    return f"{numerator}/{denominator}"


def _whole_in_digits(number: re.Match[str]) -> str:
    if number[0].isalpha():
        return number[0]
    thousands = 0
    rest = 0
    for word in re.findall(r"\w+", number[0].lower()):
        if word == "thousand":
            thousands = rest
            rest = 0
        elif word == "hundred":
            rest *= 100
        else:
            rest += NUMBER_WORDS.get(word, 0)  # "and" adds nothing
    return str(1000 * thousands + rest)
