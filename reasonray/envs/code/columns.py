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
    r"(\w+_)?(tests?|test_?cases?|test_list|test_code|asserts|assertions?)"  # such as `private_tests`
    r"(_(plus|hidden|private|public|extra|extended|full|all|\d+))?"  # or `test_plus`
    r"|input_output|verification_info"
)
_TESTS_IN_TEXT = re.compile(r"\bassert\b|[\"']inputs?[\"']:")
_COMPRESSED = re.compile(r"eJ[A-Za-z0-9+/=]{16,}")  # zlib's header reads `eJ` in Base64
_FIRST_COLUMNS = ("test_list", "challenge_test_list", "public_tests", "public_test_cases")  # the first test is public
_INPUTS = ("inputs", "input", "stdin", "args", "arguments")
_OUTPUTS = ("outputs", "output", "stdout", "expected_outputs", "expected_output", "expected")
_FUNCTION_NAMES = ("fn_name", "func_name", "function_name")
_JUDGE_COLUMNS = ("checker", "generated_checker", "interaction_format")


@dataclass(frozen=True)
class Case:
    """A stored input and output: of a function, if one is named, or else of the whole program."""

    input: Any
    output: Any
    function: str = ""


@dataclass
class FoundTests:
    """A row's tests of both kinds, as the row has them."""

    scripts: dict[str, str] = field(default_factory=dict)  # Python source, by column
    cases: list[Case] = field(default_factory=list)


def find_tests(task: Task) -> FoundTests:
    row = task.row
    _check_language(row)
    for name in _JUDGE_COLUMNS:
        if isinstance(row.get(name), str) and row[name].strip():
            raise Unusable(f"its outputs are judged by its `{name}`, which is not run")
    columns = [name for name in _FIRST_COLUMNS if name in row]
    columns += [name for name in row if _TEST_COLUMN.fullmatch(name) and name not in columns]
    found = FoundTests()
    for column in columns:
        _add_value(found, column, row[column], function_name(row))
    if any(row[column] for column in columns):
        return found
    if "inputs" in row and "outputs" in row:
        cases = {"inputs": decode_cell(row["inputs"]), "outputs": decode_cell(row["outputs"])}
        _add_value(found, "the row", cases, function_name(row))
    elif _TESTS_IN_TEXT.search(task.answer or ""):  # as reinforcement learning sets keep them
        _add_value(found, "answer", task.answer, function_name(row))
    else:
        raise ValueError("no tests; a row needs a column such as `test_list`, `test`, `tests` or `input_output`")
    return found


def function_name(mapping: dict[str, Any]) -> str:
    """The function under test, as a row or a test names it, or else as its `metadata` does. Empty if none does."""
    metadata = decode_cell(mapping.get("metadata"))
    if isinstance(metadata, dict):
        mapping = metadata | mapping
    return next((str(mapping[key]) for key in _FUNCTION_NAMES if mapping.get(key)), "")


