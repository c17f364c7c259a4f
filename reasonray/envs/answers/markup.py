"""Strips Markdown and LaTeX styling from a reply, and finds its `\\boxed{}` parts."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

# Marks where mathematics gave way to text, so that the m of `2\text{m}` is still known not to be a variable.
# It is a no-break space, so patterns take it for white space.
TEXT_GAP = "\u00a0"

Replacement = str | Callable[[re.Match[str]], str]


class Rewrites:
    """Substitutions that are made in order. Each is a pattern and its replacement, as `re.sub` takes them."""

    def __init__(self, *rules: tuple[str, Replacement]) -> None:
        self._rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def apply(self, text: str) -> str:
        for pattern, replacement in self._rules:
            text = pattern.sub(replacement, text)
        return text


class Boxed(NamedTuple):
    start: int
    end: int
    content: str


def one_space(spaces: re.Match[str]) -> str:
    """The replacement for a run of spaces. A TEXT_GAP among them survives."""
    return TEXT_GAP if TEXT_GAP in spaces[0] else " "


def _one_break(breaks: re.Match[str]) -> str:
    return "\n\n" if breaks[0].count("\n") > 1 else "\n"


_FULL_WIDTH = re.compile("[\uff01-\uff5e]")  # the East Asian forms of ASCII's characters
_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")  # hyphens, short dashes and the minus sign
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys('\u200b\ufeff\r`"\u201c\u201d', "")  # invisible characters and quotation marks
    | {"\N{EM DASH}": ", ", "\N{HORIZONTAL ELLIPSIS}": "...", "\N{IDEOGRAPHIC FULL STOP}": ". ", TEXT_GAP: " "}
)
# A font command with its argument, as in `\text{cm}` or `\mathbf{42}`.
_STYLED = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:bf|it|rm|tt|sf)|mbox|operatorname|boldsymbol|underline|emph)\s*"
    r"\{(?P<content>(?:[^{}]++|\{[^{}]*+\})*+)\}"
    r"(?=(?P<script>[\^_])?)"  # as in `\text{cm}^2`
)
_MARKUP = Rewrites(
    # `$x$`. As in Pandoc, a dollar sign before a digit closes no formula: `$5 or $6` are two prices.
    (r"(?<!\\)\$((?:\\.|[^$\\\n]){1,300}+)\$(?!\d)", rf"{TEXT_GAP}\1{TEXT_GAP}"),
    # The other delimiters of formulas: `\(`, `\[` and any `$` that begins no price.
    (r"(?<!\\)\$(?!-?\.?\d)|(?<!\\)\\[][()]", TEXT_GAP),
    # Equation environments, and the `&` that aligns their lines.
    (r"\\(?:begin|end)\{(?:align|equation|gather)\w*\*?\}|&(?==)", " "),
    # Commands that only set a size or a font, and the negative space `\!`.
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?|rm|bf)(?![a-zA-Z])|\\!\s*", ""),
    (r"(?<!\\)\\(?:[,;: ]|q?quad)|~", " "),  # LaTeX's spaces
    (r"\{,\}", ","),  # as in `48{,}000`
    (r"\\([$%&#])", r"\1"),  # escaped characters
    (r"(?<=[\w)])\*\*(?=-?\d|\()|(?<=\d) \*\* (?=\d)", "^"),  # `2**3` is a power, and not bold
    (r"\*\*+|__+|(?<![\w)*])\*(?=\w)|(?<=[\w.])\*(?=[.,]|\s*$)", ""),  # bold and italics
    (r"[^\S\n]{2,}|[^\S\n ]", one_space),
    (rf"(?<!!){TEXT_GAP}(?=\n|\Z)", ""),  # at a line's end; after `!`, it stays to show that this is a factorial
    (r" ?\n\s*", _one_break),
)
_BOX_OR_BRACE = re.compile(
    r"(?P<box>\\(?:boxed|fbox|framebox)\s*\{)"
    r"|\\(?:boxed|fbox)\s+(?P<bare>[^\s{$]+)"  # `\boxed 42`, without braces
    r"|\\."  # an escaped brace opens and closes nothing
    r"|[{}]"
)


def plain(text: str) -> str:
    """The words and the mathematics alone. Boxes stay."""
    text = _FULL_WIDTH.sub(lambda character: unicodedata.normalize("NFKC", character[0]), text)
    text = unicodedata.normalize("NFC", text).translate(_PUNCTUATION)
    for _ in range(2):  # styles nest, as in \textbf{\text{B}}
        text = _STYLED.sub(_unstyled, text)
    return _MARKUP.apply(text).lstrip().rstrip(" \n")


def boxes(text: str) -> list[Boxed]:
    """The boxes of a text, in order. One that is empty, is never closed or holds another box is left out."""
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
                content = text[opening.end() : token.start()].strip()
                found.append(Boxed(opening.start(), token.end(), content))
    return [box for box in found if box.content]


def _unstyled(styled: re.Match[str]) -> str:
    space = "" if styled["script"] else " "
    return TEXT_GAP + styled["content"] + space
