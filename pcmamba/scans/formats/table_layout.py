"""Work out a point table's delimiter, header and decimal mark from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass

from pcmamba.errors import PcmError
from pcmamba.scans.formats.checks import NotAScan
from pcmamba.scans.formats.table_cells import DELIMITERS, NUMBER, cells_of, is_comment
from pcmamba.scans.formats.table_columns import (
    AXES,
    COLOURS,
    Columns,
    Numbers,
    named_appearance,
    named_axes,
    unclear,
    unnamed_appearance,
    unnamed_axes,
)

UNIT = re.compile(r"\([^()]*\)|\[[^][]*\]")
COLMAP_HEADER = re.compile(r"#\s*POINT3D_ID, X, Y, Z, R, G, B")


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    decimal_comma: bool
    columns: Columns
    width: int  # cells in a row
    needed: int  # cells up to the last number; a row may leave out the notes after it
    preamble: int  # lines of title and header
    ragged: bool = False  # whether a row may go on past `width`


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    axes: list[int]


def find_layout(lines: list[str], suffix: str) -> Layout:
    if any(map(COLMAP_HEADER.match, lines)):
        return _colmap_layout(lines)
    candidates = {delimiter: _number_rows(lines, delimiter) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: len(candidates[each]))
    rows = candidates[delimiter]
    if not rows:
        raise NotAScan(
            "no line near its start has three numbers. Save it as UTF-8 text with the x, y and z "
            "of one point on each line."
        )
    width = Counter(map(len, rows)).most_common(1)[0][0]
    numbers = _number_columns([row for row in rows if len(row) == width])
    start = next((n for n, line in enumerate(lines) if _is_point(line, delimiter, numbers)), 0)
    header = _find_header(lines[:start], delimiter, width)
    names_all = header is not None and len(header.names) >= width
    if delimiter == "," and not names_all:
        _check_split_decimals(numbers)
    if header is None:
        _check_unknown_header(lines[:start], delimiter, width, numbers)
    axes = header.axes if header else unnamed_axes(numbers)
    if header and names_all:
        appearance = named_appearance(header.names)
    else:
        appearance = unnamed_appearance(numbers, max(axes), suffix)
    columns = dict(zip(AXES, axes))
    columns |= {name: at for name, at in appearance.items() if at in numbers and at not in axes}
    coordinates = [cell for axis in axes for cell in numbers.get(axis, [])]
    return Layout(
        delimiter,
        _decimal_comma(coordinates, delimiter),
        columns,
        width,
        needed=1 + max([*numbers, *axes]),
        preamble=header.line if header else start,
    )


def _colmap_layout(lines: list[str]) -> Layout:
    """COLMAP's points3D.txt: a number, x, y, z, a colour, and then the photographs that show it."""
    columns = {name: column for column, name in enumerate((*AXES, *COLOURS), 1)}
    comments = next((n for n, line in enumerate(lines) if not is_comment(line)), 0)
    return Layout(None, False, columns, width=7, needed=7, preamble=comments, ragged=True)


def _number_rows(lines: list[str], delimiter: str | None) -> list[list[str]]:
    """The rows that hold at least three numbers."""
    rows = [
        cells_of(line, delimiter)
        for line in lines
        if (delimiter or "") in line and not is_comment(line)
    ]
    return [row for row in rows if len(list(filter(NUMBER.fullmatch, row))) >= 3]


def _number_columns(rows: list[list[str]]) -> Numbers:
    """The columns in which most cells are numbers."""
    numbers = {}
    for column, cells in enumerate(zip(*rows)):
        found = list(filter(NUMBER.fullmatch, cells))
        if 2 * len(found) > len(cells):
            numbers[column] = found
    return numbers


def _is_point(line: str, delimiter: str | None, numbers: Numbers) -> bool:
    """True for a faulty point too, which must not pass for a title. A title may hold numbers."""
    if is_comment(line):
        return False
    found = {n for n, cell in enumerate(cells_of(line, delimiter)) if NUMBER.fullmatch(cell)}
    if delimiter:
        return len(found & numbers.keys()) >= max(2, len(numbers) - 2)
    return len(found) >= 2 and min(found) == min(numbers, default=0)


def _find_header(lines: list[str], delimiter: str | None, width: int) -> Header | None:
    """The last of `lines` that names the coordinates."""
    for number in range(len(lines), 0, -1):
        line = UNIT.sub("", lines[number - 1]).lstrip("#/% ").lower()
        for split in (delimiter, *DELIMITERS):  # a typed header may have a delimiter of its own
            names = [re.sub(r"[\W_]", "", cell) for cell in cells_of(line, split)]
            if not (axes := named_axes(names, number, width)):
                continue
            if max(axes) < 3 or len(names) == width:
                return Header(number, names, axes)
            if split != delimiter or width == 3:  # a title that mentions the axes
                break
            if delimiter and len(names) > width > max(axes):  # the last columns are empty
                return Header(number, names, axes)
            raise PcmError(
                f"line {number} names {len(names)} columns, but the points have {width}. "
                "Give each column one name, without spaces."
            )
    return None


def _check_unknown_header(
    lines: list[str], delimiter: str | None, width: int, numbers: Numbers
) -> None:
    """Names that we do not know may say that the coordinates are not the first three numbers."""
    if len(numbers) <= 3:
        return
    for line in lines:
        cells = cells_of(UNIT.sub("", line), delimiter)
        if len(cells) != width or is_comment(line):
            continue
        names = [cells[column] for column in numbers]
        if all(names) and not any(map(NUMBER.fullmatch, names)):
            found = ", ".join(name[:20] for name in names[:8])
            raise PcmError(f"{unclear()} It has: {found}.")


def _check_split_decimals(numbers: Numbers) -> None:
    """With a comma for both the delimiter and the decimal mark, -1,25 looks like two columns."""
    wholes = [cell for column in (0, 2, 4) for cell in numbers.get(column, ["none"])]
    fractions = [cell for column in (1, 3, 5) for cell in numbers.get(column, ["none"])]
    if all(cell.lstrip("-").isdecimal() for cell in wholes) and all(map(str.isdecimal, fractions)):
        raise PcmError(
            "it is not clear whether its commas separate columns or mark decimals. Save it with "
            "decimal points or, if the numbers are whole, put a name for every column above them."
        )


def _decimal_comma(values: list[str], delimiter: str | None) -> bool:
    commas = [value for value in values if value.rfind(",") > value.rfind(".")]
    if not commas or any(value.rfind(".") > value.rfind(",") >= 0 for value in values):
        return False
    # 1,234 beside 987 or 9.87 may be over a thousand. Where all are alike, only the unit changes.
    grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", value) for value in commas)
    if grouped and len(commas) < len(values) and delimiter != ";":
        raise PcmError(
            f"the comma in {commas[0]!r} may mark decimals or thousands. Save the numbers with a "
            "decimal point and no thousands separator."
        )
    return True
