"""One spelling for mathematics, however it was typed, and where it stands in a sentence."""

import re
import unicodedata
from collections.abc import Iterator

from reasonray.envs.answers.markup import TEXT_GAP
from reasonray.envs.math.number_words import in_digits
from reasonray.envs.math.units import CURRENCY, SUFFIX, UNIT_WORD

_SYMBOLS = str.maketrans(
    {
        "\u00d7": r" \times ",
        "\u00b7": r" \cdot ",
        "\u22c5": r" \cdot ",
        "\u00f7": "/",
        "\u2044": "/",
        "\u03c0": r"\pi ",
        "\u03b1": r"\alpha ",
        "\u03b2": r"\beta ",
        "\u03bb": r"\lambda ",
        "\u03b8": r"\theta ",
        "\u221e": r"\infty ",
        "\u00b1": r" \pm ",
        "\u2248": r" \approx ",
        "\u2260": r" \neq ",
        "\u2264": r" \le ",
        "\u2265": r" \ge ",
        "\u2208": r" \in ",
        "\u222a": r" \cup ",
        "\u221a": "sqrt",
    }
)
_CURRENCY_CODES = {"USD": "$", "EUR": "€", "GBP": "£", "INR": "₹", "Rs": "₹"}
_SCALE_LETTERS = {"K": "thousand", "M": "million", "B": "billion"}  # only after a sum of money
_SMALL_DIGITS = re.compile("(?P<fraction>[¼-¾⅐-⅞])|(?P<raised>[⁰¹²³⁴-⁻]+)|[₀-₉]+")
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\[dtc]frac", r"\\frac"),
        (r"(?<=\{)([^{}]{1,40}?)\s?\\over\b\s?([^{}]{1,40})(?=\})", r"\\frac{\1}{\2}"),
        (r"(?<=\d)(?:\{:\}|\s?\\colon\s?)", ":"),
        (r"(?<=\d\.)(\d{0,9}?)(\d)\2{2,20}\s?(?:\.\.\.|\\[lc]?dots)", r"\1\\overline{\2}"),
        (r"\b(USD|EUR|GBP|INR|Rs)\.?\s?(?=\d)", lambda code: _CURRENCY_CODES[code[1]]),
        (rf"({CURRENCY}[\d.]{{1,9}})([kKMB])\b", lambda amount: f"{amount[1]} {_SCALE_LETTERS[amount[2].upper()]}"),
        (r"\s?\^\s?(?:\\circ|\{\s?\\circ\s?\})|\\degree", "°"),
        (r"(?<=\s)!=|(?<=[a-z])!=", r"\\neq "),
        (r"<=", r"\\le "),
        (r">=", r"\\ge "),
        (r"\+/-", r"\\pm "),
        (r"(?<![\\a-zA-Z])(pi|sqrt|sin|cos|tan|ln|log(?=[(_]))(?![a-zA-Z])", r"\\\1"),
        (r"\\sqrt\s?\(((?:[^()]|\([^()]*\))*+)\)|\\sqrt\s?(\d+(?:\.\d+)?)", r"\\sqrt{\1\2}"),
        (r"\^\s?(-?\d+(?:\.\d+)?)", r"^{\1}"),
        (r"_(\d+)", r"_{\1}"),
        (r"\\frac\s?(\d)\s?(\d)", r"\\frac{\1}{\2}"),
        (r"(?<=\d)\s:\s(?=\d)", ":"),
        (r"\b[Ii]nfinity\b|(?<![\\\w])inf\b", r"\\infty"),
        (r"(?<=[)\]])\s?U\s?(?=[(\[])", r" \\cup "),
        (r"(?<=\d)(?:\s[xX]\s(?=\d)|[xX](?=10\^)|\s(?:times|multiplied by)\s(?=\d))", r" \\times "),
        (r"(?<=\d)\splus\s(?=\d)", " + "),
        (r"(?<=\d)\s(?:over|divided by)\s(?=\d)", "/"),
        (rf"\b(?:[Nn]egative|[Mm]inus)\s(?={CURRENCY}?[\d\\])", "-"),
        (r"(?<=\d)\sand\s(?:a|one)[\s-]half\b", " 1/2"),
        (r"(?<=\d)\sand\s(?:a|one)[\s-]third\b", " 1/3"),
        (r"(?<=\d)\sand\s(?:a|one)[\s-](?:quarter|fourth)\b", " 1/4"),
        (r"(?<=\d)\sand\s(?=\d/\d)", " "),
        (r"(?<=\d)%\sof\s(?=\d+(?:\.?\Z|\s=))", r"/100 \\times "),
        (r"(?<=\d)\spoint\s(?=\d)", "."),
        (r"(?<=\d)\sto the power(?: of)?\s(-?\d+)", r"^{\1}"),
        (r"(?<=\d)\s*(?:\\Omega|\u03a9)", " ohm"),
        (r"(?<=\d)\ssquared\b", "^{2}"),
        (rf"(\s{UNIT_WORD})\ssquared\b", r"\1^{2}"),
        (r"(?<=\d)\scubed\b", "^{3}"),
        (r"(?<=\d)\sfactorial\b", f"!{TEXT_GAP}"),
        (r"\bsquare root of\s(\d+)", r"\\sqrt{\1}"),
        (r"(?<=\d),?\s?(?:(?:with\s)?(?:a\s)?remainder(?:\sof)?|[Rr])\s?(?=\d)", " R "),
        (r"(?<=\d)\s\(?(?:in\s)?base[\s-](\d+)\)?", r"_{\1}"),
        (r"\^\{\s?(st|nd|rd|th)\s?\}", r"\1"),
        (rf"\\frac\{{{TEXT_GAP}([a-zA-Z]+)\s?\}}\{{{TEXT_GAP}([a-zA-Z]+(?:\^\{{\d\}})?)\s?\}}", rf"{TEXT_GAP}\1/\2"),
        (r"(:\d\d\}?)\sin the morning", r"\1 am"),
        (r"(:\d\d\}?)\sin the (?:afternoon|evening)", r"\1 pm"),
        (r"(?:(?<=\d)|(?<=:\d\d\}))\s?([AaPp])\.?\s?[Mm]\b(?:\.(?!\s[A-Z]))?", r" \1m"),
        (r"\s+([%°])", r"\1"),
        (r"[^\S\n]{2,}", lambda spaces: TEXT_GAP if TEXT_GAP in spaces[0] else " "),
    ]
]

