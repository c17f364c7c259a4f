"""Puts mathematics in one LaTeX spelling, whether it was typed in LaTeX, Unicode, ASCII or words."""

import re
import unicodedata

from reasonray.envs.answers.markup import TEXT_GAP, Rewrites, one_space
from reasonray.envs.math.number_words import in_digits
from reasonray.envs.math.units import CURRENCY, UNIT_WORD

_SYMBOLS = str.maketrans(
    {
        "\N{MULTIPLICATION SIGN}": r" \times ",
        "\N{MIDDLE DOT}": r" \cdot ",
        "\N{DOT OPERATOR}": r" \cdot ",
        "\N{DIVISION SIGN}": "/",
        "\N{FRACTION SLASH}": "/",
        "\N{GREEK SMALL LETTER PI}": r"\pi ",
        "\N{GREEK SMALL LETTER ALPHA}": r"\alpha ",
        "\N{GREEK SMALL LETTER BETA}": r"\beta ",
        "\N{GREEK SMALL LETTER LAMDA}": r"\lambda ",
        "\N{GREEK SMALL LETTER THETA}": r"\theta ",
        "\N{INFINITY}": r"\infty ",
        "\N{PLUS-MINUS SIGN}": r" \pm ",
        "\N{ALMOST EQUAL TO}": r" \approx ",
        "\N{NOT EQUAL TO}": r" \neq ",
        "\N{LESS-THAN OR EQUAL TO}": r" \le ",
        "\N{GREATER-THAN OR EQUAL TO}": r" \ge ",
        "\N{ELEMENT OF}": r" \in ",
        "\N{UNION}": r" \cup ",
        "\N{SQUARE ROOT}": "sqrt",
    }
)
_CURRENCY_CODES = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹"}
_SCALE_LETTERS = {"K": "thousand", "M": "million", "B": "billion"}  # only after a sum of money
_SMALL_DIGITS = re.compile("(?P<fraction>[¼-¾⅐-⅞])|(?P<raised>[⁰¹²³⁴-⁻]+)|[₀-₉]+")

