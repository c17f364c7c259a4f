"""The kinds of gold answer that only look like arithmetic or algebra: `10-12` is no difference, nor `no` a product.

A kind's `read` gives None for a text that is not of that kind.
"""

import contextlib
import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import Self

from reasonray.envs.answers.commitment import Answer, Reader
from reasonray.envs.answers.mentions import spans_of
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.notation import sides
from reasonray.envs.math.numerals import read_number
from reasonray.envs.math.quantity import read_quantity
from reasonray.envs.math.spelling import respell


class Digits(Gold):
    """Whole numbers whose order is the answer."""

    _FORMS = re.compile(
        r"\d+(?:\s\d+)+"  # 2 3 1
        r"|\d+(?:\.\d+)?(?:-\d+(?:\.\d+)?)+"  # the range 10-12
        r"|\d+ R \d+"  # a quotient and its remainder
        r"|\d+(?:[./]\d+){2,}"  # 1.2.3 or 03/05/2024
    )

    def __init__(self, text: str) -> None:
        self._tokens = self._tokenize(text)

    @classmethod
    def fits(cls, text: str) -> bool:
        return read_number(text) is None and cls._FORMS.fullmatch(text) is not None

    def accepts(self, answer: Answer) -> bool:
        joiner = "-" if "-" in self._tokens else " "  # "10 to 12" and "2, 3, 1" are read as several parts
        return super().accepts(answer) or (not answer.hedged and self.matches(joiner.join(answer.parts)))

    def matches(self, given: str) -> bool:
        without_unit = read_quantity(sides(given)[-1]).formula
        return self._tokenize(without_unit) == self._tokens

    @staticmethod
    def _tokenize(text: str) -> list[str]:
        """The numbers and the signs between them, without commas and brackets."""
        text = re.sub(r"\bto\b|--", "-", text)
        tokens = re.findall(r"\d+|[^\s,;()\[\]]", text)
        if "/" in tokens:  # 03/05/2024 is 3/5/2024
            return [token.lstrip("0") or "0" for token in tokens]
        return tokens


@dataclass
class NumberInBase(Gold):
    """A number such as `1011_{2}` or `(FF)_{16}`. A reply may leave the base out, as it may a unit."""

    digits: str
    base: str

    _FORM = re.compile(
        r"[({]?\s?(?P<digits>-?(?=[A-F]*\d|[A-F]{2})[\dA-Fa-f.]+)\s?[)}]?"  # the A of `A_{2}` is a variable
        r"_\{\s?(?P<base>\d+)\s?\}"
    )

    @classmethod
    def read(cls, text: str) -> Self | None:
        number = cls._FORM.fullmatch(text)
        if not number:
            return None
        return cls(number["digits"].upper().lstrip("0"), number["base"])

    def matches(self, given: str) -> bool:
        last = sides(given)[-1]
        return self.read(last) == self or last.upper() == self.digits


@dataclass
class Ratio(Gold):
    """Such as `2:3`, which a reply may give as `4:6`, `2 to 3` or `2/3`."""

    terms: list[Fraction]

    _AS_FRACTION = re.compile(r"^\\frac\{(\d+)\}\{(\d+)\}$|^(\d+)/(\d+)$")

    @classmethod
    def read(cls, text: str) -> Self | None:
        numbers = [read_number(term.strip()) for term in re.split(r":|\bto\b", text)]
        if len(numbers) < 2 or None in numbers:
            return None
        return cls([number.value for number in numbers if number])

    def accepts(self, answer: Answer) -> bool:
        return super().accepts(answer) or (not answer.hedged and self.matches(":".join(answer.parts)))

    def matches(self, given: str) -> bool:
        with_colon = self._AS_FRACTION.sub(r"\1\3:\2\4", sides(given)[-1])
        other = self.read(with_colon)
        return other is not None and other._shares() == self._shares()

    def _shares(self) -> list[Fraction]:
        total = sum(map(abs, self.terms)) or 1
        return [term / total for term in self.terms]


@dataclass
class Clock(Gold):
    """A time of day or a duration: `3:30`, `1:05:20` or `3 pm`. A reply may leave "pm" out, as it may a unit."""

    hour: int
    seconds: int  # past the hour
    meridiem: str | None  # "am" or "pm"

    _FORM = re.compile(
        r"(?P<hour>\d\d?)(?=[:\s])(?::(?P<minute>[0-5]\d))?(?::(?P<second>[0-5]\d))?(?:\s(?P<meridiem>[ap]m))?"
    )

    @classmethod
    def read(cls, text: str, question: str = "") -> Self | None:
        time = cls._FORM.fullmatch(text.lower())
        if not time or re.search(r"\bratios?\b", question.lower()):
            return None
        seconds = 60 * int(time["minute"] or 0) + int(time["second"] or 0)
        return cls(int(time["hour"]), seconds, time["meridiem"])

    def matches(self, given: str) -> bool:
        other = self.read(sides(given)[-1])
        if other is None or other.seconds != self.seconds:
            return False
        if other.meridiem and self.meridiem:
            return other == self
        return other.hour == self.hour or other._hour_of_day() == self._hour_of_day()

    def _hour_of_day(self) -> int:
        """The hour on a 24-hour clock."""
        if self.meridiem is None:
            return self.hour
        return self.hour % 12 + (12 if self.meridiem == "pm" else 0)


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"\b(?:\d{4}([-/.])\d\d?\1\d\d?"  # 2024-03-25
    r"|\d\d?([/.])\d\d?\2\d{4}"  # 25/03/2024
    rf"|(?:{_MONTH}\s{_DAY}|{_DAY}\s(?:of\s)?{_MONTH})(?:,?\s\d{{4}})?)\b",  # March 25, or 25th of March 2024
    re.IGNORECASE,
)
_WEEKDAY_OR_SPACED_DASH = re.compile(r"(?i)^\w+day,?\s|(?<=\d)\s?(-)\s?")
_FIELD_ORDERS = ("%Y %m %d", "%b %d %Y", "%d %b %Y", "%m %d %Y", "%d %m %Y")
_LEAP_YEAR = "2000"  # stands in for a missing year, so that February 29 is a date


