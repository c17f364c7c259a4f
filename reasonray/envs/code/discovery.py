"""Finds the tests that a script defines and leaves to pytest or unittest to call."""

import ast
import re
from collections.abc import Iterator

from reasonray.envs.code.records import Test
from reasonray.envs.code.syntax import FUNCTION, mention, shows, walk

_SKIPPED = re.compile(r"\b(skip|xfail|expectedFailure)\b")


def framework_tests(body: list[ast.stmt], functions: dict[str, FUNCTION], question: str) -> list[Test]:
    """A test for each function and method that a framework would call. `functions` are all that `body` defines."""
    mentioned = set(map(mention, walk(body)))
    never_called = {name for name in functions if name.startswith("test") and name not in mentioned}
    tests = []
    for test_class, function in _candidates(body):
        if function.name in mentioned or not can_fail(function, functions):
            continue
        never_called.discard(function.name)
        if _is_skipped(function) or (test_class and _is_skipped(test_class)):
            continue
        target = f"{test_class.name}, {function.name!r}" if test_class else function.name
        source = ast.unparse(function)
        shown = shows(question, source)
        tests.append(Test(source, "that every assert holds", f"_run_test({target})", shown, exact=False, source=source))
    for name in sorted(never_called):
        if can_fail(functions[name], functions):
            raise ValueError(f"nothing calls the test `{name}`; call it, or write plain asserts")
    return tests


def can_fail(code: ast.AST, functions: dict[str, FUNCTION]) -> bool:
    """Whether code asserts or raises, itself or through one of the tests' `functions`."""
    unvisited = dict(functions)
    to_visit = [code]
    while to_visit:
        for node in ast.walk(to_visit.pop()):
            name = mention(node)
            if isinstance(node, ast.Assert | ast.Raise) or name.startswith(("assert", "raises")) or name == "fail":
                return True
            if name in unvisited:
                to_visit.append(unvisited.pop(name))
    return False


def _is_skipped(definition: FUNCTION | ast.ClassDef) -> bool:
    for decorator in definition.decorator_list:
        without_arguments = decorator.func if isinstance(decorator, ast.Call) else decorator
        if _SKIPPED.search(ast.unparse(without_arguments)):
            return True
    return False


def _candidates(body: list[ast.stmt]) -> Iterator[tuple[ast.ClassDef | None, FUNCTION]]:
    """Whatever may be a test, with its class: what is named `test...`, and plain functions without parameters."""
    classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}
    bases = {mention(base) for class_def in classes.values() for base in class_def.bases}
    for node in body:
        if isinstance(node, ast.ClassDef):
            is_mixin = node.name in bases and not node.bases and not node.name.startswith("Test")
            if is_mixin:
                continue
            for name, method in _methods(node, classes).items():
                if name.startswith("test"):
                    yield node, method
        elif isinstance(node, FUNCTION):
            is_hook_or_fixture = node.name.startswith(("setup", "teardown")) or node.decorator_list
            if node.name.startswith("test") or not (node.args.args or is_hook_or_fixture):
                yield None, node


def _methods(class_def: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> dict[str, FUNCTION]:
    """A class's methods, with those that it inherits from the other `classes`."""
    others = {name: other for name, other in classes.items() if other is not class_def}
    inherited: dict[str, FUNCTION] = {}
    for base in map(mention, class_def.bases):
        if base in others:
            inherited |= _methods(others[base], others)
    return inherited | {node.name: node for node in class_def.body if isinstance(node, FUNCTION)}
