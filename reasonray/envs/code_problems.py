"""The layouts of MBPP, HumanEval and APPS rows, read into one kind of problem."""

import ast
import builtins
import collections
import contextlib
import itertools
import json
import math
import re
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from reasonray.errors import Unusable
from reasonray.records import Task

MAX_TESTS = 2**23

# APPS's call-based solutions were written for judges that import these.
_JUDGE_IMPORTS = """import bisect, collections, functools, heapq, itertools, math, random, re, string, sys
from collections import *
from typing import *
"""
_DEFINITIONS = ast.Import | ast.ImportFrom | ast.Assign | ast.FunctionDef | ast.ClassDef
_FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef
# What tests use without importing it, and how the checker gets it.
_COMMON = {
    **{name: f"from math import {name}" for name in dir(math)},
    **{name: f"from collections import {name}" for name in collections.__all__},
    **dict.fromkeys(dir(builtins), ""),
    "np": "import numpy as np",
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
}


@dataclass(frozen=True)
class Test:
    input: str
    expected: str
    code: str = ""  # run by the checker; without it, `input` is standard input and `expected` is standard output
    shown: bool = False  # the question gives it as an example


@dataclass(frozen=True)
class Problem:
    tests: list[Test]
    names: list[str] = field(default_factory=list)  # what the tests take from the program; none for standard input
    setup: str = ""  # run by the checker before the tests
    stub: str = ""  # the start of a function, which a reply may continue
    before: str = ""  # run before the program, in its process
    after: str = ""


def fenced(code: str) -> str:
    return "```python\n" + code.replace("\r\n", "\n").strip("\n").rstrip() + "\n```"


def read_row(row: dict[str, Any]) -> dict[str, Any]:
    """Give a published row a question, and its reference program as a solution."""
    row, reference = dict(row), row.get("code")
    if {"input_output", "difficulty"} <= row.keys():  # APPS, as published
        if not (tests := row["input_output"]) or re.search(r'"inputs": \[\]', str(tests)[:100]):
            raise Unusable("it has no tests")
        if len(tests) > MAX_TESTS:
            raise Unusable(f"its tests hold more than {MAX_TESTS:,} characters")
    if row.get("entry_point") and isinstance(prompt := row.get("prompt"), str):
        row.setdefault("question", f"Complete this function.\n\n{fenced(prompt)}")
        reference = row.get("canonical_solution") and f"{prompt}{row['canonical_solution']}"
    elif "text" in row and "prompt" not in row:
        row.setdefault("question", row["text"])
    elif solutions := row.pop("solutions", None):  # hundreds of programs, which would travel with every move
        reference = next(iter(_stored(solutions, list, "solutions")), None)
    return {"solution": fenced(str(reference))} | row if reference else row


def read_problem(task: Task) -> Problem:
    row = task.row
    try:
        if row.get("test_list"):
            problem = _mbpp(task)
        elif row.get("test") and row.get("entry_point"):
            problem = _humaneval(task)
        elif row.get("input_output"):
            problem = _apps(task)
        else:
            raise ValueError("no tests; a row needs `test_list`, `test` with `entry_point`, or `input_output`")
        for code in (problem.setup, *(test.code for test in problem.tests)):
            compile(code, "<test>", "exec")
    except SyntaxError as error:
        raise ValueError(f"a test is not valid Python: {error.msg}: {(error.text or '').strip()[:80]}") from None
    if not problem.tests:
        raise ValueError("its tests check nothing: there is no assert outside a function, and no input")
    return problem


def _mbpp(task: Task) -> Problem:
    setup = _code(task.row.get("test_imports")) + _code(task.row.get("test_setup_code"))
    body = [_code(task.row["test_list"]), _code(task.row.get("challenge_test_list"))]
    nodes = list(ast.walk(tree := ast.parse(setup + "".join(body))))
    used = _names(nodes, ast.Load) - _bound(nodes) - _imports(nodes).keys()
    # A program must not supply what judges it, such as `math.isclose` or `sorted`.
    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    given = _COMMON | {name: f"import {name}" for name in dotted & {*sys.stdlib_module_names, "numpy", "pytest"}}
    reference = _reference(task)
    defined = {getattr(node, "name", "") for node in reference.body} | (_bound(ast.walk(reference)) - given.keys())
    if names := used & defined:
        given |= _imports(reference.body)
        if missing := used - names - given.keys():
            raise ValueError(f"its tests use `{min(missing)}`, which neither they nor the reference program define")
    else:
        names = _guess_names(nodes, used, used - given.keys())
    more, tests = _split(tree.body, sorted(names), task.question)
    return Problem(tests, sorted(names), "".join(f"{given[name]}\n" for name in sorted(used - names)) + more)


