"""Writes inequalities as intervals, so that `x < 1` can be compared with `(-\\infty, 1)`."""

import re

from reasonray.envs.math.notation import split_list

_SIGN = re.compile(r"\s?([<>]|\\[lg](?:eq?|t)(?![a-z]))\s?")  # <, \le, \leq, \lt and their mirror images
_VARIABLE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]\b")


def as_intervals(text: str) -> str:
    """Inequalities in one variable, such as `x < 1 or 2 < x < 5`, as a union. Any other text is returned as it is."""
    intervals = [_interval(item) for item in split_list(text)]
    variables = set(_VARIABLE.findall(text))
    if not intervals or not all(intervals) or len(variables) != 1 or re.search(r"\band\b", text):
        return text
    return r" \cup ".join(intervals)


def _interval(inequality: str) -> str:
    """The interval to which an inequality confines a lone variable. Any other text gives an empty string."""
    pieces = _SIGN.split(inequality)  # terms and signs alternate
    descends = [sign.startswith((">", r"\g")) for sign in pieces[1::2]]
    if len(set(descends)) != 1:  # no sign, or signs that face both ways
        return ""
    if descends[0]:
        pieces.reverse()

    # Supply the bound that `x < 5` or `2 < x` lacks.
    if _VARIABLE.fullmatch(pieces[0]):
        pieces = [r"-\infty", "<", *pieces]
    elif len(pieces) == 3:
        pieces += ["<", r"\infty"]
    if len(pieces) != 5 or not _VARIABLE.fullmatch(pieces[2]):
        return ""

    low, low_sign, _, high_sign, high = pieces
    opening = "[" if _allows_equal(low_sign) else "("
    closing = "]" if _allows_equal(high_sign) else ")"
    return f"{opening}{low}, {high}{closing}"


def _allows_equal(sign: str) -> bool:
    return sign.startswith((r"\le", r"\ge"))
