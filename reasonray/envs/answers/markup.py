"""A reply without its Markdown and LaTeX dressing, and its `\\boxed{}` parts."""

import re
import unicodedata
from typing import NamedTuple

# Stands where mathematics gave way to text, so that the m of `2\text{m}` is still known to be no variable.
# Patterns take it for a space.
TEXT_GAP = "\u00a0"

_WIDE = re.compile("[\uff01-\uff5e]")
_CHARACTERS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys('\u200b\ufeff\r`"\u201c\u201d', "")
    | {"\u2014": ", ", "\u2026": "...", "\u3002": ". ", TEXT_GAP: " "}
)
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:bf|it|rm|tt|sf)|mbox|operatorname|boldsymbol|underline|emph)\s*"
    r"\{((?:[^{}]++|\{[^{}]*+\})*+)\}(?=([\^_])?)"
)
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        # As in Pandoc, a dollar sign before a digit closes no formula: `$5 or $6` are two prices.
        (r"(?<!\\)\$((?:\\.|[^$\\\n]){1,300}+)\$(?!\d)", rf"{TEXT_GAP}\1{TEXT_GAP}"),
        (r"(?<!\\)\$(?!-?\.?\d)|(?<!\\)\\[][()]", TEXT_GAP),
        (r"\\(?:begin|end)\{(?:align|equation|gather)\w*\*?\}|&(?==)", " "),
        (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?|rm|bf)(?![a-zA-Z])|\\!\s*", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad)|~", " "),
        (r"\{,\}", ","),
        (r"\\([$%&#])", r"\1"),
        (r"(?<=[\w)])\*\*(?=-?\d|\()|(?<=\d) \*\* (?=\d)", "^"),
        (r"\*\*+|__+|(?<![\w)*])\*(?=\w)|(?<=[\w.])\*(?=[.,]|\s*$)", ""),
        (r"[^\S\n]{2,}|[^\S\n ]", lambda spaces: TEXT_GAP if TEXT_GAP in spaces[0] else " "),
        (rf"(?<!!){TEXT_GAP}(?=\n|\Z)", ""),  # after an exclamation mark, it shows that to be a factorial
        (r" ?\n\s*", lambda breaks: "\n\n" if breaks[0].count("\n") > 1 else "\n"),
    ]
]
_BOX_OR_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox|framebox)\s*\{)|\\(?:boxed|fbox)\s+(?P<bare>[^\s{$]+)|\\.|[{}]")


class Boxed(NamedTuple):
    start: int
    end: int
    content: str


def plain(text: str) -> str:
    """The words and the mathematics alone. Boxes stay."""
    text = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    text = unicodedata.normalize("NFC", text).translate(_CHARACTERS)
    for _ in range(2):  # as in \textbf{\text{B}}
        text = _STYLED.sub(lambda styled: TEXT_GAP + styled[1] + ("" if styled[2] else " "), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text.lstrip().rstrip(" \n")


def boxes(text: str) -> list[Boxed]:
    """In order. One that is empty, is never closed or holds another box is left out."""
    found: list[Boxed] = []
    opened: list[re.Match[str]] = []
    for token in _BOX_OR_BRACE.finditer(text):
        if token["bare"]:
            found.append(Boxed(token.start(), token.end(), token["bare"]))
        elif token["box"] or token[0] == "{":
            opened.append(token)
        elif token[0] == "}" and opened:
            opening = opened.pop()
            holds_box = found and found[-1].start > opening.start()
            if opening["box"] and not holds_box:
                found.append(Boxed(opening.start(), token.end(), text[opening.end() : token.start()].strip()))
    return [box for box in found if box.content]
