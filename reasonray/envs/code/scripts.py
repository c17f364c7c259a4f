"""Tests written in Python: lists of asserts, `check(candidate)`, and the styles of pytest and unittest."""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from reasonray.core.records import Task
from reasonray.envs.code import statements
from reasonray.envs.code.cases import JUDGE_IMPORTS
from reasonray.envs.code.columns import source
from reasonray.envs.code.names import expects_from_arguments, program_names
from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.rows import closed, is_stub
from reasonray.envs.code.syntax import FUNCTION, mention, names_in, parse, parse_or_none, shows, unparse, walk

_DEFINITIONS = ast.Import | ast.ImportFrom | ast.Assign | ast.FunctionDef | ast.ClassDef
_SKIPPED = re.compile(r"\b(skip|xfail|expectedFailure)\b")


def script_problem(scripts: list[str], task: Task, statement: str, reference: str) -> Problem:
    """`statement` is the question as the row has it, without the example that is added to it."""
    starter = str(task.row.get("starter_code") or "")
    entry_point = _entry_point(task, starter)
    body = parse(source(task.row.get("test_imports")) + source(task.row.get("test_setup_code"))).body
    declared = names_in(parse(entry_point)) | set(re.findall(r"(?m)^(?:def|class) +(\w+)", starter))
    for script in scripts:
        written = statements.unguarded(parse(script).body)
        inlined, candidate = statements.inline_check(written, entry_point or _only_function(reference))
        body += statements.unguarded(inlined)
        declared |= names_in(parse(candidate))
    known = declared | set(re.findall(r"\w+", f"{statement} {reference}"))
    body, imported = statements.drop_program_imports(body, known)
    statements.mend_asserts(body)

    prompt = str(task.row.get("prompt") or "").rstrip() if entry_point else ""
    prompt_tree = parse_or_none(closed(prompt))
    prelude = [node for node in (prompt_tree.body if prompt_tree else []) if getattr(node, "name", "") not in declared]
    names, given = program_names(body, declared | imported, reference, statement, prelude)
    statements.check_separable(body, names)
    setup, tests = _split(body, names, task.question)
    records = [node for node in body if isinstance(node, ast.ClassDef) and _is_record(node) and node.name not in names]
    return Problem(
        tests=tests,
        names=sorted(names),
        setup=f"{unparse(prelude)}\n{given}{setup}",
        stub=prompt if prompt_tree and is_stub(prompt, entry_point) else "",
        before=[JUDGE_IMPORTS if starter else "", _for_program(records), closed(prompt) if prompt_tree else ""],
        classes=[node.name for node in [*prelude, *records] if isinstance(node, ast.ClassDef)],
        by_value=expects_from_arguments(body, names),
    )


def _is_record(kind: ast.ClassDef) -> bool:
    """A class that only holds attributes, such as a list's node, and so gives away nothing of the tests."""
    methods = [node.name for node in kind.body if isinstance(node, FUNCTION)]
    return not kind.bases and all(name.startswith("__") for name in methods)


def _for_program(records: list[ast.ClassDef]) -> str:
    """Those that need nothing else of the tests, so that the program can make instances too."""
    plain = [kind for kind in records if not kind.decorator_list and all(isinstance(n, FUNCTION) for n in kind.body)]
    return f"from __future__ import annotations\n{unparse(plain)}" if plain else ""


def _split(body: list[ast.stmt], names: set[str], question: str) -> tuple[str, list[Test]]:
    """The opening definitions, then tests, each of which ends at a statement that checks something."""
    functions = {node.name: node for node in walk(body) if isinstance(node, FUNCTION)}
    uncalled = list(_uncalled_tests(body, functions, question))
    setup = list(itertools.takewhile(lambda node: isinstance(node, _DEFINITIONS), body))
    tests: list[Test] = []
    pending: list[ast.stmt] = []
    movable = True
    for node in body[len(setup) :]:
        movable = movable and isinstance(node, ast.Assert)
        pending.append(ast.Assert(node.test, None) if isinstance(node, ast.Assert) else node)
        checks = not isinstance(node, FUNCTION | ast.ClassDef) and _checks(node, dict(functions))
        if checks or (tests and node is body[-1]):
            tests.append(_statement_test(pending, names, question, movable))
            pending = []
    # A test function may be defined in an earlier test, and then cannot run before it.
    return unparse(setup + pending), tests + [replace(test, movable=not tests) for test in uncalled]


