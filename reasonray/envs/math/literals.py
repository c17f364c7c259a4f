"""Gold answers that look like arithmetic or algebra, and are not: `10-12` is no difference, nor `no` a product."""

import contextlib
import re
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import Self

from reasonray.envs.answers.commitment import Answer, Reader, spans_of
from reasonray.envs.math.gold import Gold
from reasonray.envs.math.notation import respell, sides
from reasonray.envs.math.quantity import read_number, read_quantity

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"\b(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([/.])\d\d?\2\d{{4}}"
    rf"|(?:{_MONTH}\s{_DAY}|{_DAY}\s(?:of\s)?{_MONTH})(?:,?\s\d{{4}})?)\b",
    re.IGNORECASE,
)
_ENDS_CLAUSE = r"(?![^\S\n](?!(?:or|and|because|since)\b)\w)"  # as "no divisors" and "true that" do not
_LEAP_YEAR = "2000"  # stands in for a missing year, so that February 29 is a date


class Digits(Gold):
    """Whole numbers whose order is the answer: `2 3 1`, the range `10-12`, `3 R 2` or `1.2.3`."""

    def __init__(self, text: str) -> None:
        self._tokens = self._tokenize(text)

    @staticmethod
    def fits(text: str) -> bool:
        pattern = r"\d+(?:\s\d+)+|\d+(?:\.\d+)?(?:-\d+(?:\.\d+)?)+|\d+ R \d+|\d+(?:[./]\d+){2,}"
        return read_number(text) is None and re.fullmatch(pattern, text) is not None

    def accepts(self, answer: Answer) -> bool:
        joiner = "-" if "-" in self._tokens else " "  # as in "10 to 12" and "2, 3, 1"
        return super().accepts(answer) or (not answer.hedged and self.matches(joiner.join(answer.parts)))

    def matches(self, given: str) -> bool:
        return self._tokenize(read_quantity(sides(given)[-1]).formula) == self._tokens

    @staticmethod
    def _tokenize(text: str) -> list[str]:
        tokens = re.findall(r"\d+|[^\s,;()\[\]]", re.sub(r"\bto\b|--", "-", text))
        return [token.lstrip("0") or "0" for token in tokens] if "/" in tokens else tokens


@dataclass
class Numeral(Gold):
    """A number in a base. A reply may leave the base out, as it may a unit."""

    digits: str
    base: str

    @classmethod
    def read(cls, text: str) -> Self | None:
        found = re.fullmatch(r"[({]?\s?(-?(?=[A-F]*\d|[A-F]{2})[\dA-Fa-f.]+)\s?[)}]?_\{\s?(\d+)\s?\}", text)
        return cls(found[1].upper().lstrip("0"), found[2]) if found else None

    def matches(self, given: str) -> bool:
        last = sides(given)[-1]
        return self.read(last) == self or last.upper() == self.digits


@dataclass
class Ratio(Gold):
    terms: list[Fraction]

    @classmethod
    def read(cls, text: str) -> Self | None:
        numbers = [read_number(term.strip()) for term in re.split(r":|\bto\b", text)]
        return cls([number.value for number in numbers if number]) if len(numbers) > 1 and all(numbers) else None

    def accepts(self, answer: Answer) -> bool:
        return super().accepts(answer) or (not answer.hedged and self.matches(":".join(answer.parts)))

    def matches(self, given: str) -> bool:
        other = self.read(re.sub(r"^\\frac\{(\d+)\}\{(\d+)\}$|^(\d+)/(\d+)$", r"\1\3:\2\4", sides(given)[-1]))
        return other is not None and other._shares() == self._shares()

    def _shares(self) -> list[Fraction]:
        total = sum(map(abs, self.terms)) or 1
        return [term / total for term in self.terms]


