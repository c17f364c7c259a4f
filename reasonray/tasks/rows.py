"""Rows from a file, a URI or a Hub data set, each with the place to name in a message."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from reasonray.config.load import DATA_FILE, HUB_NAME
from reasonray.config.schema import Source
from reasonray.errors import UserError, first_line

Rows = Iterator[tuple[str, dict[str, Any]]]

MAX_CELL = 16 * 2**20  # characters in one CSV cell
HEADER_SEARCH = 20  # lines that may stand above a CSV file's header


def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read_rows(source: Source, split: str, question_columns: Collection[str]) -> Rows:
    """`split` is the default for a Hub data set. A CSV header is known by a question column."""
    path = source.path
    try:
        if (HUB_NAME.fullmatch(path) and not DATA_FILE.fullmatch(path)) or Path(path).is_dir():
            yield from numbered(_data_set(source, split))
            return
        if source.split or source.config:
            raise UserError(f"{path}: only a Hub data set has a split or a configuration, and this is a file")
        filesystem, inner = fs.FileSystem.from_uri(path) if "://" in path else (fs.LocalFileSystem(), path)
        suffix = PurePosixPath(inner.lower().removesuffix(".gz")).suffix
        if suffix == ".parquet":
            with filesystem.open_input_file(inner) as file:
                yield from numbered(row for batch in pq.ParquetFile(file).iter_batches() for row in batch.to_pylist())
            return
        with filesystem.open_input_stream(inner) as stream:
            if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv"):
                raise UserError(f"{path}: not a .jsonl, .json, .csv, .tsv or .parquet file")
            text = io.TextIOWrapper(stream, encoding="utf-8-sig").read()
        yield from _csv(path, text, question_columns) if suffix.endswith("sv") else _json(path, text)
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


def _csv(path: str, text: str, question_columns: Collection[str]) -> Rows:
    csv.field_size_limit(MAX_CELL)
    lines = list(io.StringIO(text))
    top, delimiter = _find_header(lines, question_columns)
    reader = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = top + 1
    try:
        header = [cell.strip() for cell in next(reader, [])]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise UserError(f"{path}, line {line}: two columns are named '{twice[0]}'")
        line = top + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} column names; "
                    f"put quotes around a value that holds {delimiter!r}"
                )
            cells = [cell.strip() for cell in cells[: len(header)]]
            if any(cells) and cells != header:
                cells += [""] * (len(header) - len(cells))
                yield f"line {line}", {name: cell for name, cell in zip(header, cells, strict=True) if name}
            line = top + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: not valid CSV: {error}") from None


def _find_header(lines: list[str], question_columns: Collection[str]) -> tuple[int, str]:
    """The header's line and delimiter: spreadsheets put titles above it, and vary the delimiter."""
    found = []
    for number, line in enumerate(lines[:HEADER_SEARCH]):
        for delimiter in ",;\t|":
            names = [column_name(cell.strip().strip('"')) for cell in line[:10_000].split(delimiter)]
            if any(name in question_columns for name in names):
                found.append((sum(map(bool, names)) == 1, number, delimiter))  # a lone word may be a title
    return min(found, key=lambda hit: hit[:2])[1:] if found else (0, ",")
