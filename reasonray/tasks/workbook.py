"""The cells of an Excel workbook as text, the way they were typed."""

import datetime
import io
import re
import warnings
from decimal import Decimal
from fractions import Fraction
from typing import Any


class SheetDate(str):
    """A date cell. Excel makes one of `3/4` or `1-2`, and then shows no year."""

    shows_year = True


def read_sheets(content: bytes) -> dict[str, list[list[str]]]:
    """The rows of each visible sheet. A formula gives the value that was saved with it."""
    import openpyxl

    sheets = {}
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not read
        for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()  # some programs record a wrong size
                sheets[sheet.title] = [[_typed(cell.value, cell.number_format) for cell in row] for row in sheet.rows]
    return sheets


def _typed(value: Any, form: str) -> str:
    if isinstance(value, datetime.date):
        date = SheetDate(str(value).removesuffix(" 00:00:00"))
        date.shows_year = "y" in form.lower()
        return date
    if isinstance(value, datetime.time) and "s" not in form:
        return f"{value.hour}:{value.minute:02}"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).strip()
    if "?/" in form and abs((fraction := Fraction(value).limit_denominator(9999)) - value) < 1e-12:
        return str(fraction)
    # Excel keeps 15 digits. A format adds zeros, commas or a percent sign here, and never rounds.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    if not (parts := re.fullmatch(r"(#,##)?(0+)(?:\.(0+))?(%?)", form)):
        return f"{number:f}"
    whole, _, decimals = f"{(number * 100 if parts[4] else number).normalize():{',' if parts[1] else ''}f}".partition(
        "."
    )
    decimals = decimals.ljust(len(parts[3] or ""), "0")
    return whole.zfill(len(parts[2])) + (decimals and f".{decimals}") + parts[4]
