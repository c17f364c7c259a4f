"""From a task to its problem, with all the tests that its row holds."""

import re
from dataclasses import replace

from reasonray.core.records import Task
from reasonray.envs.code.cases import function_problem, program_problem
from reasonray.envs.code.columns import Found, find_tests, stored
from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.replies import extract_program
from reasonray.envs.code.scripts import script_problem
from reasonray.envs.code.syntax import shows

EXAMPLES = "It must pass tests such as:"
# How the notes begin that `Code.prepare` adds to a question.
_NOTE = re.compile(
    rf"\n\n({EXAMPLES}\n|Start from this code\.\n|(Define [\w, ]+|Name the function \w+|Read from standard .*)\.\Z)"
)


def split_question(question: str) -> tuple[str, str]:
    """The statement as its row has it, and the note that was added."""
    note = _NOTE.search(question)
    return (question[: note.start()], question[note.start() :]) if note else (question, "")


def read_problem(task: Task) -> Problem:
    """Raises ValueError for a row whose tests cannot judge a program."""
    reference = _reference(task)
    statement, _ = split_question(task.question)
    try:
        problem = _problem(task, find_tests(task), statement, reference)
        for code in (problem.setup, *(test.code for test in problem.tests)):
            compile(code, "<test>", "exec")
    except SyntaxError as error:
        raise ValueError(f"a test is not valid Python: {error.msg}: {(error.text or '').strip()[:80]}") from None
    if not problem.tests:
        raise ValueError("its tests check nothing: there is no assert, and no input")
    problem = _with_more_inputs(problem, task, reference)
    # A job may ask for every test to be added to the question. Only a reference program can then supply others.
    given_away = _gives_away(task.question if reference else statement, problem.tests)
    other = problem.other_reading and replace(problem.other_reading, reference=reference, given_away=given_away)
    return replace(problem, reference=reference, given_away=given_away, other_reading=other)


def _gives_away(question: str, tests: list[Test]) -> bool:
    """Whether it holds every test, as code or in other words. Without arguments, there is no other test to hide."""
    words = _words(question)
    has_input = False
    for test in tests:
        given = _words(test.input.partition("(")[2] if test.code else test.input)
        _, stated, rest = words.partition(given)
        in_words = test.exact and stated and _words(test.expected) in f" {rest}"
        if not in_words and not (test.shown and (not test.code or shows(question, test.input))):
            return False
        has_input = has_input or bool(given.strip())
    return has_input


def _words(text: str) -> str:
    return " " + "".join(f"{word} " for word in re.findall(r"\w+", text.lower()))


def _problem(task: Task, found: Found, statement: str, reference: str) -> Problem:
    named = next((case.function for case in found.cases if case.function), "")
    entry_point = str(task.row.get("entry_point") or "").strip()
    # Text such as `train` in a column named `test` is a label.
    scripts = [script for script in found.scripts.values() if "(" in script or not found.cases]
    if not scripts:
        name = (named or entry_point).rpartition(".")[2]
        if name and not name.isidentifier():
            raise ValueError(f"{name!r} is not the name of a function")
        return function_problem(found.cases, name, task) if name else program_problem(found.cases, task.question)
    problem = script_problem(scripts, task, statement, reference)
    if found.cases and named:
        stored_tests = function_problem(found.cases, named, task)
        names = sorted({*problem.names, named})
        setup = f"{problem.setup}\n{stored_tests.setup}"
        return replace(problem, tests=problem.tests + stored_tests.tests, names=names, setup=setup)
    if found.cases and not entry_point:  # with one, they are the asserts over again, as text
        raise ValueError("it has both asserts and inputs with outputs; name the function that takes those in `fn_name`")
    return problem


def _reference(task: Task) -> str:
    text = str(task.row.get("code") or task.solution or "")
    return (extract_program(text, []) or "") if "```" in text else text


def _with_more_inputs(problem: Problem, task: Task, reference: str) -> Problem:
    """EvalPlus's own files give further arguments, whose results are those of the reference program."""
    inputs = [given for column in ("base_input", "plus_input") for given in stored(task.row.get(column)) or []]
    if not inputs:
        return problem
    name = str(task.row.get("entry_point"))
    if not reference or name not in problem.names:
        raise ValueError("`plus_input` needs an `entry_point` and a `canonical_solution`")
    code = f"_reference = _load({reference!r}).{name}\nfor _arguments in {inputs!r}:\n"
    code += f"    assert _agrees({name}, _reference, _arguments)"
    test = Test("further inputs", "the results of the reference program", code, movable=False, exact=False)
    return replace(problem, tests=[*problem.tests, test])