@dataclass
class Date(Gold):
    """A day of the year. A reply must give the year only if the gold answer has one."""

    month: int
    day: int
    year: int | None

    reader = Reader(spans_of(_DATE), respell)

    @classmethod
    def read(cls, text: str) -> Self | None:
        """A text with two readings, such as 03/05/2024, is no date."""
        text = _WEEKDAY_OR_SPACED_DASH.sub(r"\1", text)
        if not _DATE.fullmatch(text):
            return None
        fields = re.findall(r"\d+|\b[a-zA-Z]{3,}", text)
        fields = [field[:3] if field.isalpha() else field for field in fields]  # "Sept" becomes "Sep"
        has_year = len(fields) == 3
        if not has_year:
            fields.append(_LEAP_YEAR)
        readings = set()
        for order in _FIELD_ORDERS:
            with contextlib.suppress(ValueError):
                readings.add(datetime.strptime(" ".join(fields), order))
        if len(readings) != 1:
            return None
        date = readings.pop()
        return cls(date.month, date.day, date.year if has_year else None)

    def matches(self, given: str) -> bool:
        other = self.read(given)
        if other is None:
            return False
        return (other.month, other.day) == (self.month, self.day) and self.year in (None, other.year)


# These words frame an answer in a sentence, and so are no part of one, unless the gold answer has them.
_FRAMING_WORD = (
    r"(?:the|an?|it|it's|is|are|was|be|or|and|but|not|so|because|since|than|maybe|perhaps|possibly|probably|could"
    r"|might|may|also|either|answer|final|i|think|therefore|thus|isn't|don't|wait|actually)(?![\w'])"
)
_CONTENT_WORD = rf"(?!{_FRAMING_WORD})\w[\w'+#-]*"
_ENDS_CLAUSE = r"(?![^\S\n](?!(?:or|and|because|since)\b)\w)"  # as "no divisors" and "true that" do not
# Where the gold answer is in one of these sets, no other word of a sentence is an answer.
_CLOSED_SETS = (
    rf"(?<!wait, )(?:yes|no){_ENDS_CLAUSE}",
    rf"(?:true|false){_ENDS_CLAUSE}",
    r"(?<!after )(?<!before )(?<!from )(?:mon|tues|wednes|thurs|fri|satur|sun)day",
)


class Words(Gold):
    """A name or a phrase: the same words in the same order, whatever their case and punctuation."""

    # A number, a word, or a sign that matters, as those of "C++" do.
    _TOKEN = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d_]+|[^\s{}()'.,!_-]")

    def __init__(self, text: str) -> None:
        self._words = self._tokenize(text)
        mention = re.compile(self._mention_pattern(text), re.IGNORECASE)
        self.reader = Reader(spans_of(mention), respell)

    def matches(self, given: str) -> bool:
        return self._tokenize(given) == self._words

    @staticmethod
    def _mention_pattern(gold: str) -> str:
        """Matches a member of the gold answer's closed set, or else that answer itself or any run of content words."""
        for members in _CLOSED_SETS:
            if re.fullmatch(members, gold, re.IGNORECASE):
                return rf"\b(?:{members})(?![\w'-])"
        pieces = re.findall(r"\w+|[^\w\s.,'-]", gold)
        punctuated_anyhow = r"[\s.,'-]*".join(map(re.escape, pieces))
        gold_alone = rf"{punctuated_anyhow}(?![\w'+#-]|[^\S\n]{_CONTENT_WORD})"
        any_phrase = rf"{_CONTENT_WORD}(?:[^\S\n]{_CONTENT_WORD})*"
        return rf"(?<![\w'])(?:{gold_alone}|{any_phrase})"

    @classmethod
    def _tokenize(cls, text: str) -> list[str]:
        unhyphenated = re.sub(r"(?<=\w)-", " ", text.casefold())
        words = cls._TOKEN.findall(unhyphenated)
        if words[:1] == ["no"]:  # "no solutions" is "no solution"
            words[-1] = words[-1].removesuffix("s")
        if len(words) > 1 and words[0] in ("the", "a", "an"):
            return words[1:]
        return words
