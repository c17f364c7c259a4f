"""Rows from a CSV file or a workbook. Both may have a title above their header, and notes beside the table."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import IO, Any, NamedTuple

from reasonray.config.schema import Source
from reasonray.core.errors import UserError, first_line, suggest
from reasonray.tasks import limits
from reasonray.tasks.columns import COLUMNS, column_name
from reasonray.tasks.limits import PastLimit
from reasonray.tasks.workbook import Workbook

Rows = Iterator[tuple[str, dict[str, Any]]]  # each with its place, such as "line 3"
Records = Iterator[tuple[str, list[str]]]  # the same, before the cells have their columns' names

HEADER_SEARCH = 20  # lines that may stand above a table's header
_MAX_HEADER = 10_000  # characters of a line that are looked at, to see whether it is the header
_DELIMITERS = ",;\t|"
_TOTALS = re.compile(r"(grand |sub)?totals?:?(\t[-\d.,% ]+)+", re.IGNORECASE)  # "Total", then only numbers
# Columns that environments read. They only help to tell a header from a title.
_OTHER_COLUMNS = ("nums", "numbers", "game", "actions", "response", "test_list", "input_output", "options", "choices")


class CsvTable:
    """A table with commas, semicolons, tabs or bars."""

    def __init__(self, source: Source, text: IO[str], question_columns: Collection[str]) -> None:
        csv.field_size_limit(limits.MAX_ROW)
        self._path = source.path
        lines = self._lines(text)
        head = list(itertools.islice(lines, HEADER_SEARCH))
        # The header is the best of every first line, split at every delimiter.
        candidates = [line[:_MAX_HEADER].split(delimiter) for line in head for delimiter in _DELIMITERS]
        best = _find_header(candidates, source, question_columns).place
        self._lines_above = best // len(_DELIMITERS)
        self._delimiter = _DELIMITERS[best % len(_DELIMITERS)]

        table = itertools.chain(head[self._lines_above :], lines)
        self._reader = csv.reader(table, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        _, header = next(self.records(), (0, []))
        self._header = [cell.strip() for cell in header]

    def rows(self) -> Rows:
        width = max((number for number, name in enumerate(self._header, 1) if name), default=0)
        header_place = f"line {self._lines_above + 1}"
        return _named_rows(self._path, header_place, self._header[:width], self._records_within(width))

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The cells of each row that is not read yet, with the number of its first line."""
        line = self._next_line()
        try:
            for cells in self._reader:
                yield line, cells
                line = self._next_line()
        except csv.Error as error:
            raise UserError(f"{self._path}, line {line}: {_explain(error)}") from None

    def _next_line(self) -> int:
        return self._lines_above + self._reader.line_num + 1

    def _records_within(self, width: int) -> Records:
        """The records, cut to the table's width."""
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
        max_length = 2 * limits.MAX_ROW  # a cell's quotes are doubled
        read_line = functools.partial(text.readline, max_length)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) == max_length:
                raise UserError(f"{self._path}, line {number}: {limits.TOO_LONG}")
            yield line


def _explain(error: csv.Error) -> str:
    if "field limit" in str(error):
        return limits.TOO_LONG
    return f"not valid CSV: {error}; close each quote that opens a value, and double any quote inside it"


def workbook_rows(source: Source, content: bytes, question_columns: Collection[str]) -> Rows:
    """The rows of the sheet that `split` names, or else of the one that holds tasks."""
    try:
        book = Workbook(io.BytesIO(content))
        heads = {sheet: book.first_rows(sheet, HEADER_SEARCH) for sheet in book.names}
        headers = {sheet: _find_header(rows, source, question_columns) for sheet, rows in heads.items()}
        sheet = _choose_sheet(source, headers)
        if not heads[sheet]:
            return
        rows_above = headers[sheet].place
        # A note beside the table is no sign of a broken row, as it is in a CSV file, so only named columns are read.
        names = {column: cell for column, cell in enumerate(heads[sheet][rows_above]) if cell}
        if names:
            records = ((f"row {number}", cells) for number, cells in book.rows(sheet, rows_above + 2, names.keys()))
            yield from _named_rows(source.path, f"row {rows_above + 1}", list(names.values()), records)
    except (UserError, PastLimit):
        raise
    except Exception as error:  # of the archive, its XML, or the workbook in that
        raise UserError(f"{source.path}: not readable as an .xlsx workbook: {first_line(error)}") from None


class _Header(NamedTuple):
    place: int  # among the rows that were searched
    names_tasks: bool  # its names show that tasks stand below it


def _choose_sheet(source: Source, headers: dict[str, _Header]) -> str:
    if source.split:
        if source.split not in headers:
            raise UserError(f"{source.path}: no sheet '{source.split}'; {suggest(source.split, headers)}")
        return source.split
    sheets = [sheet for sheet, header in headers.items() if header.names_tasks] or list(headers)[:1]
    if len(sheets) != 1:
        raise UserError(f"{source.path}: tasks stand on the sheets {', '.join(sheets)}; name one in `split` or --split")
    return sheets[0]


class _HeaderSigns(NamedTuple):
    """What speaks for a row being the header, the strongest sign first."""

    two_known_names: bool  # counting further would let a row of such words displace the header above it
    question_column: bool
    several_names: bool  # a lone word may be a title


def _find_header(rows: list[list[str]], source: Source, question_columns: Collection[str]) -> _Header:
    """The first of the rows that look most like a header."""
    mapped = [column_name(column) for column in source.columns.values()]
    known = set(question_columns).union(*COLUMNS.values(), _OTHER_COLUMNS, mapped)

    def signs_of(cells: list[str]) -> _HeaderSigns:
        names = [column_name(cell.strip().strip('"')) for cell in cells]
        names = [name for name in names if name]
        has_question = any(name in question_columns for name in names)
        # Some environments make the question from columns of their own.
        look_like_names = has_question or all(name.isidentifier() for name in names)
        return _HeaderSigns(len(known.intersection(names)) > 1, has_question, len(names) > 1 and look_like_names)

    signs = [signs_of(cells) for cells in rows or [[]]]
    best = max(signs)
    return _Header(signs.index(best), names_tasks=best.two_known_names or best.question_column)


def _named_rows(path: str, header_place: str, header: list[str], records: Records) -> Rows:
    """The records as dictionaries, without blank rows and repeats of the header."""
    for name, count in Counter(header).items():
        if name and count > 1:
            raise UserError(f"{path}, {header_place}: two columns are named '{name}'; rename one")
    last_place = ""
    last_cells: list[str] = []
    for place, cells in records:
        if any(cells) and cells != header:
            last_place = place
            last_cells = cells
            yield place, {name: cell for name, cell in itertools.zip_longest(header, cells, fillvalue="") if name}
    if _TOTALS.fullmatch("\t".join(cell for cell in last_cells if cell)):
        raise UserError(f"{path}, {last_place}: a row of totals is no task; delete it")
