"""An .xlsx workbook's cells, as the text that was typed into them."""

import datetime
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import IO, Any

from reasonray.tasks import limits

# A number format that only adds zeros, commas or a percent sign, such as `000`, `#,##0.00` or `0.0%`.
_PLAIN_FORMAT = re.compile(r"(?P<commas>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")


class SheetDate(str):
    """A date cell. Excel makes one of `3/4` or `1-2`, and then shows no year."""

    shows_year = True


class SheetFault(str):
    """A cell that has no value: an error such as `#REF!`, or a formula that was never calculated."""


class Workbook:
    """The visible sheets. A formula gives the value that was saved with it."""

    def __init__(self, file: IO[bytes]) -> None:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > limits.MAX_WHOLE:
            raise limits.PastLimit(limits.TOO_LARGE_WHOLE)
        self._file = file
        self._values = _open(file, formulas=False)
        self.names = list(self._values)

    def first_rows(self, name: str, count: int) -> list[list[str]]:
        rows = _quietly(self._values[name].iter_rows(max_row=count))
        return [[_cell_text(cell) for cell in row] for row in rows]

    def rows(self, name: str, first: int, columns: Collection[int]) -> Iterator[tuple[int, list[str]]]:
        """The numbered rows from `first` on, in these columns alone, so that a stray cell far off costs nothing."""
        area = {"min_row": first, "max_col": max(columns) + 1}
        formula_rows = self._formula_rows(name, first, area)  # read only as far as an empty cell makes it necessary
        formula_number = 0
        formula_row: Any = ()
        previous = None
        for number, row in enumerate(_quietly(self._values[name].iter_rows(**area)), first):
            limits.check_rows(number)
            if row is previous:  # one tuple stands for every row that the file skips
                continue
            previous = row
            cells = [_cell_text(row[column]) for column in columns]
            for place, column in enumerate(columns):
                if _may_be_uncalculated(row[column]):
                    while formula_number < number:
                        formula_number, formula_row = next(formula_rows)
                    if formula_row[column].data_type == "f":
                        cells[place] = SheetFault("a formula without a saved value")
            yield number, cells

    def _formula_rows(self, name: str, first: int, area: dict[str, int]) -> Iterator[tuple[int, Any]]:
        yield from enumerate(_quietly(self._formulas[name].iter_rows(**area)), first)

    @cached_property
    def _formulas(self) -> dict[str, Any]:
        return _open(self._file, formulas=True)


def _open(file: IO[bytes], formulas: bool) -> dict[str, Any]:
    import openpyxl

    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=not formulas)
    sheets = {sheet.title: sheet for sheet in book.worksheets if sheet.sheet_state == "visible"}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs record a wrong size
    return sheets


def _quietly(rows: Iterator[Any]) -> Iterator[Any]:
    """Without openpyxl's warnings about styles and extensions, which are not read."""
    while True:
        with warnings.catch_warnings(action="ignore"):
            batch = list(itertools.islice(rows, 256))
        if not batch:
            return
        yield from batch


def _may_be_uncalculated(cell: Any) -> bool:
    """Whether it stands in the file without a value. So does a cell that is only formatted."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "row")


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return SheetFault(value)
    if isinstance(value, datetime.date):
        date = SheetDate(str(value).removesuffix(" 00:00:00"))
        date.shows_year = "y" in cell.number_format.lower()
        return date
    if isinstance(value, datetime.time) and "s" not in cell.number_format:
        return f"{value.hour}:{value.minute:02}"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number_text(value, cell.number_format)
    return str(value).strip()


def _number_text(value: int | float, number_format: str) -> str:
    """A number as its format shows it, but never rounded."""
    if "?/" in number_format:  # as in `# ?/?`
        fraction = Fraction(value).limit_denominator(9999)
        if abs(fraction - value) < 1e-12:
            return str(fraction)
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel keeps 15 digits
    form = _PLAIN_FORMAT.fullmatch(number_format)
    if form is None:
        return f"{number:f}"

    if form["percent"]:
        number *= 100
    digits = format(number.normalize(), ",f" if form["commas"] else "f")
    whole, _, decimals = digits.partition(".")
    text = whole.zfill(len(form["whole"]))
    decimals = decimals.ljust(len(form["decimals"] or ""), "0")
    if decimals:
        text += f".{decimals}"
    return text + form["percent"]
