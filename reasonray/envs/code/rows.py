"""Where published rows keep their statement and their reference program."""

import ast
import re
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.envs.code.columns import MAX_TESTS, decode_cell
from reasonray.envs.code.replies import fenced
from reasonray.envs.code.syntax import parse_or_none

_QUESTIONS = ("question", "problem", "prompt", "query", "input", "instruction", "task", "messages")
_STATEMENTS = ("instruct_prompt", "question_content", "problem_statement", "problem_description", "description")
_SECTIONS = {"input_format": "Input", "output_format": "Output"}  # Codeforces keeps these apart
_CODE_CONTESTS_PYTHON = 3  # its number for the language Python 3


def read_row(row: dict[str, Any]) -> dict[str, Any]:
    """Give a row a question, and its reference program as a solution."""
    row = dict(row)
    row.pop("incorrect_solutions", None)
    if {"input_output", "difficulty"} <= row.keys() and not row.get("test"):  # APPS, as published
        _check_apps_tests(row["input_output"])
    if "prompt" not in row and row.get("complete_prompt"):
        row["prompt"] = row["complete_prompt"]
    _infer_entry_point(row)

    reference = row.get("code") or row.get("gold_standard_solution")
    prompt = row.get("prompt")
    if row.get("entry_point") and isinstance(prompt, str) and parse_or_none(closed(prompt)):  # HumanEval's layout
        _add_question_for_code(row, prompt)
        reference = _reference_for_code(row, prompt)
    elif "text" in row and "prompt" not in row:  # MBPP's
        row.setdefault("question", row["text"])
    elif solutions := row.pop("solutions", None):  # hundreds of programs, which would travel with every move
        reference = _first_solution(solutions)
    if not any(name in row for name in _QUESTIONS):
        _add_question_from_statement(row)

    if not reference:
        return row
    already_fenced = str(reference).lstrip().startswith("```")
    solution = reference if already_fenced else fenced(str(reference))
    return {"solution": solution} | row  # a row's own `solution` wins


def closed(prompt: str) -> str:
    """A prompt that ends in a signature, made valid Python."""
    prompt = prompt.rstrip()
    return f"{prompt} pass" if prompt.endswith(":") else prompt


def is_stub(prompt: str, entry_point: str) -> bool:
    """Whether code starts what the reply must define. Other code only prepares for it, with imports and helpers."""
    name = re.split(r"\W", entry_point.strip())[0]
    return bool(re.search(rf"^(async )?(def|class) +{name}\b", prompt, re.MULTILINE))


def _check_apps_tests(tests: Any) -> None:
    if not tests or re.search(r'"inputs": \[\]', str(tests)[:100]):
        raise Unusable("it has no tests")
    if len(tests) > MAX_TESTS:
        raise Unusable(f"its tests hold more than {MAX_TESTS:,} characters")


def _infer_entry_point(row: dict[str, Any]) -> None:
    """Where a row names no `entry_point`, its `check` is for the function that its prompt ends in."""
    if row.get("entry_point") or row.get("test_list") or "def check(" not in str(row.get("test")):
        return
    tree = parse_or_none(closed(str(row.get("prompt") or "")))
    if tree and tree.body and isinstance(tree.body[-1], ast.FunctionDef):
        row["entry_point"] = tree.body[-1].name


def _add_question_for_code(row: dict[str, Any], prompt: str) -> None:
    """The `prompt` is code, which stays in the row for the tests, so the question is another column."""
    if "question" in row:
        return
    if is_stub(prompt, str(row["entry_point"])):
        row["question"] = row.get("instruct_prompt") or f"Complete this function.\n\n{fenced(prompt)}"
        return
    statement = _first_text(row, (*_STATEMENTS, "problem", "query", "instruction", "text"))
    row["question"] = statement or ast.get_docstring(ast.parse(closed(prompt))) or prompt


def _reference_for_code(row: dict[str, Any], prompt: str) -> Any:
    """The reference program of a row whose `prompt` is code. After a stub, the row holds only the function's body."""
    solution = row.get("canonical_solution")
    if is_stub(prompt, str(row["entry_point"])):
        return f"{prompt}{solution}" if solution else None
    return solution or row.get("completion") or row.get("code")


def _add_question_from_statement(row: dict[str, Any]) -> None:
    if statement := _first_text(row, _STATEMENTS):
        sections = [f"{title}\n{row[name]}" for name, title in _SECTIONS.items() if row.get(name)]
        row["question"] = "\n\n".join([statement, *sections])


def _first_text(row: dict[str, Any], names: tuple[str, ...]) -> str | None:
    """The first of these columns that holds some text."""
    return next((row[name] for name in names if isinstance(row.get(name), str) and row[name].strip()), None)


def _first_solution(solutions: Any) -> Any:
    """The first Python program of a `solutions` column, in the layout of CodeContests or of APPS."""
    match decode_cell(solutions):
        case {"language": list(languages), "solution": list(programs)}:
            pairs = zip(languages, programs, strict=False)
            return next((program for language, program in pairs if language == _CODE_CONTESTS_PYTHON), None)
        case list(programs):
            return next(iter(programs), None)
        case str(program) if parse_or_none(program):
            return program
    raise ValueError(f"`solutions` should be a JSON list, not {str(solutions)[:40]!r}")
