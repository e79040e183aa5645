"""Point tables (XYZ, PTS, ASC, TXT, CSV) as scanners, spreadsheets and people write them."""

import re

import numpy as np

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import check_size, damaged, incomplete
from pcmamba.scans.formats.source import Source
from pcmamba.scans.formats.table_layout import (
    COMMENT_MARKS,
    NUMBER,
    Layout,
    cells_of,
    find_layout,
    is_comment,
)
from pcmamba.scans.scan import Scan

LAYOUT_LINES = 100
CHARACTERS_AT_ONCE = 1_000_000
MAX_LINE = 10_000
MISSING = {"", "-", "na", "n/a", "#n/a", "null", "none"}
TOTALS = re.compile(r'(?i)[\s",;|]*(?:(?:grand |sub)?totals?|sum|mean|average|合计|总计)\b')
COUNT_LINE = re.compile(r'[\s",;|]*(\d{1,30})[\s",;|]*')


def read_table(source: Source) -> Scan:
    blocks = []
    with source.path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.readlines(CHARACTERS_AT_ONCE)
        if max(map(len, lines), default=0) > MAX_LINE:
            raise PcmError("its lines are too long for a point table. Write one point on each.")
        layout = find_layout(lines[:LAYOUT_LINES])
        # The count is the last number alone above the points. PTS has more, one for each scan.
        counts = filter(None, map(COUNT_LINE.fullmatch, lines[: layout.preamble][::-1]))
        declared = next((int(count[1]) for count in counts), 0)
        done, lines = layout.preamble, lines[layout.preamble :]
        while lines:
            points, counted = _read_block(lines, layout, done + 1)
            blocks.append(points)
            declared, done = declared + counted, done + len(lines)
            check_size(max(declared, sum(map(len, blocks))))
            lines = file.readlines(CHARACTERS_AT_ONCE)
    vertices = np.concatenate(blocks)
    if len(vertices) < declared:
        raise incomplete(f"the {declared:,} points that its count line declares")
    if len(vertices) > declared > 0:
        raise damaged(f"it has {len(vertices):,} points, but its count line says {declared:,}")
    return Scan(vertices)


def _read_block(lines: list[str], layout: Layout, first_number: int) -> tuple[np.ndarray, int]:
    """The points, and the sum of any count lines. A tidy block takes one call to numpy."""
    try:
        return _read_tidy(lines, layout), 0
    except ValueError:
        pass
    points, declared = [], 0
    for number, line in enumerate(lines, first_number):
        if count := COUNT_LINE.fullmatch(line):
            declared += int(count[1])
        elif point := _read_line(line, layout, number):
            points.append(point)
    return np.array(points).reshape(-1, 3), declared


def _read_tidy(lines: list[str], layout: Layout) -> np.ndarray:
    text = "".join(lines)
    if text.isspace() or any(mark in text for mark in (*COMMENT_MARKS, '"')):
        raise ValueError("comments and quotes are read line by line")
    if layout.decimal_comma and layout.delimiter != ",":
        lines = text.replace(",", ".").split("\n")
    # A field for every column makes numpy refuse a row with a cell missing.
    row = [(str(n), "f8" if n in layout.columns else "U1") for n in range(layout.width)]
    table = np.loadtxt(lines, row, comments=None, delimiter=layout.delimiter, ndmin=1)
    if any(map(TOTALS.match, lines[-10:])):
        raise ValueError("a spreadsheet's totals are no point")
    return np.stack([table[str(column)] for column in layout.columns], axis=1)


def _read_line(line: str, layout: Layout, number: int) -> list[float] | None:
    """None for a blank row, a comment, totals, or words alone, such as a repeated header."""
    if is_comment(line) or TOTALS.match(line):
        return None
    cells = cells_of(re.split(r"\s#\s", line)[0], layout.delimiter)
    values = [cells[column] for column in layout.columns if column < len(cells)]
    if not any(map(NUMBER.fullmatch, values)) and not re.match(r'[\s"]*[-+.]?\d', line):
        return None
    if len(cells) < layout.needed or any(cells[layout.width :]):
        raise PcmError(
            f"line {number} has {len(cells)} columns, and the others have {layout.width}. "
            "Mend that line, or export the file again."
        )
    return [_coordinate(value, layout.decimal_comma, number) for value in values]


def _coordinate(cell: str, decimal_comma: bool, line: int) -> float:
    if cell.lower() in MISSING:
        return np.nan
    mark, group = (",", r"\.") if decimal_comma else (r"\.", ",")
    text = re.sub(rf"(?<=\d)[{group}'’\xa0\u202f ](?=\d{{3}}(?:\D\d{{3}})*{mark})", "", cell)
    try:
        return float((text.replace(",", ".") if decimal_comma else text).replace("−", "-"))
    except ValueError:
        raise PcmError(
            f"line {line} has {cell[:40]!r} in place of a coordinate. Mend or remove that line."
        ) from None
