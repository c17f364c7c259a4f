"""Finds the formulas in a sentence, and splits a formula into its items or its sides. Texts are respelled already."""

import re
from collections.abc import Iterator

from reasonray.envs.answers.markup import TEXT_GAP
from reasonray.envs.math.units import BRACKETED_UNIT, CURRENCY, SUFFIX, UNIT_WORD

# A formula is a run of these tokens. The hard part is to tell a variable from a short word or a unit.
_TOKEN = "|".join(
    [
        r"\\begin\{[a-zA-Z]*matrix\}[^\ufffc]{0,400}?\\end\{\w+\}",  # a matrix that holds no masked box
        r"\\[a-zA-Z]+",  # a LaTeX command
        # A number or a time: 1,200.5, 12,34,567, .5 or 3:30 pm
        r"(?:\d++(?:(?:,\d\d){0,9}[,']\d{3}(?!\d)|[.:]\d++|\.(?=\\))*+|(?<![\w.])\.\d++)(?:\s[AaPp]m\b)?",
        rf"(?<=[\d}})])(?!{UNIT_WORD})[a-zA-Z]{{1,3}}(?![a-zA-Z])",  # variables after a factor: 4ab
        r"(?<=[-+*/^=(_])(?!or|if)[a-z]{1,2}\b",  # variables after an operator: +ab
        r"(?<=[-+*/=]\s)[aAI](?!\s?\w)",  # the a of `2 + a`, which is no article
        # Variables before an operator, unless they spell a common word: ab+
        rf"(?!i[nst]|[bh]e|[ts]o|o[fnr]|a[st]|by|\w?/?{UNIT_WORD})[a-zA-Z]{{1,2}}(?=[+*/^=_]|\s[-+=]\s|\))",
        # A letter alone, but not "a", "I" or the start of "x-axis", "e.g." or "m/sec"
        rf"(?![aAI])[a-zA-Z](?![\w']|-[a-z]{{2}}|\.[a-z]|/{UNIT_WORD})",
        r"[-+*/^=<>_|°%]",
        CURRENCY,
        rf"!(?=[{TEXT_GAP})}}]|\s?[-+*/=\\])",  # a factorial, as opposed to an exclamation
        r"\\\|",  # the bars of a norm
    ]
)


def _group_pattern(depth: int) -> str:
    """Matches tokens in brackets, which may nest this deep. Within them, commas and "a" belong to the formula."""
    inner = _group_pattern(depth - 1) if depth > 1 else "(?!)"
    return rf"(?:\\?\{{|[(\[])(?:{_TOKEN}|[aAI]\b|[^\S\n]|[,;!]|{inner}){{1,200}}+(?:\\?\}}|[)\]])"


_GROUP = _group_pattern(depth=4)
_SPACE = r"(?!(?<=\d)\s\()[^\S\n]"  # a bracket after a number and a space is a remark, as in "17 (12 + 5)"
_FORMULA = re.compile(rf"(?<![a-zA-Z\d_'])(?:{_TOKEN}|{_GROUP})(?:{_TOKEN}|{_GROUP}|{_SPACE})*+")
# Signs at either end of a run that lack an operand, and so are punctuation.
_LOOSE_START = re.compile(r"(?:[\s+*/^=_|]|-(?=[-\s]*$)|\\(?:approx|Rightarrow|implies|therefore)\b)*")
_LOOSE_END = " -+*/^=_$" + TEXT_GAP
# A run could be an answer only if it has a digit, a constant, a function, or an operation on variables.
_SUBSTANCE = re.compile(
    r"\d|\\(?:pi|infty|frac|sqrt|sin|cos|tan|cot|ln|log)|\b[a-zA-Z]{1,2}\s?[-+*/^]\s?[a-zA-Z]{1,2}\b"
)

_BOX_OR_BREAK = re.compile(r"\n|\\boxed|\\\\|\\end")  # where the formula around a box ends at the latest
_OPERATOR = r"(?:[-+*/^]|\\(?:times|cdot|div|pm|neq?)(?![a-z]))"
# What makes a box a mere operand, before it and after it.
_BINDS_BEFORE = re.compile(
    rf"(?:\d\.?|{CURRENCY}|{_OPERATOR}"
    rf"|(?<=.){_OPERATOR}\s"  # with a space, it needs a left operand: a dash after a word is punctuation
    r"|\\(?:pm|neq?|sqrt|pi|log|ln|sin|cos|tan)\s?|\\sqrt\{\w+\}"
    r"|(?:\^|\\sqrt|\\frac(?:\{[^{}]*\})?)\{\s?)\Z"  # the box is inside an exponent, a root or a fraction
)
_BINDS_AFTER = re.compile(rf"[.:]?\d|[a-z!]|\s?\}}| ?(?:{_OPERATOR}|\\(?:sqrt|pi|frac)|=)|\s[AaPp]m")
_SPACED_MINUS = re.compile(r"(?:=\s?|^)-\s\Z")  # "x = - \boxed{42}"
_DASHED_REMARK = re.compile(r" - \d+ [a-z]{3}")  # "\boxed{42} - 3 more than before"
_EQUALS_NUMBER = re.compile(r"\s?=\s?-?[\d.]+")
_RELATION = re.compile(r"[=<>]|\\(?:[lg](?:eq?|t)|approx|equiv|in|to|implies|[Rr]ightarrow|Longrightarrow)(?![a-z])")

