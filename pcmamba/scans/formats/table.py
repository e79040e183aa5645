"""Point tables (XYZ, PTS, ASC, TXT, CSV) as scanners, spreadsheets and people write them."""

import os
import re
from pathlib import Path

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.arrays import from_columns
from pcmamba.scans.formats.checks import NotAScan, check_size, damaged, ends_in_zeros, incomplete
from pcmamba.scans.formats.source import Source
from pcmamba.scans.formats.table_cells import (
    COMMENT_MARKS,
    NUMBER,
    WINDOWS_NAN,
    cells_of,
    is_comment,
)
from pcmamba.scans.formats.table_columns import AXES
from pcmamba.scans.formats.table_layout import Layout, find_layout
from pcmamba.scans.scan import Scan

LAYOUT_LINES = 100
CHARACTERS_AT_ONCE = 1_000_000
MAX_LINE = 10_000
MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
TOTALS = re.compile(r'(?i)[\s",;|]*(?:(?:grand |sub)?totals?|sum|mean|average|合计|总计)\b')
COUNT_LINE = re.compile(r'[\s",;|]*(\d{1,30})[\s",;|]*')
COLMAP_COUNT = re.compile(r"# Number of points: (\d{1,30})")


def read_table(source: Source) -> Scan:
    blocks = []
    with source.path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines(CHARACTERS_AT_ONCE)
        if max(map(len, lines), default=0) > MAX_LINE:
            _check_end(source.path)
            raise NotAScan("its lines are too long for a point table. Write one point on each.")
        layout = find_layout(lines[:LAYOUT_LINES], source.path.suffix.lower())
        _check_end(source.path)
        declared = _declared(lines[: layout.preamble])
        done, lines = layout.preamble, lines[layout.preamble :]
        while lines:
            rows, counted = _read_block(lines, layout, done + 1)
            blocks.append(rows)
            declared += counted  # PTS has a count line for each scan
            done += len(lines)
            check_size(max(declared, sum(map(len, blocks))))
            lines = file.readlines(CHARACTERS_AT_ONCE)
    found = sum(map(len, blocks))
    if found < declared:
        raise incomplete(f"the {declared:,} points that its count line declares")
    if found > declared > 0:
        raise damaged(f"it has {found:,} points, but its count line says {declared:,}")
    table = np.concatenate(blocks)
    return from_columns({name: table[name] for name in layout.columns})


def _check_end(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 16, 0))
        if file.read() == bytes(16):
            raise ends_in_zeros()


def _declared(preamble: list[str]) -> int:
    """The last number that stands alone above the points, or 0."""
    for line in reversed(preamble):
        if count := COUNT_LINE.fullmatch(line) or COLMAP_COUNT.match(line):
            return int(count[1])
    return 0


def _read_block(lines: list[str], layout: Layout, first_number: int) -> tuple[np.ndarray, int]:
    """The rows, and the sum of any count lines. A tidy block takes one call to numpy."""
    fields = [(name, "f8" if name in AXES else "f4") for name in layout.columns]
    try:
        return _read_tidy(lines, layout)[list(layout.columns)].astype(fields), 0
    except ValueError:
        pass
    rows, declared = [], 0
    for number, line in enumerate(lines, first_number):
        if count := COUNT_LINE.fullmatch(line):
            declared += int(count[1])
        elif row := _read_line(line, layout, number):
            rows.append(row)
    return np.array(rows, fields), declared


def _read_tidy(lines: list[str], layout: Layout) -> np.ndarray:
    text = "".join(lines)
    if text.isspace() or any(mark in text for mark in (*COMMENT_MARKS, '"')):
        raise ValueError("comments and quotes are read line by line")
    if any(map(TOTALS.match, lines[-10:])):
        raise ValueError("a spreadsheet's totals are no point")
    if layout.decimal_comma and layout.delimiter != ",":
        lines = text.replace(",", ".").split("\n")
    # A field for every column makes numpy refuse a row with a cell missing.
    fields = [(f"unused {column}", "U1") for column in range(layout.width)]
    for name, column in layout.columns.items():
        if column >= layout.width:
            raise ValueError("a coordinate's column is empty")
        fields[column] = (name, "f8")
    used = range(layout.width) if layout.ragged else None
    return np.loadtxt(
        lines, fields, comments=None, delimiter=layout.delimiter, usecols=used, ndmin=1
    )


def _read_line(line: str, layout: Layout, number: int) -> tuple[float, ...] | None:
    """None for a blank row, a comment, totals, or words alone, such as a repeated header."""
    if is_comment(line) or TOTALS.match(line):
        return None
    cells = cells_of(re.split(r"\s#\s", line)[0], layout.delimiter)
    values = {name: cells[at] for name, at in layout.columns.items() if at < len(cells)}
    has_coordinate = any(NUMBER.fullmatch(values.get(axis, "")) for axis in AXES)
    if not has_coordinate and not re.match(r'[\s"]*[-+.]?\d', line):
        return None
    too_many = any(cells[layout.width :]) and not layout.ragged
    if len(cells) < layout.needed or too_many:
        raise PcmError(
            f"line {number} has {len(cells)} columns, and the others have {layout.width}. "
            "Mend that line, or export the file again."
        )
    row = []
    for name, cell in values.items():
        value = _number(cell, layout.decimal_comma)
        if value is None and name in AXES:
            raise PcmError(
                f"line {number} has {cell[:40]!r} in place of a coordinate. "
                "Mend or remove that line."
            )
        row.append(np.nan if value is None else value)
    return tuple(row)


def _number(cell: str, decimal_comma: bool) -> float | None:
    if cell.lower() in MISSING or WINDOWS_NAN.fullmatch(cell):
        return np.nan
    mark, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    thousands_separator = rf"(?<=\d)[{group}'’\xa0\u202f ](?=\d{{3}}(?:\D\d{{3}})*{mark})"
    text = re.sub(thousands_separator, "", cell).replace("−", "-")
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        return None
