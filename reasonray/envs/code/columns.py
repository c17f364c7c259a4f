"""Finds every test in a row. A column's name says that it holds tests, and its value's shape says of which kind."""

import ast
import base64
import contextlib
import json
import pickletools
import re
import textwrap
import zlib
from dataclasses import dataclass, field
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.core.records import Task

MAX_TESTS = 2**23  # characters

_TEST_COLUMN = re.compile(
    r"(\w+_)?(tests?|test_?cases?|test_list|test_code|asserts|assertions?)"
    r"(_(plus|hidden|private|public|extra|extended|full|all|\d+))?"
    r"|input_output|verification_info"
)
_FIRST_COLUMNS = ("test_list", "challenge_test_list", "public_tests", "public_test_cases")
_INPUTS = ("inputs", "input", "stdin", "args", "arguments")
_OUTPUTS = ("outputs", "output", "stdout", "expected_outputs", "expected_output", "expected")
_FUNCTION_NAMES = ("fn_name", "func_name", "function_name")
_JUDGES = ("checker", "generated_checker", "interaction_format")


@dataclass(frozen=True)
class Case:
    """A stored input and output: of a function, if one is named, or else of the whole program."""

    input: Any
    output: Any
    function: str = ""


@dataclass
class Found:
    scripts: dict[str, str] = field(default_factory=dict)  # Python source, by column
    cases: list[Case] = field(default_factory=list)


def find_tests(task: Task) -> Found:
    row = task.row
    _check_language(row)
    for name in _JUDGES:
        if isinstance(row.get(name), str) and row[name].strip():
            raise Unusable(f"its outputs are judged by its `{name}`, which is not run")
    columns = [name for name in _FIRST_COLUMNS if name in row]
    columns += [name for name in row if _TEST_COLUMN.fullmatch(name) and name not in columns]
    found = Found()
    for column in columns:
        _add(found, column, row[column], function_name(row))
    if any(row[column] for column in columns):
        return found
    if "inputs" in row and "outputs" in row:
        _add(found, "the row", {key: stored(row[key]) for key in ("inputs", "outputs")}, function_name(row))
    elif re.search(r"\bassert\b|[\"']inputs?[\"']:", task.answer or ""):  # as reinforcement learning sets keep them
        _add(found, "answer", task.answer, function_name(row))
    else:
        raise ValueError("no tests; a row needs a column such as `test_list`, `test`, `tests` or `input_output`")
    return found


def function_name(holder: dict[str, Any]) -> str:
    metadata = stored(holder.get("metadata"))
    names = (metadata if isinstance(metadata, dict) else {}) | holder
    return next((str(names[key]) for key in _FUNCTION_NAMES if names.get(key)), "")


def stored(value: Any) -> Any:
    """A value, or what its text holds as JSON or as pandas writes a list or a mapping."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                return parse(value.strip())
    return value


def lines(value: Any) -> str:
    text = "".join(f"{line}\n" for line in value) if isinstance(value, list) else str(value)
    return re.sub("\r\n?", "\n", text)


def source(value: Any) -> str:
    """A list of statements, such a list in a CSV cell, or plain source text."""
    value = stored(value)
    pieces = value if isinstance(value, list) else [value or ""]
    return lines([_bare(lines(str(piece))) for piece in pieces])


def _bare(code: str) -> str:
    """Without a fence around it, or a margin."""
    in_fence = re.fullmatch(r"\s*```\w*\n(.*)```\s*", code, re.DOTALL)
    code = in_fence[1] if in_fence else code
    return (textwrap.dedent(code) if code.lstrip("\n")[:1].isspace() else code).strip()


def _add(found: Found, column: str, value: Any, function: str) -> None:
    value = stored(_decompressed(value) if isinstance(value, str) else value)
    if not value or isinstance(value, int | float):  # a count or a flag, such as `num_tests`
        return
    if column == "input_output" and isinstance(value, str):
        raise ValueError(f"`{column}` should be a JSON object, not {value[:40]!r}")
    if isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        found.scripts[column] = found.scripts.get(column, "") + source(value)
    elif isinstance(value, list):
        for item in value:
            _add_item(found, column, item, function)
    elif isinstance(value, dict):
        _add_mapping(found, column, value, function_name(value) or function)


def _add_item(found: Found, column: str, item: Any, function: str) -> None:
    if isinstance(item, list | tuple) and len(item) == 2:
        found.cases.append(Case(item[0], item[1], function))
        return
    keys = _input_and_output(item) if isinstance(item, dict) else None
    if not keys and isinstance(item, dict) and any(map(_TEST_COLUMN.fullmatch, item)):
        _add_mapping(found, column, item, function)
        return
    if not keys:
        raise ValueError(f"each test in `{column}` needs an `input` and an `output`, unlike {str(item)[:40]!r}")
    found.cases.append(Case(item[keys[0]], item[keys[1]], function_name(item) or function))


def _add_mapping(found: Found, column: str, mapping: dict[str, Any], function: str) -> None:
    _check_language(mapping)
    if keys := _input_and_output(mapping):
        inputs, outputs = (mapping[key] for key in keys)
        if isinstance(inputs, str) and isinstance(outputs, str):
            inputs, outputs = [inputs], [outputs]
        if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
            raise ValueError(f"`{column}` needs `{keys[0]}` and `{keys[1]}`, two lists of the same length")
        found.cases += [Case(given, expected, function) for given, expected in zip(inputs, outputs, strict=True)]
        return
    inner = [key for key in mapping if _TEST_COLUMN.fullmatch(key) or key in ("functional", "ground_truth")]
    if not inner:
        raise ValueError(f"`{column}` needs `inputs` and `outputs`, two lists of the same length, or `test_cases`")
    for key in inner:
        _add(found, column, mapping[key], function)


def _input_and_output(mapping: dict[str, Any]) -> tuple[str, str] | None:
    inputs = [key for key in _INPUTS if key in mapping]
    outputs = [key for key in _OUTPUTS if key in mapping]
    return (inputs[0], outputs[0]) if inputs and outputs else None


def _check_language(holder: dict[str, Any]) -> None:
    """`language` may also be that of the statement, so only programming languages are refused."""
    language = str(holder.get("language")).lower()
    if language in ("c", "cpp", "c++", "java", "javascript", "js", "typescript", "go", "rust"):
        raise Unusable(f"it is in {language}, and only Python is run")


def _decompressed(text: str) -> str:
    """LiveCodeBench's private tests are JSON text, pickled, compressed and in Base64. The pickle is read, not run."""
    if not re.fullmatch(r"eJ[A-Za-z0-9+/=]{16,}", text):
        return text
    inflater = zlib.decompressobj()
    try:
        pickled = inflater.decompress(base64.b64decode(text), MAX_TESTS)
    except (ValueError, zlib.error):
        raise ValueError("its compressed tests are damaged") from None
    if inflater.unconsumed_tail:
        raise Unusable(f"its tests hold more than {MAX_TESTS:,} characters")
    return next((argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)), text)
