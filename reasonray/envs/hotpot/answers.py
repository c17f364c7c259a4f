"""Compares a short answer with the gold one, by exact match and by F1 over words, as HotpotQA does."""

import re
import string
import unicodedata
from collections import Counter

from reasonray.core.records import Outcome, Verdict

_ARTICLES = {"a", "an", "the"}
# Typographic dashes, quotes and the fraction slash, as their ASCII forms.
_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019\u201c\u201d\u2044", "----''\"\"/")
_BEFORE_SMALL_DIGIT = re.compile(r"(?<=[0-9])(?=[¼-¾⅐-⅞⁰¹²³⁴-⁹])")  # 3½ is not 31/2
_THOUSANDS_COMMA = r"(?<=\d),(?=\d{3}\b)"
_MEANINGFUL_MARK = (
    r"(?<=\d)[-+*^.,/:](?=\d)"  # within a number, a range or a score
    r"|(?<![\w.])-(?=\$?\.?\d)"  # a minus sign
    r"|(?<![\w.])\.(?=\d)"  # the point of .5
    r"|[<>](?= ?\d)"  # a bound, such as <5
    r"|(?<=[\w+])[+#](?![a-z])"  # in C++ or F#
    r"|(?:(?<=\b[a-z])|(?<=\bab))[-*](?![\w*])"  # in the grade A-, the blood group AB- or A*
)
_PUNCTUATION = re.compile(rf"{_THOUSANDS_COMMA}|(?P<meaningful>{_MEANINGFUL_MARK})|[{re.escape(string.punctuation)}]")


def grade(answer: str, gold_answer: str) -> Verdict:
    if not answer:
        return Verdict(0.0, Outcome.UNPARSED, "The answer is empty.")
    words = _normal_words(answer)
    gold_words = _normal_words(gold_answer)
    if words == gold_words:
        return Verdict(1.0, Outcome.CORRECT, "The answer is correct.", " ".join(words))
    # Neither the answer nor its F1 is quoted: a near miss would give the gold answer away.
    return Verdict(_f1(words, gold_words), Outcome.WRONG, "The answer is wrong.", " ".join(words))


def _normal_words(answer: str) -> list[str]:
    """HotpotQA's normal form, but for the marks and articles that carry meaning.

    An answer such as `The The` or `!!!` does not vanish either, to match any other that does.
    """
    text = _BEFORE_SMALL_DIGIT.sub(" ", answer)
    text = unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)
    words = _PUNCTUATION.sub(lambda mark: mark["meaningful"] or "", text).split()
    if not words:
        return answer.split()
    if set(words) <= _ARTICLES:
        return words
    *leading, last = words  # the last is no article, as in "vitamin A"
    return [word for word in leading if word not in _ARTICLES] + [last]


def _f1(words: list[str], gold_words: list[str]) -> float:
    no_partial_credit = (["yes"], ["no"], ["noanswer"])
    if words in no_partial_credit or gold_words in no_partial_credit:
        return 0.0
    num_shared = (Counter(words) & Counter(gold_words)).total()
    return 2 * num_shared / (len(words) + len(gold_words))
