"""Rows from a file, a URI or a Hub data set, each with the place to name in a message."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from reasonray.config.load import DATA_FILE, GENERATED, HUB_NAME
from reasonray.config.schema import Source
from reasonray.core.errors import UserError, first_line, suggest
from reasonray.store.files import filesystem_of
from reasonray.tasks import limits
from reasonray.tasks.json_rows import json_rows
from reasonray.tasks.limits import PastLimit
from reasonray.tasks.messages import CHAT_COLUMNS
from reasonray.tasks.workbook import Workbook
from reasonray.tasks.xml_rows import xml_rows

Rows = Iterator[tuple[str, dict[str, Any]]]
Records = Iterator[tuple[str, list[str]]]  # a table's rows, with their places

_DELIMITERS = ",;\t|"
_TOTALS = re.compile(r"(grand |sub)?totals?:?(\t[-\d.,% ]+)+", re.IGNORECASE)
HEADER_SEARCH = 20  # lines that may stand above a table's header
_BATCH = 128  # rows of a Parquet file that are unpacked at once; each may be large

# Where a row has several of a field's names, the first one wins.
COLUMNS = {
    "id": ("id", "task_id", "unique_id", "problem_id", "_id", "uid"),
    "question": ("question", "problem", "prompt", "query", "input", "instruction", "task", *CHAT_COLUMNS),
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


@functools.lru_cache(maxsize=4096)
def column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def read_rows(source: Source, split: str, question_columns: Collection[str]) -> Rows:
    """`split` is the default for a Hub data set. A table's header is known by a question column.

    The caller applies `source.limit`. Without one, a source past a limit is refused before its first row.
    """
    path = source.path
    if path == GENERATED:
        raise UserError(f"{path}: no such file, and this environment does not generate tasks")
    try:
        if (HUB_NAME.fullmatch(path) and not DATA_FILE.fullmatch(path)) or Path(path).is_dir():
            data_set = _data_set(source, split)
            if _reads_all(source):
                limits.check_rows(data_set.num_rows)
                limits.check_size(data_set.data.nbytes)
            yield from numbered(data_set)
        else:
            yield from _file(source, question_columns)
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


def _file(source: Source, question_columns: Collection[str]) -> Rows:
    path = source.path
    filesystem, inner = filesystem_of(path)
    suffix = PurePosixPath(inner.lower().removesuffix(".gz")).suffix
    if source.config or (source.split and suffix != ".xlsx"):
        raise UserError(f"{path}: only a Hub data set has a split or a configuration, and this is a file")
    if suffix == ".parquet":
        with filesystem.open_input_file(inner) as file:
            yield from numbered(_parquet(source, pq.ParquetFile(file)))
        return
    open_stream = functools.partial(filesystem.open_input_stream, inner)
    with open_stream() as stream:
        if suffix == ".xlsx":
            yield from _xlsx(source, limits.read_whole(stream), question_columns)
        elif suffix == ".xml":
            content = limits.read_whole(stream)
            yield from numbered(xml_rows(path, content, lambda tag: column_name(tag) in question_columns))
        elif suffix in (".csv", ".tsv"):
            if _reads_all(source):
                limits.check_size(filesystem.get_file_info(inner).size)
                _measure(open_stream, b"\n\r", lambda text: _Csv(source, text, question_columns).records())
            yield from _Csv(source, limits.text_of(stream), question_columns).rows()
        elif suffix in (".jsonl", ".ndjson", ".json"):
            if _reads_all(source):
                limits.check_size(filesystem.get_file_info(inner).size)
                _measure(open_stream, b"{", lambda text: json_rows(path, text, skim=True))
            yield from json_rows(path, limits.text_of(stream))
        else:
            raise UserError(f"{path}: not a .jsonl, .json, .csv, .tsv, .xlsx, .xml or .parquet file")


def _measure(open_stream: Callable[[], IO[bytes]], marks: bytes, skim: Callable[[IO[str]], Iterable[Any]]) -> None:
    """Refuse a text file past a limit. Each row has one of the `marks`, so most files need no parsing to pass."""
    with open_stream() as stream:
        most_rows = sum(chunk.count(mark) for chunk in limits.chunks(stream) for mark in marks)
    if most_rows >= limits.MAX_ROWS:
        with open_stream() as stream:
            for _ in itertools.islice(skim(limits.text_of(stream)), limits.MAX_ROWS, None):
                raise PastLimit(limits.TOO_MANY)


def _parquet(source: Source, file: pq.ParquetFile) -> Iterator[dict[str, Any]]:
    def batches() -> Iterator[pa.RecordBatch]:
        unpacked = 0  # the file does not say: it holds a repeated value once
        for batch in file.iter_batches(_BATCH):
            unpacked += batch.nbytes
            limits.check_size(unpacked)
            yield batch

    if _reads_all(source):
        limits.check_rows(file.metadata.num_rows)
        for _ in batches():
            pass
    answers = {*COLUMNS["answer"], column_name(source.columns.get("answer", ""))}
    narrow = [field.name for field in file.schema_arrow if field.type == pa.float32()]
    narrow = [name for name in narrow if column_name(name) in answers]
    for batch in batches():
        for name in narrow:  # widened directly, 0.1 becomes 0.10000000149
            widened = batch[name].cast(pa.string()).cast(pa.float64())
            batch = batch.set_column(batch.schema.get_field_index(name), name, widened)
        yield from batch.to_pylist()


class _Csv:
    """A table with commas, semicolons, tabs or bars."""

    def __init__(self, source: Source, text: IO[str], question_columns: Collection[str]) -> None:
        csv.field_size_limit(limits.MAX_ROW)
        self._path = source.path
        lines = self._lines(text)
        head = list(itertools.islice(lines, HEADER_SEARCH))
        candidates = [line[:10_000].split(delimiter) for line in head for delimiter in _DELIMITERS]
        self._top, which = divmod(_find_header(candidates, source, question_columns)[0], len(_DELIMITERS))
        self._delimiter = _DELIMITERS[which]
        table = itertools.chain(head[self._top :], lines)
        self._reader = csv.reader(table, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        self._header = [cell.strip() for _, cells in itertools.islice(self.records(), 1) for cell in cells]

    def rows(self) -> Rows:
        width = max((number for number, name in enumerate(self._header, 1) if name), default=0)
        return _table(self._path, f"line {self._top + 1}", self._header[:width], self._fitting(width))

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Those that are not read yet, each with its first line."""
        line = self._top + self._reader.line_num + 1
        try:
            for cells in self._reader:
                yield line, cells
                line = self._top + self._reader.line_num + 1
        except csv.Error as error:
            reason = limits.TOO_LONG if "field limit" in str(error) else f"not valid CSV: {error}"
            raise UserError(f"{self._path}, line {line}: {reason}") from None

    def _fitting(self, width: int) -> Records:
        for number, (line, raw) in enumerate(self.records(), 1):
            if number > limits.MAX_ROWS:  # blank ones too, which `limit` does not count
                raise PastLimit(limits.TOO_MANY)
            cells = [cell.strip() for cell in raw]
            # A note may stand apart from the table. A cell just after it is what an unquoted delimiter makes.
            if any(cells[len(self._header) :]) or any(cells[width : width + 1]):
                advice = f"put quotes around a value that holds {self._delimiter!r}"
                raise UserError(f"{self._path}, line {line}: {len(cells)} cells under {width} column names; {advice}")
            yield f"line {line}", cells[:width]

    def _lines(self, text: IO[str]) -> Iterator[str]:
        most = 2 * limits.MAX_ROW  # a cell's quotes are doubled
        for number, line in enumerate(iter(functools.partial(text.readline, most), ""), 1):
            if len(line) == most:
                raise UserError(f"{self._path}, line {number}: {limits.TOO_LONG}")
            yield line