@dataclass
class Clock(Gold):
    """A time of day or a duration. A reply may leave "p.m." out, as it may a unit."""

    hour: int
    seconds: int  # past the hour
    half: str | None  # "a" or "p"

    @classmethod
    def read(cls, text: str, question: str = "") -> Self | None:
        found = re.fullmatch(r"(\d\d?)(?=[:\s])(?::([0-5]\d))?(?::([0-5]\d))?(?:\s([ap])m)?", text.lower())
        if not found or re.search(r"\bratios?\b", question.lower()):
            return None
        return cls(int(found[1]), 60 * int(found[2] or 0) + int(found[3] or 0), found[4])

    def matches(self, given: str) -> bool:
        other = self.read(sides(given)[-1])
        if other is None or other.seconds != self.seconds:
            return False
        if other.half and self.half:
            return other == self
        return other.hour == self.hour or other._hour_of_day() == self._hour_of_day()

    def _hour_of_day(self) -> int:
        return self.hour % 12 + 12 * (self.half == "p") if self.half else self.hour


@dataclass
class Date(Gold):
    month: int
    day: int
    year: int | None

    reader = Reader(spans_of(_DATE), respell)

    @classmethod
    def read(cls, text: str) -> Self | None:
        """The order of 03/05/2024 is unknown, so that is no date."""
        text = re.sub(r"(?i)^\w+day,?\s|(?<=\d)\s?(-)\s?", r"\1", text)
        if not _DATE.fullmatch(text):
            return None
        fields = [field[:3] if field.isalpha() else field for field in re.findall(r"\d+|\b[a-zA-Z]{3,}", text)]
        has_year = len(fields) == 3
        readings = set()
        for form in ("%Y %m %d", "%b %d %Y", "%d %b %Y", "%m %d %Y", "%d %m %Y"):
            with contextlib.suppress(ValueError):
                readings.add(datetime.strptime(" ".join(fields if has_year else [*fields, _LEAP_YEAR]), form))
        if len(readings) != 1:
            return None
        date = readings.pop()
        return cls(date.month, date.day, date.year if has_year else None)

    def matches(self, given: str) -> bool:
        other = self.read(given)
        if other is None:
            return False
        return (other.month, other.day) == (self.month, self.day) and self.year in (None, other.year)


class Words(Gold):
    """A name or a phrase: the same words in the same order, whatever their case and punctuation."""

    # These frame an answer in a sentence, and so are no part of one, unless the gold answer has them.
    _FRAME = (
        r"(?:the|an?|it|it's|is|are|was|be|or|and|but|not|so|because|since|than|maybe|perhaps|possibly|probably|could"
        r"|might|may|also|either|answer|final|i|think|therefore|thus|isn't|don't|wait|actually)(?![\w'])"
    )
    _WORD = rf"(?!{_FRAME})\w[\w'+#-]*"
    # Where the answer is one of a few words, no other word of a sentence is an answer.
    _CLOSED_SETS = (
        rf"(?<!wait, )(?:yes|no){_ENDS_CLAUSE}",
        rf"(?:true|false){_ENDS_CLAUSE}",
        r"(?<!after )(?<!before )(?<!from )(?:mon|tues|wednes|thurs|fri|satur|sun)day",
    )

    def __init__(self, text: str) -> None:
        self._words = self._tokenize(text)
        own = r"[\s.,'-]*".join(map(re.escape, re.findall(r"\w+|[^\w\s.,'-]", text)))
        mention = rf"(?<![\w'])(?:{own}(?![\w'+#-]|[^\S\n]{self._WORD})|{self._WORD}(?:[^\S\n]{self._WORD})*)"
        for members in self._CLOSED_SETS:
            if re.fullmatch(members, text, re.IGNORECASE):
                mention = rf"\b(?:{members})(?![\w'-])"
        self.reader = Reader(spans_of(re.compile(mention, re.IGNORECASE)), respell)

    def matches(self, given: str) -> bool:
        return self._tokenize(given) == self._words

    @staticmethod
    def _tokenize(text: str) -> list[str]:
        words = re.findall(r"-?\d+(?:\.\d+)?|[^\W\d_]+|[^\s{}()'.,!_-]", re.sub(r"(?<=\w)-", " ", text.casefold()))
        if words[:1] == ["no"]:  # "no solutions" is "no solution"
            words[-1] = words[-1].removesuffix("s")
        return words[1:] if len(words) > 1 and words[0] in ("the", "a", "an") else words
