"""The layouts of MBPP, HumanEval and APPS rows, read into one kind of problem."""

import ast
import builtins
import contextlib
import itertools
import json
import re
import sys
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
    bound = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "arg")}
    bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    used = [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in bound]
    # A program must not supply what judges it, such as `math.isclose` or `sorted`.
    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    modules = dotted & set(used) & sys.stdlib_module_names
    names = sorted({name for name in used if name not in modules and not hasattr(builtins, name)}) or used[:1]
    if not names:
        raise ValueError("its tests use nothing of the program")
    more, tests = _split(tree.body, names, task.question)
    return Problem(tests, names, "".join(f"import {module}\n" for module in sorted(modules)) + more)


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
    setup, tests = _split(check.body, [name], task.question)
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


def _split(body: list[ast.stmt], names: list[str], question: str) -> tuple[str, list[Test]]:
    """The opening definitions, then a test for each assert. What follows any other statement stays one test."""
    body = [node for node in body if not _is_idle(node)]
    setup, tests = list(itertools.takewhile(lambda node: isinstance(node, _DEFINITIONS), body)), []
    for node in body[len(setup) :]:
        if not isinstance(node, ast.Assert):
            break
        match condition := node.test:
            case ast.Compare(ast.Call(ast.Name(name)) as call, [ast.Eq() | ast.Is()], [right]) if name in names:
                given, expected = ast.unparse(call), ast.unparse(right)
            case _:
                given, expected = ast.unparse(condition), "that this holds"
        tests.append(Test(given, expected, f"assert {ast.unparse(condition)}", _shows(question, given)))
    if rest := ast.unparse(ast.Module(body[len(setup) + len(tests) :], [])):
        tests.append(Test(rest, "that every assert holds", rest))
    return ast.unparse(ast.Module(setup, [])), tests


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