_LIST_TOKEN = re.compile(
    r"(?<![\d.,])[1-9]\d{0,2}(?:,\d\d)*(?:,\d{3})+(?![\d,]\d|\d)"  # the comma of 1,200 separates nothing
    r"|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<separator>[,;\n]|\b(?:and|or)\b)"
)
_EQUALS_SIGN = re.compile(r"(?:=|\\approx|\\in\b)(?![^{}]*(?<!\\)\})")  # but none within braces, as under a sum
_USUAL_VARIABLES = "abcde xyz uvw"


def formula_spans(text: str) -> Iterator[tuple[int, int]]:
    """The spans of the numbers, expressions and equations in a text, each with its unit."""
    position = 0
    while run := _FORMULA.search(text, position):
        position = run.end()
        start = run.start()
        loose = _LOOSE_START.match(run[0])
        if loose and run[0].count("|") != 2:  # two bars are an absolute value
            start += loose.end()
        end = run.start() + len(run[0].rstrip(_LOOSE_END))
        if not _SUBSTANCE.search(text, start, end):
            continue
        if suffix := BRACKETED_UNIT.match(text, end) or SUFFIX.match(text, end):
            end = suffix.end()
        position = max(position, end)
        yield start, end


def extend_box(before: str, content: str, after: str) -> tuple[str, int]:
    """A box with its unit, or with the formula that it is a part of: `-\\boxed{42}` is not 42.

    Also gives the number of characters after the box that this takes in.
    """
    left, right = _formula_around_box(before, after)
    if (left or right) and _unclosed_brackets(left + right) == 0:
        is_sum = re.search(r"\w\s?[-+]", content) and not re.search("[,=]", content)
        operand = f"({content})" if is_sum else content
        return left + operand + right, len(right)
    unit = SUFFIX.match(after)
    assert unit is not None  # it may be empty
    return content + unit[0], unit.end()


def split_list(text: str) -> list[str]:
    """The items between the commas, semicolons, "and" and "or" that are outside all brackets."""
    items = []
    start = 0
    depth = 0
    for token in _LIST_TOKEN.finditer(text):
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth -= 1
        elif token["separator"] and depth == 0:
            items.append(text[start : token.start()])
            start = token.end()
    items.append(text[start:])
    return [item.strip() for item in items if item.strip()]


def sides(text: str) -> list[str]:
    """The sides of a chain of equations. Any other text is one side."""
    return [side.strip() for side in _EQUALS_SIGN.split(text)]


def is_word(letters: str) -> bool:
    """Whether a run of letters is a word, and not a product of variables such as `ab` or `mgh`."""
    if re.match("[A-Z]{2}", letters) or not letters.isascii():
        return True
    has_vowel = re.search("[aeiouy]", letters.lower()) is not None
    return len(letters) > 1 and has_vowel and letters not in _USUAL_VARIABLES


def _formula_around_box(before: str, after: str) -> tuple[str, str]:
    """What operates on a box from its left and from its right. Either may be empty."""
    before = _BOX_OR_BREAK.split(before)[-1]
    line = f"{before}1{_BOX_OR_BREAK.split(after)[0]}"  # a number stands in for the box
    box = len(before)
    around = ((start, end) for start, end in formula_spans(line) if start <= box < end)
    start, end = next(around, (box, box + 1))

    # Only the box's own side of an equation counts, though `\boxed{6 \times 7} = 42` keeps its result.
    left = _RELATION.split(line[start:box])[-1].lstrip()
    right = line[box + 1 : end]
    if not _EQUALS_NUMBER.fullmatch(right):
        right = _RELATION.split(right)[0].rstrip()

    if not _BINDS_BEFORE.search(left) and not _SPACED_MINUS.search(before):
        left = ""
    if not _BINDS_AFTER.match(right) or _DASHED_REMARK.match(after):
        right = ""
    return left, right


def _unclosed_brackets(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))
