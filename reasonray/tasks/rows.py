"""Rows from a file, a URI or a Hub data set, each with the place to name in a message."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from reasonray.config.locations import GENERATED, is_hub_name
from reasonray.config.schema import Source
from reasonray.core.errors import UserError, first_line
from reasonray.store.files import filesystem_of
from reasonray.tasks import limits
from reasonray.tasks.columns import COLUMNS, column_name
from reasonray.tasks.json_rows import json_rows
from reasonray.tasks.limits import PastLimit
from reasonray.tasks.tables import CsvTable, Rows, workbook_rows
from reasonray.tasks.xml_rows import xml_rows

_BATCH = 128  # rows of a Parquet file that are unpacked at once; each may be large


def read_rows(source: Source, split: str, question_columns: Collection[str]) -> Rows:
    """A source's rows. `split` is the default for a Hub data set, and `question_columns` mark a table's header.

    The caller applies `source.limit`. Without one, a source past a limit is refused before its first row.
    """
    path = source.path
    if path == GENERATED:
        raise UserError(f"{path}: no such file, and this environment does not generate tasks")
    try:
        if is_hub_name(path) or Path(path).is_dir():
            data_set = _data_set(source, split)
            if _reads_all(source):
                limits.check_rows(data_set.num_rows)
                limits.check_size(data_set.data.nbytes)
            yield from numbered(data_set)
        else:
            yield from _file_rows(source, question_columns)
    except PastLimit as error:
        raise UserError(f"{path}: {error}") from None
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


def _reads_all(source: Source) -> bool:
    return source.limit is None or source.limit > limits.MAX_ROWS


def _file_rows(source: Source, question_columns: Collection[str]) -> Rows:
    path = source.path
    filesystem, inner = filesystem_of(path)
    suffix = PurePosixPath(inner.lower().removesuffix(".gz")).suffix
    if source.config or (source.split and suffix != ".xlsx"):
        raise UserError(f"{path}: only a Hub data set has a split or a configuration, and this is a file; leave it out")
    if suffix == ".parquet":
        with filesystem.open_input_file(inner) as file:
            yield from numbered(_parquet_rows(source, pq.ParquetFile(file)))
        return
    open_stream = functools.partial(filesystem.open_input_stream, inner)
    with open_stream() as stream:
        if suffix == ".xlsx":
            yield from workbook_rows(source, limits.read_whole(stream), question_columns)
        elif suffix == ".xml":
            content = limits.read_whole(stream)
            yield from numbered(xml_rows(path, content, lambda tag: column_name(tag) in question_columns))
        elif suffix in (".csv", ".tsv"):
            if _reads_all(source):
                limits.check_size(filesystem.get_file_info(inner).size)
                _check_row_count(open_stream, b"\n\r", lambda text: CsvTable(source, text, question_columns).records())
            yield from CsvTable(source, limits.text_of(stream), question_columns).rows()
        elif suffix in (".jsonl", ".ndjson", ".json"):
            if _reads_all(source):
                limits.check_size(filesystem.get_file_info(inner).size)
                _check_row_count(open_stream, b"{", lambda text: json_rows(path, text, skim=True))
            yield from json_rows(path, limits.text_of(stream))
        else:
            formats = ".jsonl, .json, .csv, .tsv, .xlsx, .xml or .parquet"
            raise UserError(f"{path}: not a {formats} file; save it as one, with that suffix")


def _check_row_count(
    open_stream: Callable[[], IO[bytes]], marks: bytes, skim: Callable[[IO[str]], Iterable[Any]]
) -> None:
    """Refuses a text file of too many rows. Each row has one of the `marks`, so most files need no parsing to pass."""
    with open_stream() as stream:
        upper_bound = sum(chunk.count(mark) for chunk in limits.chunks(stream) for mark in marks)
    if upper_bound < limits.MAX_ROWS:
        return
    with open_stream() as stream:
        rows = itertools.islice(skim(limits.text_of(stream)), limits.MAX_ROWS + 1)
        limits.check_rows(sum(1 for _ in rows))


def _parquet_rows(source: Source, file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0  # the file does not say: it holds a repeated value once
        for batch in file.iter_batches(_BATCH):
            unpacked += batch.nbytes
            limits.check_size(unpacked)
            yield batch

    if _reads_all(source):
        limits.check_rows(file.metadata.num_rows)
        for _ in batches():  # only to check the size
            pass
    answer_columns = {*COLUMNS["answer"], column_name(source.columns.get("answer", ""))}
    float32_columns = [field.name for field in file.schema_arrow if field.type == pa.float32()]
    float32_answers = [name for name in float32_columns if column_name(name) in answer_columns]
    for batch in batches():
        for name in float32_answers:  # widened directly, 0.1 becomes 0.10000000149
            widened = batch[name].cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(batch.schema.get_field_index(name), name, widened)
        yield from batch.to_pylist()