def _table(path: str, header_place: str, header: list[str], records: Records) -> Rows:
    for name, count in Counter(header).items():
        if name and count > 1:
            raise UserError(f"{path}, {header_place}: two columns are named '{name}'")
    last = None
    for place, cells in records:
        if any(cells) and cells != header:
            last = place, cells
            yield place, {name: cell for name, cell in itertools.zip_longest(header, cells, fillvalue="") if name}
    if last and _TOTALS.fullmatch("\t".join(filter(None, last[1]))):
        raise UserError(f"{path}, {last[0]}: a row of totals is no task; delete it")


def _xlsx(source: Source, content: bytes, question_columns: Collection[str]) -> Rows:
    """The sheet that `split` names, or else the one that holds tasks."""
    try:
        book = Workbook(io.BytesIO(content))
        heads = {name: book.first_rows(name, HEADER_SEARCH) for name in book.names}
        tops = {name: _find_header(rows, source, question_columns) for name, rows in heads.items()}
        name = _choose_sheet(source, {name: has_tasks for name, (_, has_tasks) in tops.items()})
        top = tops[name][0]
        # A note beside the table is no sign of a broken row, as it is in a CSV file.
        header = {column: cell for row in heads[name][top : top + 1] for column, cell in enumerate(row) if cell}
        if header:
            records = ((f"row {number}", cells) for number, cells in book.rows(name, top + 2, header.keys()))
            yield from _table(source.path, f"row {top + 1}", list(header.values()), records)
    except (UserError, PastLimit):
        raise
    except Exception as error:  # of the archive, its XML, or the workbook in that
        raise UserError(f"{source.path}: not readable as an .xlsx workbook: {first_line(error)}") from None


def _choose_sheet(source: Source, has_tasks: dict[str, bool]) -> str:
    if source.split:
        if source.split not in has_tasks:
            raise UserError(f"{source.path}: no sheet '{source.split}'; {suggest(source.split, has_tasks)}")
        return source.split
    names = [name for name in has_tasks if has_tasks[name]] or list(has_tasks)[:1]
    if len(names) != 1:
        raise UserError(f"{source.path}: tasks stand on the sheets {', '.join(names)}; name one in `split` or --split")
    return names[0]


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