def decode_cell(value: Any) -> Any:
    """A value, or what its text holds as JSON or as pandas writes a list or a mapping."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                return parse(value.strip())
    return value


def as_lines(value: Any) -> str:
    """A list of lines or any other value as one text, with Unix line ends."""
    text = "".join(f"{line}\n" for line in value) if isinstance(value, list) else str(value)
    return re.sub("\r\n?", "\n", text)


def as_source(value: Any) -> str:
    """Python source from a list of statements, from such a list in a CSV cell, or from plain text."""
    value = decode_cell(value)
    pieces = value if isinstance(value, list) else [value or ""]
    return as_lines([_without_fence(as_lines(str(piece))) for piece in pieces])


def _without_fence(code: str) -> str:
    """The code without a fence around it, or a margin."""
    if in_fence := re.fullmatch(r"\s*```\w*\n(.*)```\s*", code, re.DOTALL):
        code = in_fence[1]
    first_character = code.lstrip("\n")[:1]
    if first_character.isspace():
        code = textwrap.dedent(code)
    return code.strip()


def _add_value(found: FoundTests, column: str, value: Any, function: str) -> None:
    """Add the tests that a column holds: a script, a list of cases, or a mapping."""
    if isinstance(value, str):
        value = decode_cell(_decompressed(value))
    if not value or isinstance(value, int | float):  # a count or a flag, such as `num_tests`
        return
    if column == "input_output" and isinstance(value, str):
        raise ValueError(f"`{column}` should be a JSON object, not {value[:40]!r}")
    if isinstance(value, str) or (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        found.scripts[column] = found.scripts.get(column, "") + as_source(value)
    elif isinstance(value, list):
        for item in value:
            _add_item(found, column, item, function)
    elif isinstance(value, dict):
        _add_mapping(found, column, value, function_name(value) or function)


def _add_item(found: FoundTests, column: str, item: Any, function: str) -> None:
    """Add one item of a list: a pair, a mapping with an input and an output, or a mapping that holds more tests."""
    if isinstance(item, list | tuple) and len(item) == 2:
        found.cases.append(Case(item[0], item[1], function))
        return
    if isinstance(item, dict):
        if keys := _input_and_output(item):
            input_key, output_key = keys
            found.cases.append(Case(item[input_key], item[output_key], function_name(item) or function))
            return
        if any(_TEST_COLUMN.fullmatch(key) for key in item):
            _add_mapping(found, column, item, function)
            return
    raise ValueError(f"each test in `{column}` needs an `input` and an `output`, unlike {str(item)[:40]!r}")


def _add_mapping(found: FoundTests, column: str, mapping: dict[str, Any], function: str) -> None:
    """Add a mapping's parallel lists of inputs and outputs, or else the tests under its keys."""
    _check_language(mapping)
    if keys := _input_and_output(mapping):
        input_key, output_key = keys
        inputs = mapping[input_key]
        outputs = mapping[output_key]
        if isinstance(inputs, str) and isinstance(outputs, str):
            found.cases.append(Case(inputs, outputs, function))
            return
        if not (isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)):
            raise ValueError(f"`{column}` needs `{input_key}` and `{output_key}`, two lists of the same length")
        found.cases += [Case(given, expected, function) for given, expected in zip(inputs, outputs, strict=True)]
        return
    inner = [key for key in mapping if _TEST_COLUMN.fullmatch(key) or key in ("functional", "ground_truth")]
    if not inner:
        raise ValueError(f"`{column}` needs `inputs` and `outputs`, two lists of the same length, or `test_cases`")
    for key in inner:
        _add_value(found, column, mapping[key], function)


def _input_and_output(mapping: dict[str, Any]) -> tuple[str, str] | None:
    """The keys under which a mapping holds its input and its output, if it has both."""
    inputs = [key for key in _INPUTS if key in mapping]
    outputs = [key for key in _OUTPUTS if key in mapping]
    return (inputs[0], outputs[0]) if inputs and outputs else None


def _check_language(mapping: dict[str, Any]) -> None:
    """`language` may also be that of the statement, so only programming languages are refused."""
    language = str(mapping.get("language")).lower()
    if language in ("c", "cpp", "c++", "java", "javascript", "js", "typescript", "go", "rust"):
        raise Unusable(f"it is in {language}, and only Python is run")


def _decompressed(text: str) -> str:
    """LiveCodeBench's private tests are JSON text, pickled, compressed and in Base64. The pickle is read, not run."""
    if not _COMPRESSED.fullmatch(text):
        return text
    inflater = zlib.decompressobj()
    try:
        pickled = inflater.decompress(base64.b64decode(text), MAX_TESTS)
    except (ValueError, zlib.error):
        raise ValueError("its compressed tests are damaged") from None
    if inflater.unconsumed_tail:
        raise Unusable(f"its tests hold more than {MAX_TESTS:,} characters")
    return next((argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)), text)
