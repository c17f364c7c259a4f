"""Rows from a file, a URI or a Hub data set, each with the place to name in a message."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq

from reasonray.config.load import DATA_FILE, GENERATED, HUB_NAME
from reasonray.config.schema import Source
from reasonray.errors import UserError, first_line, suggest
from reasonray.store.files import filesystem_of
from reasonray.tasks.workbook import read_sheets

Rows = Iterator[tuple[str, dict[str, Any]]]

MAX_ROW = 16 * 2**20  # characters
TOO_LONG = f"a row may hold at most {MAX_ROW:,} characters"
_DELIMITERS = ",;\t|"
HEADER_SEARCH = 20  # lines that may stand above a table's header

# Where a row has several of a field's names, the first one wins.
COLUMNS = {
    "id": ("id", "task_id", "unique_id", "problem_id", "_id", "uid"),
    "question": ("question", "problem", "prompt", "query", "input", "instruction", "task", "messages"),
    "answer": (
        "answer",
        "final_answer",
        "correct_answer",
        "expected_answer",
        "gold",
        "ground_truth",
        "target",
        "label",
        "output",
    ),
    "solution": ("solution", "rationale"),
}
# Columns that environments read. They only help to tell a header from a title.
_OTHER_COLUMNS = ("nums", "numbers", "game", "actions", "response", "test_list", "input_output", "options", "choices")


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read_rows(source: Source, split: str, question_columns: Collection[str]) -> Rows:
    """`split` is the default for a Hub data set. A table's header is known by a question column."""
    if (path := source.path) == GENERATED:
        raise UserError(f"{path}: no such file, and this environment does not generate tasks")
    try:
        if (HUB_NAME.fullmatch(path) and not DATA_FILE.fullmatch(path)) or Path(path).is_dir():
            yield from numbered(_data_set(source, split))
            return
        filesystem, inner = filesystem_of(path)
        suffix = PurePosixPath(inner.lower().removesuffix(".gz")).suffix
        if source.config or (source.split and suffix != ".xlsx"):
            raise UserError(f"{path}: only a Hub data set has a split or a configuration, and this is a file")
        if suffix == ".parquet":
            with filesystem.open_input_file(inner) as file:
                yield from numbered(row for batch in pq.ParquetFile(file).iter_batches() for row in batch.to_pylist())
            return
        with filesystem.open_input_stream(inner) as stream:
            if suffix in (".xlsx", ".xml"):
                yield from (_xlsx if suffix == ".xlsx" else _xml)(source, stream.read(), question_columns)
                return
            if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv"):
                raise UserError(f"{path}: not a .jsonl, .json, .csv, .tsv, .xlsx, .xml or .parquet file")
            text = io.TextIOWrapper(stream, encoding="utf-8-sig").read()
        yield from _csv(source, text, question_columns) if suffix.endswith("sv") else _json(path, text)
    except FileNotFoundError:
        raise UserError(f"{path}: no such file") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path}: {first_line(error)}") from None


def numbered(rows: Iterable[Any]) -> Rows:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _data_set(source: Source, split: str) -> Any:
    import datasets

    try:
        return datasets.load_dataset(source.path, source.config, split=source.split or split)
    except Exception as error:  # the Hub client has a family of errors for each transport
        reason = " ".join(str(error).split())
        raise UserError(f"{source.path}: not a file, and not readable as a Hub data set: {reason}") from None


