"""Finding the program in a reply."""

import ast
import re
import textwrap

_BLOCK = re.compile(
    r"(?:^(?P<margin>[ \t]*+)"  # a fence opens at the start of a line,
    r"|(?<!`)(?=```\w*+[ \t]*+\n))"  # or at the end of one, after prose
    r"(?P<fence>`{3,9}+|~{3,9}+)[ \t]*+(?P<language>\w*+)[^\n`]*+\n"
    r"(?P<code>.*?)"
    r"(?:^[ \t]*+(?P=fence)|(?P=fence)[ \t]*+$|\Z)",  # it closes at either end of a line, or the reply is cut off
    re.MULTILINE | re.DOTALL,
)
# A line that starts as Python does and prose does not: `def f`, `from a import`, `while x:`, `x = ` or `f(`.
_STATEMENT = re.compile(r"^[ \t]*((def|class|import|return|raise) |from \S+ import |while .*:|[\w.]+( ?=|\())", re.M)
_GIVES_RESULT = re.compile(r"\b(return|yield)\b")
_READS_STDIN = re.compile(r"\binput\(|\bstdin\b|\b(open|read)\(0")
_PYTHON_LABELS = ("", "py", "python", "python3")


def fenced(code: str) -> str:
    return "```python\n" + code.replace("\r\n", "\n").strip("\n").rstrip() + "\n```"


def extract_program(response: str, names: list[str]) -> str | None:
    """The last block that looks most like the program, or else a reply that is itself code.

    `names` are what the program should define. Without any, it should read standard input.
    """
    response = response.replace("\r\n", "\n")
    ranked_blocks = []
    for position, (margin, _, language, text) in enumerate(_BLOCK.findall(response)):
        if text.strip() and language.lower() in _PYTHON_LABELS:
            code = re.sub(f"(?m)^{margin}", "", text)
            rank = (_likeness(code, names), bool(language), position)
            ranked_blocks.append((rank, code))
    before_fence = response.partition("\n```")[0]
    only_fence_closes = response.count("```") == 1 and _STATEMENT.match(before_fence)
    if ranked_blocks and not only_fence_closes:
        _, code = max(ranked_blocks)
        return code
    return before_fence if _STATEMENT.search(before_fence) else None


def _likeness(code: str, names: list[str]) -> int:
    """A score that sets a program above the examples of its use and of its output that follow it."""
    if _defines(code, names):
        return 3
    does_the_work = _GIVES_RESULT if names else _READS_STDIN
    if does_the_work.search(code):
        return 2
    return 1 if _STATEMENT.search(code) else 0


def _defines(code: str, names: list[str]) -> bool:
    return any(re.search(rf"\b(def|class) +{name}\b|^{name} *=", code, re.MULTILINE) for name in names)


def complete(stub: str, names: list[str], code: str) -> str:
    """Put a bare function body under its signature. It may have lost its margin, or only its first line's."""
    if not stub or _defines(code, names):
        return code
    body = textwrap.indent(textwrap.dedent(code), "    ")
    program = f"{stub}\n{body}"
    try:
        ast.parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return f"{stub}\n    {code.lstrip()}"
    return program
