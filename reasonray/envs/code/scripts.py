"""Reads tests that are written in Python: lists of asserts, `check(candidate)`, and the styles of pytest and unittest.

The scripts are brought to plain statements (`statements`), repaired (`asserts`) and vetted (`separable`). Then `names`
decides what they take from the program, and they are cut into tests, to which `discovery` adds a framework's.
"""

import ast
import itertools
import re
from dataclasses import replace

from reasonray.core.records import Task
from reasonray.envs.code import statements
from reasonray.envs.code.asserts import mend_asserts
from reasonray.envs.code.cases import JUDGE_IMPORTS
from reasonray.envs.code.columns import as_source
from reasonray.envs.code.dataflow import expects_from_arguments
from reasonray.envs.code.discovery import can_fail, framework_tests
from reasonray.envs.code.names import program_names
from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.rows import closed, is_stub
from reasonray.envs.code.separable import check_separable
from reasonray.envs.code.syntax import FUNCTION, names_in, parse, parse_or_none, shows, unparse, walk

_DEFINITIONS = ast.Import | ast.ImportFrom | ast.Assign | ast.FunctionDef | ast.ClassDef


def script_problem(scripts: list[str], task: Task, statement: str, reference: str) -> Problem:
    """A problem whose tests are these scripts. `statement` is the question without the note that is added to it."""
    starter = str(task.row.get("starter_code") or "")
    entry_point = _entry_point(task, starter)
    # The names that the task says the program defines.
    declared = names_in(parse(entry_point)) | set(re.findall(r"(?m)^(?:def|class) +(\w+)", starter))

    body = parse(as_source(task.row.get("test_imports")) + as_source(task.row.get("test_setup_code"))).body
    for script in scripts:
        written = statements.unguarded(parse(script).body)
        inlined, candidate = statements.inline_check(written, entry_point or _only_function(reference))
        body += statements.unguarded(inlined)
        declared |= names_in(parse(candidate))
    mentioned = declared | set(re.findall(r"\w+", f"{statement} {reference}"))
    body, imported = statements.drop_program_imports(body, mentioned)
    mend_asserts(body)

    # A prompt that is code may hold imports and helpers, which the tests use too.
    prompt = str(task.row.get("prompt") or "").rstrip() if entry_point else ""
    prompt_tree = parse_or_none(closed(prompt))
    prompt_body = prompt_tree.body if prompt_tree else []
    prelude = [node for node in prompt_body if getattr(node, "name", "") not in declared]

    names, implicit_imports = program_names(body, declared | imported, reference, statement, prelude)
    check_separable(body, names)
    setup, tests = _split_into_tests(body, names, task.question)
    records = [node for node in body if isinstance(node, ast.ClassDef) and _is_record(node) and node.name not in names]
    return Problem(
        tests=tests,
        names=sorted(names),
        setup=f"{unparse(prelude)}\n{implicit_imports}{setup}",
        stub=prompt if prompt_tree and is_stub(prompt, entry_point) else "",
        before=[
            JUDGE_IMPORTS if starter else "",
            _records_for_program(records),
            closed(prompt) if prompt_tree else "",
        ],
        classes=[node.name for node in [*prelude, *records] if isinstance(node, ast.ClassDef)],
        by_value=expects_from_arguments(body, names),
    )


def _is_record(class_def: ast.ClassDef) -> bool:
    """Whether a class only holds attributes, as a list's node does, and so gives away nothing of the tests."""
    methods = [node.name for node in class_def.body if isinstance(node, FUNCTION)]
    return not class_def.bases and all(name.startswith("__") for name in methods)


def _records_for_program(records: list[ast.ClassDef]) -> str:
    """The source of the records that need nothing else of the tests, so that the program can make instances too."""
    self_contained = [
        record
        for record in records
        if not record.decorator_list and all(isinstance(node, FUNCTION) for node in record.body)
    ]
    return f"from __future__ import annotations\n{unparse(self_contained)}" if self_contained else ""


def _split_into_tests(body: list[ast.stmt], names: set[str], question: str) -> tuple[str, list[Test]]:
    """The source of the opening definitions, then the tests, each of which ends at a statement that can fail."""
    functions = {node.name: node for node in walk(body) if isinstance(node, FUNCTION)}
    discovered = framework_tests(body, functions, question)
    setup = list(itertools.takewhile(lambda node: isinstance(node, _DEFINITIONS), body))
    tests: list[Test] = []
    pending: list[ast.stmt] = []
    movable = True  # until the first statement that is not an assert, on which later ones may depend
    for node in body[len(setup) :]:
        if isinstance(node, ast.Assert):
            pending.append(ast.Assert(node.test, None))  # without its message
        else:
            pending.append(node)
            movable = False
        is_check = not isinstance(node, FUNCTION | ast.ClassDef) and can_fail(node, functions)
        if is_check or (tests and node is body[-1]):
            tests.append(_statement_test(pending, names, question, movable))
            pending = []
    # A test function may be defined in an earlier test, and then cannot run before it.
    discovered = [replace(test, movable=not tests) for test in discovered]
    return unparse(setup + pending), tests + discovered


def _statement_test(body: list[ast.stmt], names: set[str], question: str, movable: bool) -> Test:
    """A test of these statements. From `assert f(2) == 6`, feedback can show an input and an expected value."""
    code = unparse(body)
    match body:
        case [ast.Assert(ast.Compare(ast.Call() as call, [ast.Eq() | ast.Is()], [right]))] if (
            names_in(call.func) & names
        ):
            test_input = ast.unparse(call)
            expected = ast.unparse(right)
            exact = not names_in(right)
        case [ast.Assert(condition)]:
            test_input = ast.unparse(condition)
            expected = "that this holds"
            exact = False
        case _:
            test_input = code
            expected = "that every assert holds"
            exact = False
    return Test(test_input, expected, code, shown=shows(question, test_input), movable=movable, exact=exact)


def _entry_point(task: Task, starter: str) -> str:
    """What is tested, as an expression. A method is called on a new instance, however the row writes it."""
    entry_point = str(task.row.get("entry_point") or "").strip()
    classes = re.findall(r"(?m)^class +(\w+)", starter)
    is_method = re.search(rf"(?m)^\s+def +{re.escape(entry_point)}\(self\b", starter)
    if classes and is_method:
        return f"{classes[-1]}().{entry_point}"
    return re.sub(r"^(\w+)\.", r"\1().", entry_point)  # `Solution.add` becomes `Solution().add`


def _only_function(reference: str) -> str:
    functions = re.findall(r"(?m)^def +(\w+)", reference)
    return functions[0] if len(functions) == 1 else ""