def _statement_test(body: list[ast.stmt], names: set[str], question: str, movable: bool) -> Test:
    code = unparse(body)
    match body:
        case [ast.Assert(ast.Compare(ast.Call() as call, [ast.Eq() | ast.Is()], [right]))] if (
            names_in(call.func) & names
        ):
            given = ast.unparse(call)
            exact = not names_in(right)
            return Test(given, ast.unparse(right), code, shows(question, given), movable, exact)
        case [ast.Assert(condition)]:
            given = ast.unparse(condition)
            return Test(given, "that this holds", code, shows(question, given), movable, exact=False)
    return Test(code, "that every assert holds", code, shows(question, code), movable, exact=False)


def _uncalled_tests(body: list[ast.stmt], functions: dict[str, FUNCTION], question: str) -> Iterator[Test]:
    """The functions and methods that a framework would call."""
    mentioned = set(map(mention, walk(body)))
    unclaimed = {name for name in functions if name.startswith("test") and name not in mentioned}
    for owner, function in _candidates(body):
        if function.name in mentioned or not _checks(function, dict(functions)):
            continue
        unclaimed.discard(function.name)
        decorators = function.decorator_list + (owner.decorator_list if owner else [])
        if any(_SKIPPED.search(ast.unparse(getattr(each, "func", each))) for each in decorators):
            continue
        target = f"{owner.name}, {function.name!r}" if owner else function.name
        text = ast.unparse(function)
        shown = shows(question, text)
        yield Test(text, "that every assert holds", f"_run_test({target})", shown, exact=False, source=text)
    for name in sorted(unclaimed):
        if _checks(functions[name], dict(functions)):
            raise ValueError(f"nothing calls the test `{name}`; call it, or write plain asserts")


def _candidates(body: list[ast.stmt]) -> Iterator[tuple[ast.ClassDef | None, FUNCTION]]:
    classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}
    bases = {mention(base) for kind in classes.values() for base in kind.bases}
    for node in body:
        if isinstance(node, ast.ClassDef):
            is_mixin = node.name in bases and not node.bases and not node.name.startswith("Test")
            methods = {} if is_mixin else _methods(node, classes)
            yield from ((node, method) for name, method in methods.items() if name.startswith("test"))
        elif isinstance(node, FUNCTION):
            hook = node.name.startswith(("setup", "teardown")) or node.decorator_list
            if node.name.startswith("test") or not (node.args.args or hook):
                yield None, node


def _methods(kind: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> dict[str, FUNCTION]:
    """Its own, and those that it inherits from the other classes."""
    others = {name: other for name, other in classes.items() if other is not kind}
    methods: dict[str, FUNCTION] = {}
    for base in filter(others.__contains__, map(mention, kind.bases)):
        methods |= _methods(others[base], others)
    return methods | {node.name: node for node in kind.body if isinstance(node, FUNCTION)}


def _entry_point(task: Task, starter: str) -> str:
    """As an expression. A method is called on a new instance, however the row writes it."""
    entry_point = str(task.row.get("entry_point") or "").strip()
    owners = re.findall(r"(?m)^class +(\w+)", starter)
    if owners and re.search(rf"(?m)^\s+def +{re.escape(entry_point)}\(self\b", starter):
        return f"{owners[-1]}().{entry_point}"
    return re.sub(r"^(\w+)\.", r"\1().", entry_point)


def _only_function(reference: str) -> str:
    functions = re.findall(r"(?m)^def +(\w+)", reference)
    return functions[0] if len(functions) == 1 else ""


def _checks(code: ast.AST, unseen: dict[str, FUNCTION]) -> bool:
    """Whether it asserts or raises, itself or through a function of the tests."""
    for node in ast.walk(code):
        name = mention(node)
        if isinstance(node, ast.Assert | ast.Raise) or name.startswith(("assert", "raises")) or name == "fail":
            return True
        if name in unseen and _checks(unseen.pop(name), unseen):
            return True
    return False
