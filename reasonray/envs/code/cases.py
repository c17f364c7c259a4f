"""Stored inputs and outputs as tests: of a whole program, or of a function."""

import ast
import contextlib
import json
import re
from dataclasses import replace
from typing import Any

from reasonray.core.records import Task
from reasonray.envs.code.columns import Case, as_lines
from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.syntax import parse_or_none, shows

# Solutions to these problems are written for judges that import all this.
JUDGE_IMPORTS = """import bisect, collections, functools, heapq, itertools, math, random, re, string, sys
from collections import *
from typing import *
"""
# As in "returns a sorted list", "as a list" or "-> List".
_RETURNS_LIST = re.compile(r"\breturns? (an?|the) (\w+ )?(list|array)\b|\b(as an? |-> *)list\b", re.IGNORECASE)


def program_problem(cases: list[Case], question: str) -> Problem:
    """A problem whose tests are standard input and output."""
    question_lines = _by_line(question)
    tests = []
    for case in cases:
        stdin = as_lines(case.input)
        stdout = as_lines(case.output)
        shown = _by_line(stdin) in question_lines and _by_line(stdout) in question_lines
        tests.append(Test(stdin, stdout, shown=shown))
    return Problem(tests)


def function_problem(cases: list[Case], name: str, task: Task) -> Problem:
    """A problem whose tests are arguments and results. The function may also be a method of a class `Solution`."""
    calls = [f"{name}({_arguments(case.input)})" for case in cases]
    outputs = [_result(case) for case in cases]

    def tests(results: list[Any]) -> list[Test]:
        return [
            Test(call, repr(result), f"assert same_json({call}, {result!r})", shown=shows(task.question, call))
            for call, result in zip(calls, results, strict=True)
        ]

    after = f"if 'Solution' in globals(): {name} = lambda *args, **named: Solution().{name}(*args, **named)"
    setup = "from math import inf, nan"
    as_stored = Problem(tests(outputs), [name], setup, before=[JUDGE_IMPORTS], after=after, by_value=True)
    if not _may_be_wrapped(cases, task):
        return as_stored

    # Each result is a list of one item. Unless the row says which is meant, the item and the list both pass.
    unwrapped = replace(as_stored, tests=tests([output for (output,) in outputs]))
    if "codewars" in f"{task.row.get('url')} {task.row.get('source')}".lower():
        return unwrapped
    wants_list = _RETURNS_LIST.search(f"{task.question}\n{task.row.get('starter_code')}")
    if wants_list and not any(isinstance(output, list) for (output,) in outputs):
        return as_stored
    return replace(unwrapped, other_reading=as_stored)


def _may_be_wrapped(cases: list[Case], task: Task) -> bool:
    """The problems from Codewars put each result in a list, which looks like a result that is a list of one."""
    if "class Solution" in str(task.row.get("starter_code")):
        return False
    return all(isinstance(case.output, list) and len(case.output) == 1 for case in cases)


def _arguments(given: Any) -> str:
    """The source text of a call's arguments.

    `given` is a list, a mapping by name, JSON with one argument to a line, or Python such as `n = 2, s = "a"`.
    """
    if isinstance(given, list | tuple):
        return ", ".join(map(repr, given))
    if isinstance(given, dict) and all(str(name).isidentifier() for name in given):
        return ", ".join(f"{name}={value!r}" for name, value in given.items())
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            return _arguments([json.loads(line) for line in given.splitlines() if line.strip()])
        match parse_or_none(f"f({given})"):
            case ast.Module([ast.Expr(ast.Call(ast.Name(), args, keywords))]):
                with contextlib.suppress(ValueError):
                    positional = [repr(_literal(arg)) for arg in args]
                    named = [f"{keyword.arg}={_literal(keyword.value)!r}" for keyword in keywords]
                    return ", ".join(positional + named)
    raise ValueError(f"with a function's name, each input is a list of its arguments, not {str(given)[:40]!r}")


def _result(case: Case) -> Any:
    """A case's expected value. Where the arguments are written as text, so is the result, and it is parsed."""
    if not (isinstance(case.input, str) and isinstance(case.output, str)):
        return case.output
    match parse_or_none(case.output.strip()):
        case ast.Module([ast.Expr(value)]):
            with contextlib.suppress(ValueError):
                return _literal(value)
    return case.output


def _literal(node: ast.expr) -> Any:
    """The value of a literal in Python's spelling or in JSON's."""
    constants = {"true": True, "false": False, "null": None}

    class FromJson(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return ast.Constant(constants[name.id]) if name.id in constants else name

    return ast.literal_eval(FromJson().visit(node))


def _by_line(text: str) -> str:
    """The text in a form in which only whole lines match: the input `1` is somewhere in nearly every question."""
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    return "\n" + "".join(f"{line}\n" for line in lines)
