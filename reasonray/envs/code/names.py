"""Decides which names the tests take from the program. It must not supply what judges it, such as `math.isclose`."""

import ast
import builtins
import collections
import math
import re
import sys
from importlib import import_module

from reasonray.envs.code.dataflow import compared_sides, origins_of, trace_origins
from reasonray.envs.code.records import UnclearTests
from reasonray.envs.code.syntax import bound, imports, loaded, names_in, parse_or_none, walk

# What tests use without importing it, and the statement by which the checker gets it.
_COMMON = {
    **{name: f"from math import {name}" for name in dir(math)},
    **{name: f"from collections import {name}" for name in collections.__all__},
    **dict.fromkeys(dir(builtins), ""),
    "np": "import numpy as np",
    "Decimal": "from decimal import Decimal",
    "Fraction": "from fractions import Fraction",
    "TestCase": "from unittest import TestCase",
}
_MODULES = {*sys.stdlib_module_names, "numpy", "pytest"}
# The modules that are safe to import here, to learn what `from module import *` defines.
_STARRED = ("typing", "itertools", "functools", "operator", "heapq", "bisect", "string", "random", "datetime")


def program_names(
    body: list[ast.stmt], declared: set[str], reference: str, question: str, prelude: list[ast.stmt]
) -> tuple[set[str], str]:
    """The names that the tests take from the program, and code that defines the others that they leave undefined.

    `declared` are the names that the task says the program defines. `prelude` runs before the tests.
    """
    nodes = walk(body)
    defined_by_tests = bound(nodes) | imports(nodes).keys() | _top_level_names(prelude) | imports(prelude).keys()
    needed = (loaded(nodes) - defined_by_tests) | (loaded(nodes) & declared)
    suppliers = _library_names([*nodes, *prelude])  # by name, the statement that gives it to the tests

    reference_tree = parse_or_none(reference) or ast.Module([], [])
    defined_by_reference = {getattr(node, "name", "") for node in reference_tree.body}
    defined_by_reference |= bound(ast.walk(reference_tree)) - suppliers.keys()

    # The best evidence is a reference program, then what the task declares, and last the tests alone.
    if needed & defined_by_reference:
        names = needed & (defined_by_reference | declared)
        suppliers |= imports(reference_tree.body)
        if missing := needed - names - suppliers.keys():
            raise ValueError(f"its tests use `{min(missing)}`, which neither they nor the reference program define")
    elif needed & declared:
        names = (needed & declared) | (needed - suppliers.keys())
    else:
        names = _guess_names(nodes, needed, needed - suppliers.keys())

    # A helper that judges the program is taken from the reference program.
    for helper in _judging_helpers(nodes, names, declared, question):
        target_known = any(name in declared or _has_word(question, name) for name in names - {helper})
        if helper not in defined_by_reference or not target_known:
            raise UnclearTests(f"its tests judge with `{helper}`; define it in them, or ask for it in the question")
        names.remove(helper)
        suppliers[helper] = f"{helper} = _load({reference!r}).{helper}"
    return names, "".join(f"{suppliers[name]}\n" for name in sorted(needed - names))


def _top_level_names(body: list[ast.stmt]) -> set[str]:
    definitions = {node.name for node in body if hasattr(node, "name")}
    other_statements = [node for node in body if not hasattr(node, "name")]
    return definitions | bound(walk(other_statements))


def _library_names(nodes: list[ast.AST]) -> dict[str, str]:
    """The names that come from a library unless the program is said to define them, each with its import."""
    dotted = {node.value.id for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)}
    suppliers = _COMMON | {name: f"import {name}" for name in dotted & _MODULES}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module in _STARRED and node.names[0].name == "*":
            for name in dir(import_module(node.module)):
                suppliers.setdefault(name, "")
    return suppliers


def _guess_names(nodes: list[ast.AST], needed: set[str], unknown: set[str]) -> set[str]:
    """The program's names where only the tests tell: the `unknown` ones, and perhaps a common one.

    An assert that would use nothing of the program is about a common name, such as `max`, that the program must define.
    """
    variables = bound(nodes)
    names_by_assert = [names_in(node.test) for node in nodes if isinstance(node, ast.Assert)]
    without_variables = [group for group in names_by_assert if not group & variables]
    names = set(unknown)
    for group in [*sorted(without_variables, key=len), needed]:
        if group & names:
            continue
        common = group & needed & _COMMON.keys()
        if len(common) > 1:
            raise ValueError(f"which of {', '.join(sorted(common))} is the program's? Give a reference one in `code`")
        names |= common
    if not names:
        raise ValueError("its tests use nothing of the program")
    return names


def _judging_helpers(nodes: list[ast.AST], names: set[str], declared: set[str], question: str) -> list[str]:
    """Names that the task does not ask for, and that decide a check on another name: `same` in `same(f(2), 6)`."""
    if len(names) < 2:
        return []
    functions = {name for name in names if not _looks_like_class(name)}  # a class only builds inputs
    origins = trace_origins(nodes, functions)
    deciding: set[str] = set()
    tested: set[str] = set()
    for sides in compared_sides(nodes):
        origins_by_side = [origins_of(side, origins) for side in sides]
        involved = set().union(*origins_by_side)
        if not all(origins_by_side):  # one side owes nothing to the program, so the others are being tested
            tested |= involved
        elif len(involved) > 1:
            deciding |= {_outermost(side, functions) for side in sides}
    for node in nodes:
        match node:
            # A statement such as `check_equal(f(2), 6)`.
            case ast.Expr(ast.Call(ast.Name(name), arguments)) if name.startswith(("assert", "check", "verify")):
                if any(origins_of(argument, origins) for argument in arguments):
                    deciding.add(name)
                    tested.discard(name)
    suspects = (deciding & functions) - tested - declared
    has_other_target = len(suspects) < len(functions)
    return sorted(name for name in suspects if not _asks_for(question, name, has_other_target))


def _looks_like_class(name: str) -> bool:
    return name[0].isupper() and not name.isupper()


def _asks_for(question: str, name: str, has_other_target: bool) -> bool:
    """Whether the question asks for this name.

    One that is also a plain word, such as `same`, must be written as code, unless nothing else could be under test.
    """
    as_code = rf"\b{name}\(|[`'\"]{name}[`'\"]"
    as_request = rf"\b(write|define|implement|function|and) {name}\b"
    if re.search(f"{as_code}|{as_request}", question, re.IGNORECASE):
        return True
    is_plain_word = name.isalpha() and name.islower() and len(name) > 1
    if is_plain_word and has_other_target:
        return False
    return _has_word(question, name)


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"\b{word}\b", text))


def _outermost(expression: ast.expr, names: set[str]) -> str:
    """Of these names, the one that is least deeply nested in the expression."""
    return next((node.id for node in ast.walk(expression) if isinstance(node, ast.Name) and node.id in names), "")
