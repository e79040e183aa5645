"""The cells of a CSV file or an Excel workbook, as text."""

import csv
import io
import re
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pcmamba.errors import PcmError

WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOKS, *OTHER_WORKBOOKS)
DELIMITERS = ",;\t|"
MOST_CELLS = 5_000_000
MOST_SHEET_BYTES = 200 * 10**6  # unpacked
END = "end"
SAVE_AS = 'In Excel, save it as .xlsx or as "CSV UTF-8"'


@dataclass(frozen=True)
class Table:
    rows: list[list[str]]
    sheet: str = ""
    open_quote: bool = False  # in the row after the last, which swallowed all the rest
    delimiter: str = ","


def read_tables(path: Path, encoding: str) -> list[Table]:
    """A workbook's visible sheets, or a text file as each of the delimiters would divide it."""
    if path.suffix.lower() in OTHER_WORKBOOKS:
        raise PcmError(f"{path}: this kind of workbook cannot be read. {SAVE_AS}.")
    if path.suffix.lower() in WORKBOOKS:
        return _sheets(path)
    try:
        text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise PcmError(
            f"{path}: not {encoding} text. {SAVE_AS}, or name its encoding: --encoding gbk "
            "(Chinese Windows), cp1252 (Western Windows) or utf-16."
        ) from None
    tables = []
    for delimiter in DELIMITERS:
        stream = io.StringIO(f"{text}\n{END}", newline="")
        try:
            *rows, last = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
        except csv.Error:
            continue
        tables.append(Table(rows, open_quote=last != [END], delimiter=delimiter))
    return tables


def _sheets(path: Path) -> list[Table]:
    from openpyxl import load_workbook

    too_large = PcmError(f'{path}: too large for a catalogue. Save its sheet as "CSV UTF-8".')
    try:
        with zipfile.ZipFile(path) as packed:
            parts = [part for part in packed.infolist() if part.filename.endswith(".xml")]
        if sum(part.file_size for part in parts) > MOST_SHEET_BYTES:
            raise too_large
        # openpyxl warns of styles and extensions that it drops.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            workbook = load_workbook(file, data_only=True)
    except PcmError:
        raise
    except Exception as error:  # it fails on a damaged file in every possible way
        raise PcmError(
            f"{path}: damaged, locked with a password or not a workbook ({error}). {SAVE_AS}."
        ) from None
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if sum(sheet.max_row * sheet.max_column for sheet in sheets) > MOST_CELLS:
        raise too_large
    return [Table(_rows(sheet), sheet.title) for sheet in sheets]


def _rows(sheet: Any) -> list[list[str]]:
    """A cell that is merged downwards counts in each of its rows."""
    rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    for merged in sheet.merged_cells.ranges:
        first, *others = rows[merged.min_row - 1 : merged.max_row]
        for row in others:
            row[merged.min_col - 1] = first[merged.min_col - 1]
    return rows


def _shown(cell: Any) -> str:
    """A whole number is written as Excel shows it, so that 007 stays 007."""
    value = cell.value
    if type(value) in (int, float) and value % 1 == 0:
        padded = re.fullmatch("0+", cell.number_format)
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return "" if value is None else str(value)
