"""From a task to its problem, with all the tests that its row holds."""

import re
from dataclasses import replace
from typing import Any

from reasonray.core.records import Task
from reasonray.envs.code.cases import function_problem, program_problem
from reasonray.envs.code.columns import FoundTests, decode_cell, find_tests
from reasonray.envs.code.notes import split_question
from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.replies import extract_program
from reasonray.envs.code.scripts import script_problem
from reasonray.envs.code.syntax import shows


def read_problem(task: Task) -> Problem:
    """Raises ValueError for a row whose tests cannot judge a program."""
    reference = _reference_program(task)
    statement, _ = split_question(task.question)
    try:
        problem = _build_problem(task, find_tests(task), statement, reference)
        for code in (problem.setup, *(test.code for test in problem.tests)):
            compile(code, "<test>", "exec")
    except SyntaxError as error:
        raise ValueError(f"a test is not valid Python: {error.msg}: {(error.text or '').strip()[:80]}") from None
    if not problem.tests:
        raise ValueError("its tests check nothing: there is no assert, and no input")
    problem = _with_more_inputs(problem, task, reference)
    # A job may ask for every test to be added to the question. Only a reference program can then supply others.
    given_away = _gives_away(task.question if reference else statement, problem.tests)
    other_reading = problem.other_reading
    if other_reading:
        other_reading = replace(other_reading, reference=reference, given_away=given_away)
    return replace(problem, reference=reference, given_away=given_away, other_reading=other_reading)


def _gives_away(question: str, tests: list[Test]) -> bool:
    """Whether a question holds every test, as code or in words. Without inputs, there is no other test to hide."""
    question_words = _words(question)
    has_input = False
    for test in tests:
        test_input = test.input.partition("(")[2] if test.code else test.input  # of a call, only its arguments
        input_words = _words(test_input)
        _, found_input, after_input = question_words.partition(input_words)
        in_words = test.exact and found_input and _words(test.expected) in f" {after_input}"
        as_code = test.shown and (not test.code or shows(question, test.input))
        if not (in_words or as_code):
            return False
        has_input = has_input or bool(input_words.strip())
    return has_input


def _words(text: str) -> str:
    """The words in lower case, with a space on both sides of each, so that only whole words match."""
    return " " + "".join(f"{word} " for word in re.findall(r"\w+", text.lower()))


def _build_problem(task: Task, found: FoundTests, statement: str, reference: str) -> Problem:
    """One problem from a row's test scripts, its stored cases, or both."""
    function = next((case.function for case in found.cases if case.function), "")
    entry_point = str(task.row.get("entry_point") or "").strip()
    # Text such as `train` in a column named `test` is a label.
    scripts = [script for script in found.scripts.values() if "(" in script or not found.cases]
    if not scripts:
        name = (function or entry_point).rpartition(".")[2]
        if not name:
            return program_problem(found.cases, task.question)
        if not name.isidentifier():
            raise ValueError(f"{name!r} is not the name of a function")
        return function_problem(found.cases, name, task)

    problem = script_problem(scripts, task, statement, reference)
    if found.cases and function:
        from_cases = function_problem(found.cases, function, task)
        names = sorted({*problem.names, function})
        setup = f"{problem.setup}\n{from_cases.setup}"
        return replace(problem, tests=problem.tests + from_cases.tests, names=names, setup=setup)
    if found.cases and not entry_point:  # with one, the cases are the asserts over again, as text
        raise ValueError("it has both asserts and inputs with outputs; name the function that takes those in `fn_name`")
    return problem


def _reference_program(task: Task) -> str:
    text = str(task.row.get("code") or task.solution or "")
    if "```" not in text:
        return text
    return extract_program(text, []) or ""


def _with_more_inputs(problem: Problem, task: Task, reference: str) -> Problem:
    """EvalPlus's own files give further arguments, whose results are those of the reference program."""
    inputs: list[Any] = []
    for column in ("base_input", "plus_input"):
        inputs += decode_cell(task.row.get(column)) or []
    if not inputs:
        return problem
    name = str(task.row.get("entry_point"))
    if not reference or name not in problem.names:
        raise ValueError("`plus_input` needs an `entry_point` and a `canonical_solution`")
    code = (
        f"_reference = _load({reference!r}).{name}\n"
        f"for _arguments in {inputs!r}:\n"
        f"    assert _agrees({name}, _reference, _arguments)"
    )
    test = Test("further inputs", "the results of the reference program", code, movable=False, exact=False)
    return replace(problem, tests=[*problem.tests, test])