_TOKEN = (
    r"\\begin\{[a-zA-Z]*matrix\}[^\ufffc]{0,400}?\\end\{\w+\}|\\[a-zA-Z]+"
    r"|(?:\d++(?:(?:,\d\d){0,9}[,']\d{3}(?!\d)|[.:]\d++|\.(?=\\))*+|(?<![\w.])\.\d++)(?:\s[AaPp]m\b)?"
    rf"|(?<=[\d}})])(?!{UNIT_WORD})[a-zA-Z]{{1,3}}(?![a-zA-Z])"  # as in 4ab
    r"|(?<=[-+*/^=(_])(?!or|if)[a-z]{1,2}\b|(?<=[-+*/=]\s)[aAI](?!\s?\w)"  # variables: after an operator, before, alone
    rf"|(?!i[nst]|[bh]e|[ts]o|o[fnr]|a[st]|by|\w?/?{UNIT_WORD})[a-zA-Z]{{1,2}}(?=[+*/^=_]|\s[-+=]\s|\))"
    rf"|(?![aAI])[a-zA-Z](?![\w']|-[a-z]{{2}}|\.[a-z]|/{UNIT_WORD})"
    rf"|[-+*/^=<>_|°%]|{CURRENCY}|!(?=[{TEXT_GAP})}}]|\s?[-+*/=\\])|\\\|"
)
_GROUP = "(?!)"
for _ in range(4):  # brackets within brackets
    _GROUP = rf"(?:\\?\{{|[(\[])(?:{_TOKEN}|[aAI]\b|[^\S\n]|[,;!]|{_GROUP}){{1,200}}+(?:\\?\}}|[)\]])"
# A bracket after a number and a space is a remark, as in "17 (12 + 5)".
_FORMULA = re.compile(rf"(?<![a-zA-Z\d_'])(?:{_TOKEN}|{_GROUP})(?:{_TOKEN}|{_GROUP}|(?!(?<=\d)\s\()[^\S\n])*+")
_LOOSE_START = re.compile(r"(?:[\s+*/^=_|]|-(?=[-\s]*$)|\\(?:approx|Rightarrow|implies|therefore)\b)*")
_LOOSE_END = " -+*/^=_$" + TEXT_GAP
_SUBSTANCE = re.compile(
    r"\d|\\(?:pi|infty|frac|sqrt|sin|cos|tan|cot|ln|log)|\b[a-zA-Z]{1,2}\s?[-+*/^]\s?[a-zA-Z]{1,2}\b"
)