def _reference(task: Task) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(re.sub(r"(?m)^```.*", "", str(task.row.get("code") or task.solution or "")))
    return ast.Module([], [])


def _guess_names(nodes: list[ast.AST], used: set[str], names: set[str]) -> set[str]:
    """An assert that would use nothing of the program is about a common name, such as `max`, that it must define."""
    variables = _bound(nodes)
    asserts = [_names(ast.walk(node.test), ast.Load) for node in nodes if isinstance(node, ast.Assert)]
    for group in [*sorted((group for group in asserts if not group & variables), key=len), used]:
        if not group & names and len(common := group & used & _COMMON.keys()) > 1:
            raise ValueError(f"which of {', '.join(sorted(common))} is the program's? Give a reference one in `code`")
        names = names if group & names else names | common
    if not names:
        raise ValueError("its tests use nothing of the program")
    return names


def _names(nodes: Iterable[ast.AST], context: type) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    nodes = [node for node in nodes if not isinstance(node, ast.alias | ast.keyword)]
    return _names(nodes, ast.Store) | {getattr(node, field, "") for node in nodes for field in ("name", "arg")}


def _imports(nodes: Iterable[ast.AST]) -> dict[str, str]:
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return {each.asname or each.name.partition(".")[0]: ast.unparse(node) for node in imports for each in node.names}


def _humaneval(task: Task) -> Problem:
    name, stub = str(task.row["entry_point"]).strip(), str(task.row.get("prompt") or "").rstrip()
    tree = ast.parse(str(task.row["test"]))
    check = next((node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "check"), None)
    if not check or len(check.args.args) != 1:
        raise ValueError("`test` does not define check(candidate)")
    for node in ast.walk(check):
        if isinstance(node, ast.Name) and node.id == check.args.args[0].arg:
            node.id = name
    whole = f"{stub} pass" if stub.endswith(":") else stub
    helpers = [node for node in ast.parse(whole).body if getattr(node, "name", None) != name]  # tests use them too
    setup, tests = _split(check.body, [name], task.question, tree.body)
    given = ast.unparse(ast.Module([*helpers, *(node for node in tree.body if node is not check)], []))
    return Problem(tests, [name], f"{given}\n{setup}", stub, whole)


def _apps(task: Task) -> Problem:
    spec = _stored(task.row["input_output"], dict, "input_output")
    inputs, outputs, name = spec.get("inputs"), spec.get("outputs"), spec.get("fn_name")
    if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
        raise ValueError("`input_output` needs `inputs` and `outputs`, two lists of the same length")
    if not name:
        pairs, question = zip(map(_lines, inputs), map(_lines, outputs), strict=True), _by_line(task.question)
        return Problem([Test(*pair, shown=all(_by_line(text) in question for text in pair)) for pair in pairs])
    if not str(name).isidentifier() or not all(isinstance(arguments, list) for arguments in inputs):
        raise ValueError("with `fn_name`, which names a function, each input is a list of its arguments")
    in_class = "class Solution" in str(task.row.get("starter_code"))
    if not in_class and all(isinstance(output, list) and len(output) == 1 for output in outputs):
        outputs = [output for (output,) in outputs]  # the problems from Codewars wrap each in a list
    tests = []
    for arguments, output in zip(inputs, outputs, strict=True):
        call = f"{name}({repr(arguments)[1:-1]})"
        tests.append(Test(call, repr(output), f"assert same_json({call}, {output!r})", _shows(task.question, call)))
    after = f"if 'Solution' in globals(): {name} = lambda *arguments: Solution().{name}(*arguments)"
    return Problem(tests, [name], "from math import inf, nan", before=_JUDGE_IMPORTS, after=after)