# The order matters: a rule sees what those above it wrote.
_SPELLINGS = Rewrites(
    # LaTeX's synonyms
    (r"\\[dtc]frac", r"\\frac"),
    (r"(?<=\{)([^{}]{1,40}?)\s?\\over\b\s?([^{}]{1,40})(?=\})", r"\\frac{\1}{\2}"),  # {1 \over 2}
    (r"(?<=\d)(?:\{:\}|\s?\\colon\s?)", ":"),  # 3{:}30
    (r"(?<=\d\.)(\d{0,9}?)(\d)\2{2,20}\s?(?:\.\.\.|\\[lc]?dots)", r"\1\\overline{\2}"),  # 0.1666...
    # Money and degrees
    (r"\b(USD|EUR|GBP|INR|Rs)\.?\s?(?=\d)", lambda code: _CURRENCY_CODES[code[1]]),
    (rf"({CURRENCY}[\d.]{{1,9}})([kKMB])\b", lambda amount: f"{amount[1]} {_SCALE_LETTERS[amount[2].upper()]}"),  # $5k
    (r"\s?\^\s?(?:\\circ|\{\s?\\circ\s?\})|\\degree", "°"),
    # ASCII
    (r"(?<=\s)!=|(?<=[a-z])!=", r"\\neq "),  # but not the factorial of 5!=120
    (r"<=", r"\\le "),
    (r">=", r"\\ge "),
    (r"\+/-", r"\\pm "),
    (r"(?<![\\a-zA-Z])(pi|sqrt|sin|cos|tan|ln|log(?=[(_]))(?![a-zA-Z])", r"\\\1"),
    # Braces around arguments: \sqrt(x), \sqrt2, 2^10, 101_2 and \frac12
    (r"\\sqrt\s?\(((?:[^()]|\([^()]*\))*+)\)|\\sqrt\s?(\d+(?:\.\d+)?)", r"\\sqrt{\1\2}"),
    (r"\^\s?(-?\d+(?:\.\d+)?)", r"^{\1}"),
    (r"_(\d+)", r"_{\1}"),
    (r"\\frac\s?(\d)\s?(\d)", r"\\frac{\1}{\2}"),
    # Words and letters for symbols
    (r"(?<=\d)\s:\s(?=\d)", ":"),
    (r"\b[Ii]nfinity\b|(?<![\\\w])inf\b", r"\\infty"),
    (r"(?<=[)\]])\s?U\s?(?=[(\[])", r" \\cup "),  # (0, 1) U (2, 3)
    (r"(?<=\d)(?:\s[xX]\s(?=\d)|[xX](?=10\^)|\s(?:times|multiplied by)\s(?=\d))", r" \\times "),  # 6 x 7
    (r"(?<=\d)\splus\s(?=\d)", " + "),
    (r"(?<=\d)\s(?:over|divided by)\s(?=\d)", "/"),
    (rf"\b(?:[Nn]egative|[Mm]inus)\s(?={CURRENCY}?[\d\\])", "-"),
    (r"(?<=\d)\sand\s(?:a|one)[\s-]half\b", " 1/2"),
    (r"(?<=\d)\sand\s(?:a|one)[\s-]third\b", " 1/3"),
    (r"(?<=\d)\sand\s(?:a|one)[\s-](?:quarter|fourth)\b", " 1/4"),
    (r"(?<=\d)\sand\s(?=\d/\d)", " "),  # 3 and 1/2
    (r"(?<=\d)%\sof\s(?=\d+(?:\.?\Z|\s=))", r"/100 \\times "),  # 20% of 50 = 10
    (r"(?<=\d)\spoint\s(?=\d)", "."),
    (r"(?<=\d)\sto the power(?: of)?\s(-?\d+)", r"^{\1}"),
    (r"(?<=\d)\s*(?:\\Omega|\u03a9)", " ohm"),
    (r"(?<=\d)\ssquared\b", "^{2}"),
    (rf"(\s{UNIT_WORD})\ssquared\b", r"\1^{2}"),
    (r"(?<=\d)\scubed\b", "^{3}"),
    (r"(?<=\d)\sfactorial\b", f"!{TEXT_GAP}"),
    (r"\bsquare root of\s(\d+)", r"\\sqrt{\1}"),
    (r"(?<=\d),?\s?(?:(?:with\s)?(?:a\s)?remainder(?:\sof)?|[Rr])\s?(?=\d)", " R "),  # 3 with a remainder of 2
    (r"(?<=\d)\s\(?(?:in\s)?base[\s-](\d+)\)?", r"_{\1}"),  # 101 in base 2
    (r"\^\{\s?(st|nd|rd|th)\s?\}", r"\1"),  # 5^{th}
    # A unit that is written as a fraction: \frac{\text{m}}{\text{s}^2}
    (rf"\\frac\{{{TEXT_GAP}([a-zA-Z]+)\s?\}}\{{{TEXT_GAP}([a-zA-Z]+(?:\^\{{\d\}})?)\s?\}}", rf"{TEXT_GAP}\1/\2"),
    # Times of day
    (r"(:\d\d\}?)\sin the morning", r"\1 am"),
    (r"(:\d\d\}?)\sin the (?:afternoon|evening)", r"\1 pm"),
    (r"(?:(?<=\d)|(?<=:\d\d\}))\s?([AaPp])\.?\s?[Mm]\b(?:\.(?!\s[A-Z]))?", r" \1m"),  # 3 p.m.
    # Spacing
    (r"\s+([%°])", r"\1"),
    (r"[^\S\n]{2,}", one_space),
)


def respell(text: str) -> str:
    """Takes a text that has no markup."""
    text = in_digits(text)
    text = _SMALL_DIGITS.sub(_full_size, text)
    return _SPELLINGS.apply(text.translate(_SYMBOLS))


def _full_size(small: re.Match[str]) -> str:
    """Unicode's fraction, superscript or subscript in ordinary digits."""
    digits = unicodedata.normalize("NFKC", small[0]).replace("\N{MINUS SIGN}", "-")
    if small["fraction"]:
        return f" {digits}"
    return f"^{{{digits}}}" if small["raised"] else f"_{{{digits}}}"