# What makes a box a mere operand. A dash between a word and a space is punctuation.
_BOX_OR_BREAK = re.compile(r"\n|\\boxed|\\\\|\\end")
_OPERATOR = r"(?:[-+*/^]|\\(?:times|cdot|div|pm|neq?)(?![a-z]))"
_BINDS_BEFORE = re.compile(
    rf"(?:\d\.?|{CURRENCY}|{_OPERATOR}|(?<=.){_OPERATOR}\s|\\(?:pm|neq?|sqrt|pi|log|ln|sin|cos|tan)\s?"
    r"|\\sqrt\{\w+\}|(?:\^|\\sqrt|\\frac(?:\{[^{}]*\})?)\{\s?)\Z"
)
_BINDS_AFTER = re.compile(rf"[.:]?\d|[a-z!]|\s?\}}| ?(?:{_OPERATOR}|\\(?:sqrt|pi|frac)|=)|\s[AaPp]m")
_SPACED_MINUS = re.compile(r"(?:=\s?|^)-\s\Z")
_DASHED_REMARK = re.compile(r" - \d+ [a-z]{3}")
_RELATION = re.compile(r"[=<>]|\\(?:[lg](?:eq?|t)|approx|equiv|in|to|implies|[Rr]ightarrow|Longrightarrow)(?![a-z])")


def respell(text: str) -> str:
    """Plain text with its Unicode, ASCII and spelled-out mathematics as LaTeX."""
    text = _SMALL_DIGITS.sub(_full_size, in_digits(text)).translate(_SYMBOLS)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text


def formulas(text: str) -> Iterator[tuple[int, int]]:
    """The spans of the numbers, expressions and equations in a text, each with its unit."""
    place = 0
    while found := _FORMULA.search(text, place):
        loose = _LOOSE_START.match(found[0])
        start = found.start() + (loose.end() if loose and found[0].count("|") != 2 else 0)
        end = found.start() + len(found[0].rstrip(_LOOSE_END))
        place = found.end()
        if _SUBSTANCE.search(text, start, end):
            suffix = SUFFIX.match(text, end)
            end = suffix.end() if suffix else end
            place = max(place, end)
            yield start, end


def whole_box(before: str, content: str, after: str) -> tuple[str, int]:
    """A box with its unit, or the formula that it is a part of: `-\\boxed{42}` is not 42."""
    before = _BOX_OR_BREAK.split(before)[-1]
    line = f"{before}1{_BOX_OR_BREAK.split(after)[0]}"  # a number stands in for the box
    place = len(before)
    start, end = next((span for span in formulas(line) if span[0] <= place < span[1]), (place, place + 1))
    left = _RELATION.split(line[start:place])[-1].lstrip()
    right = line[place + 1 : end]
    if not re.fullmatch(r"\s?=\s?-?[\d.]+", right):
        right = _RELATION.split(right)[0].rstrip()

    if not _BINDS_BEFORE.search(left) and not _SPACED_MINUS.search(before):
        left = ""
    if not _BINDS_AFTER.match(right) or _DASHED_REMARK.match(after):
        right = ""
    if (left or right) and _nesting(left + right) == 0:
        is_sum = re.search(r"\w\s?[-+]", content) and not re.search("[,=]", content)
        return f"{left}({content}){right}" if is_sum else left + content + right, len(right)
    unit = SUFFIX.match(after)
    assert unit is not None
    return content + unit[0], unit.end()


def split_list(text: str) -> list[str]:
    """The items between commas, semicolons, "and" and "or" that no bracket holds."""
    items = []
    start = depth = 0
    grouped = r"(?<![\d.,])[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?![\d,]\d|\d)"  # the commas of 1,200 part nothing
    for token in re.finditer(rf"{grouped}|[(\[{{]|[)\]}}]|(?P<separator>[,;\n]|\b(?:and|or)\b)", text):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token["separator"] and depth == 0:
            items.append(text[start : token.start()])
            start = token.end()
    return [item.strip() for item in [*items, text[start:]] if item.strip()]


def sides(text: str) -> list[str]:
    """Of a chain of equations. An = within braces, as under a sum, parts nothing."""
    return [side.strip() for side in re.split(r"(?:=|\\approx|\\in\b)(?![^{}]*(?<!\\)\})", text)]


def is_word(letters: str) -> bool:
    """As opposed to a product of variables, such as `ab` or `mgh`."""
    if re.match("[A-Z]{2}", letters) or not letters.isascii():
        return True
    return len(letters) > 1 and bool(re.search("[aeiouy]", letters.lower())) and letters not in "abcde xyz uvw"


def _nesting(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def _full_size(small: re.Match[str]) -> str:
    digits = unicodedata.normalize("NFKC", small[0]).replace("\u2212", "-")
    if small["fraction"]:
        return f" {digits}"
    return f"^{{{digits}}}" if small["raised"] else f"_{{{digits}}}"
