"""Where published rows keep their statement and their reference program."""

import ast
import re
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.envs.code.columns import MAX_TESTS, stored
from reasonray.envs.code.replies import fenced
from reasonray.envs.code.syntax import parse_or_none

_QUESTIONS = ("question", "problem", "prompt", "query", "input", "instruction", "task", "messages")
_STATEMENTS = ("instruct_prompt", "question_content", "problem_statement", "problem_description", "description")
_SECTIONS = {"input_format": "Input", "output_format": "Output"}  # Codeforces keeps these apart
_CODE_CONTESTS_PYTHON = 3


def read_row(row: dict[str, Any]) -> dict[str, Any]:
    """Give a row a question, and its reference program as a solution."""
    row = dict(row)
    row.pop("incorrect_solutions", None)
    if {"input_output", "difficulty"} <= row.keys() and not row.get("test"):  # APPS, as published
        _check_size(row["input_output"])
    if "prompt" not in row and row.get("complete_prompt"):
        row["prompt"] = row["complete_prompt"]
    _name_entry_point(row)
    reference = row.get("code") or row.get("gold_standard_solution")
    prompt = row.get("prompt")
    if row.get("entry_point") and isinstance(prompt, str) and parse_or_none(closed(prompt)):
        _ask_beside_code(row, prompt)
        reference = row.get("canonical_solution") and f"{prompt}{row['canonical_solution']}"
        if not is_stub(prompt, str(row["entry_point"])):
            reference = row.get("canonical_solution") or row.get("completion") or row.get("code")
    elif "text" in row and "prompt" not in row:
        row.setdefault("question", row["text"])
    elif solutions := row.pop("solutions", None):  # hundreds of programs, which would travel with every move
        reference = _first_solution(solutions)
    if not any(name in row for name in _QUESTIONS) and (statement := _first(row, _STATEMENTS)):
        sections = [f"{title}\n{row[name]}" for name, title in _SECTIONS.items() if row.get(name)]
        row["question"] = "\n\n".join([statement, *sections])
    if not reference:
        return row
    already_fenced = str(reference).lstrip().startswith("```")
    return {"solution": reference if already_fenced else fenced(str(reference))} | row


def closed(prompt: str) -> str:
    """A prompt that ends in a signature, made valid Python."""
    prompt = prompt.rstrip()
    return f"{prompt} pass" if prompt.endswith(":") else prompt


def is_stub(prompt: str, entry_point: str) -> bool:
    """Whether code starts what the reply must define. Other code only prepares for it, with imports and helpers."""
    name = re.split(r"\W", entry_point.strip())[0]
    return bool(re.search(rf"^(async )?(def|class) +{name}\b", prompt, re.MULTILINE))


def _check_size(tests: Any) -> None:
    if not tests or re.search(r'"inputs": \[\]', str(tests)[:100]):
        raise Unusable("it has no tests")
    if len(tests) > MAX_TESTS:
        raise Unusable(f"its tests hold more than {MAX_TESTS:,} characters")


def _name_entry_point(row: dict[str, Any]) -> None:
    """Without one, a `check` is for the function that the prompt ends in."""
    if row.get("entry_point") or row.get("test_list") or "def check(" not in str(row.get("test")):
        return
    tree = parse_or_none(closed(str(row.get("prompt") or "")))
    if tree and tree.body and isinstance(tree.body[-1], ast.FunctionDef):
        row["entry_point"] = tree.body[-1].name


def _ask_beside_code(row: dict[str, Any], prompt: str) -> None:
    """The `prompt` is code, which stays in the row for the tests, so the question is another column."""
    if "question" in row:
        return
    if is_stub(prompt, str(row["entry_point"])):
        row["question"] = row.get("instruct_prompt") or f"Complete this function.\n\n{fenced(prompt)}"
        return
    statement = _first(row, (*_STATEMENTS, "problem", "query", "instruction", "text"))
    row["question"] = statement or ast.get_docstring(ast.parse(closed(prompt))) or prompt


def _first(row: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((row[name] for name in names if isinstance(row.get(name), str) and row[name].strip()), None)


def _first_solution(solutions: Any) -> Any:
    match stored(solutions):
        case {"language": list(languages), "solution": list(programs)}:
            pairs = zip(languages, programs, strict=False)
            return next((program for language, program in pairs if language == _CODE_CONTESTS_PYTHON), None)
        case list(programs):
            return next(iter(programs), None)
        case str(program) if parse_or_none(program):
            return program
    raise ValueError(f"`solutions` should be a JSON list, not {str(solutions)[:40]!r}")