def _split(
    body: list[ast.stmt], names: list[str], question: str, outer: Iterable[ast.stmt] = ()
) -> tuple[str, list[Test]]:
    """The opening definitions, then tests, each of which ends at a statement that checks something."""
    body = [node for top in body for node in _unguarded(top) if not _is_idle(node)]
    nodes = list(ast.walk(ast.Module(body, [])))
    functions = {node.name: node for node in (*outer, *nodes) if isinstance(node, _FUNCTION)}
    for name in sorted(functions.keys() - set(map(_mention, nodes)) - {getattr(node, "name", "") for node in outer}):
        if not name.startswith("__") and _checks(functions[name], dict(functions)):
            raise ValueError(f"nothing calls the test `{name}`; call it, or write plain asserts")
    setup = list(itertools.takewhile(lambda node: isinstance(node, _DEFINITIONS), body))
    tests: list[Test] = []
    lines, movable = [], True  # a test that the question shows runs early, so it must need no earlier statement
    for node in body[len(setup) :]:
        movable = movable and isinstance(node, ast.Assert)
        lines.append(ast.unparse(ast.Assert(node.test, None) if isinstance(node, ast.Assert) else node))
        checks = not isinstance(node, _FUNCTION | ast.ClassDef) and _checks(node, dict(functions))
        if not checks and not (tests and node is body[-1]):
            continue
        match node if len(lines) == 1 else None:
            case ast.Assert(ast.Compare(ast.Call(ast.Name(f)) as call, [ast.Eq() | ast.Is()], [right])) if f in names:
                given, expected = ast.unparse(call), ast.unparse(right)
            case ast.Assert(condition):
                given, expected = ast.unparse(condition), "that this holds"
            case _:
                given, expected = "\n".join(lines), "that every assert holds"
        tests.append(Test(given, expected, "\n".join(lines), movable and _shows(question, given)))
        lines = []
    return ast.unparse(ast.Module(setup, [])), tests


def _unguarded(node: ast.stmt) -> list[ast.stmt]:
    return node.body if isinstance(node, ast.If) and "__name__" in map(_mention, ast.walk(node.test)) else [node]


def _mention(node: ast.AST) -> str:
    return getattr(node, "id", "") or getattr(node, "attr", "")


def _checks(code: ast.AST, unseen: dict[str, _FUNCTION]) -> bool:
    """Whether it asserts or raises, itself or through a function of the tests."""
    return any(
        isinstance(node, ast.Assert | ast.Raise)
        or (name := _mention(node)).startswith(("assert", "raises"))
        or (name in unseen and _checks(unseen.pop(name), unseen))
        for node in ast.walk(code)
    )


def _is_idle(node: ast.stmt) -> bool:
    match node:
        case ast.Assert(ast.Constant(True)) | ast.Expr(ast.Constant() | ast.Name()):
            return True
    return False


def _shows(question: str, call: str) -> bool:
    question, call = ("".join(text.replace('"', "'").split()) for text in (question, call))
    return call in question


def _by_line(text: str) -> str:
    """Whole lines only: the input `1` is somewhere in nearly every question."""
    return "\n" + "".join(" ".join(line.split()) + "\n" for line in text.splitlines() if line.strip())


def _lines(value: Any) -> str:
    return re.sub("\r\n?", "\n", "".join(f"{line}\n" for line in value) if isinstance(value, list) else str(value))


def _code(value: Any) -> str:
    """A list of statements, such a list in a CSV cell, or plain source text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _stored(value, list, "test_list")
    return _lines([str(item).strip() for item in value] if isinstance(value, list) else [value or ""])


def _stored(value: Any, kind: type, column: str) -> Any:
    """A list or mapping, or its text as JSON or as pandas writes it."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            value = parse(value) if isinstance(value, str) else value
    if not isinstance(value, kind):
        raise ValueError(f"`{column}` should be a JSON {'list' if kind is list else 'object'}, not {str(value)[:40]!r}")
    return value