class _AsTyped(float):
    """A JSON number that prints as it was typed, so that an answer of 0.10 or 1e3 is not rewritten."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _json(path: str, text: str) -> Rows:
    """An array of objects, or objects one after another, whatever the file's suffix says."""
    decoder, gap = json.JSONDecoder(parse_float=_AsTyped), re.compile(r"\s*")
    end, line = 0, 1
    while (start := gap.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", end, start)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            broken = error.lineno if text[start] == "[" else line
            raise UserError(f"{path}, line {broken}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line}: not readable as JSON: {first_line(error)}") from None
        for place, row in numbered(value) if isinstance(value, list) else [(f"line {line}", value)]:
            if not isinstance(row, dict):
                raise UserError(f"{path}, {place}: a task is a JSON object, not {str(row)[:40]!r}")
            yield place, row
        line += text.count("\n", start, end)


def _csv(source: Source, text: str, question_columns: Collection[str]) -> Rows:
    csv.field_size_limit(MAX_ROW)
    path, lines = source.path, list(io.StringIO(text))
    candidates = [line[:10_000].split(delimiter) for line in lines[:HEADER_SEARCH] for delimiter in _DELIMITERS]
    top, which = divmod(_find_header(candidates, source, question_columns)[0], len(_DELIMITERS))
    delimiter = _DELIMITERS[which]
    reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)

    def records() -> Iterator[tuple[str, list[str]]]:
        line = top + 1
        try:
            for cells in reader:
                yield f"line {line}", [cell.strip() for cell in cells]
                line = top + reader.line_num + 1
        except csv.Error as error:
            reason = TOO_LONG if "field limit" in str(error) else f"not valid CSV: {error}"
            raise UserError(f"{path}, line {line}: {reason}") from None

    return _table(path, records(), f"put quotes around a value that holds {delimiter!r}")


def _table(path: str, records: Iterator[tuple[str, list[str]]], overflow_advice: str) -> Rows:
    """The rows under the first record, which is the header."""
    place, header = next(records, ("", []))
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path}, {place}: two columns are named '{twice[0]}'")
    for place, cells in records:
        if any(cells[len(header) :]):
            raise UserError(f"{path}, {place}: {len(cells)} cells under {len(header)} column names; {overflow_advice}")
        if any(cells := cells[: len(header)]) and cells != header:
            yield place, {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}


def _xlsx(source: Source, content: bytes, question_columns: Collection[str]) -> Rows:
    """The sheet that `split` names, or else the one that holds tasks."""
    try:
        sheets = read_sheets(content)
    except Exception as error:  # of the archive, its XML, or the workbook in that
        raise UserError(f"{source.path}: not readable as an .xlsx workbook: {first_line(error)}") from None
    tops = {name: _find_header(rows[:HEADER_SEARCH], source, question_columns) for name, rows in sheets.items()}
    names = [source.split] if source.split else [name for name in sheets if tops[name][1]] or list(sheets)[:1]
    if len(names) != 1:
        raise UserError(f"{source.path}: tasks stand on the sheets {', '.join(names)}; name one in `split` or --split")
    if (name := names[0]) not in sheets:
        raise UserError(f"{source.path}: no sheet '{name}'; {suggest(name, sheets)}")
    top, width = tops[name][0], max(map(len, sheets[name]), default=0)
    # Padded, since a note beside the table is no sign of a broken row, as it is in a CSV file.
    records = ((f"row {n}", row + [""] * (width - len(row))) for n, row in enumerate(sheets[name][top:], top + 1))
    return _table(source.path, records, "")


def _xml(source: Source, content: bytes, question_columns: Collection[str]) -> Rows:
    """The elements of the kind that holds a question. Their attributes and children are the columns."""
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two for its encoding
        raise UserError(f"{source.path}: not valid XML: {error}") from None
    holders = (
        e.tag for e in root.iter() for child in e if not len(child) and column_name(child.tag) in question_columns
    )
    elements = root.iter(tag) if (tag := next(holders, None)) else root
    return numbered(e.attrib | {child.tag: "".join(child.itertext()).strip() for child in e} for e in elements)


def _find_header(rows: list[list[str]], source: Source, question_columns: Collection[str]) -> tuple[int, bool]:
    """Which row is the header, since spreadsheets put titles above it, and whether its names show that."""
    known = set(question_columns).union(*COLUMNS.values(), _OTHER_COLUMNS, map(column_name, source.columns.values()))

    def rank(cells: list[str]) -> tuple[bool, bool, bool]:
        names = [name for cell in cells if (name := column_name(cell.strip().strip('"')))]
        asks = any(name in question_columns for name in names)
        # Two known names are enough: counting further would let a row of such words displace the header above it.
        # A lone word may be a title, and some environments make the question from columns of their own.
        return len(known.intersection(names)) > 1, asks, len(names) > 1 and (asks or all(map(str.isidentifier, names)))

    ranks = [rank(cells) for cells in rows or [[]]]
    return ranks.index(best := max(ranks)), any(best[:2])
