"""Work out a point table's delimiter, decimal mark and coordinate columns from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from pcmamba.errors import PcmError

DELIMITERS = (";", "\t", "|", ",", None)  # None is any white space; the first wins a tie
COMMENT_MARKS = ("#", "//", "%")
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")
NUMBER = re.compile(r"(?i)[-+−]?(?:[.,]?\d(?:[.,'’\xa0\u202f]?\d)*\.?(?:e[-+]?\d+)?|nan|inf)")
UNIT = re.compile(r"\([^()]*\)|\[[^][]*\]")
AFFIX = r"(?:pos|position|coord|coords|coordinate|point|vertex|cartesian|坐标|[mc]?m)?"
# Each set is tried in turn: CloudCompare writes both "Z" and "Coord. Z".
AXIS_NAMES = (
    ("x", "y", "z"),
    tuple(f"{AFFIX}{axis}{AFFIX}{AFFIX}|points{n}" for n, axis in enumerate("xyz")),
    ("x|e|east|easting", "y|n|north|northing", "z|h|height|elev|elevation|alt|altitude|高程"),
)
ADD_HEADER = "Put a header line above the points that names one column each x, y and z."


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    decimal_comma: bool
    columns: list[int]  # of x, y and z
    width: int  # cells in a row
    needed: int  # cells up to the last number; a row may leave out the notes after it
    preamble: int  # lines of title and header


def cells_of(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    line = line if delimiter else " ".join(line.split())
    row = next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))
    return [cell.strip() for cell in row]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(COMMENT_MARKS) and not SPREADSHEET_ERROR.match(line)


def find_layout(lines: list[str]) -> Layout:
    candidates = {delimiter: _number_rows(lines, delimiter) for delimiter in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda each: len(candidates[each]))
    rows = candidates[delimiter]
    if not rows:
        raise PcmError(
            "no line near its start has three numbers. Save it as UTF-8 text with the x, y and z "
            "of one point on each line."
        )
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    table = list(zip(*(row for row in rows.values() if len(row) == width)))
    numbers = {
        index: found
        for index, column in enumerate(table)
        if 2 * len(found := [cell for cell in column if NUMBER.fullmatch(cell)]) > len(column)
    }
    start = next((n for n, line in enumerate(lines) if _is_point(line, delimiter, numbers)), 0)
    header = _find_header(lines[:start], delimiter, width)
    preamble, columns = header or (start, _guess_columns(numbers))
    values = [cell for column in columns for cell in numbers.get(column, [])]
    needed = 1 + max([*numbers, *columns])
    return Layout(delimiter, _decimal_comma(values, delimiter), columns, width, needed, preamble)


def _number_rows(lines: list[str], delimiter: str | None) -> dict[int, list[str]]:
    rows = {
        number: cells_of(line, delimiter)
        for number, line in enumerate(lines)
        if (delimiter or "") in line and not is_comment(line)
    }
    return {n: row for n, row in rows.items() if sum(map(bool, map(NUMBER.fullmatch, row))) >= 3}


def _is_point(line: str, delimiter: str | None, numbers: dict[int, list[str]]) -> bool:
    """True for a faulty point too, which must not pass for a title. A title may hold numbers."""
    if is_comment(line):
        return False
    found = {n for n, cell in enumerate(cells_of(line, delimiter)) if NUMBER.fullmatch(cell)}
    if delimiter:
        return len(found & numbers.keys()) >= max(2, len(numbers) - 2)
    return len(found) >= 2 and min(found) == min(numbers, default=0)


def _find_header(
    lines: list[str], delimiter: str | None, width: int
) -> tuple[int, list[int]] | None:
    """The lines up to the header that names the coordinates, and their columns."""
    for number in range(len(lines), 0, -1):
        line = UNIT.sub("", lines[number - 1]).lstrip("#/% ").lower()
        for split in (delimiter, *DELIMITERS):  # a typed header may have a delimiter of its own
            names = [re.sub(r"[\W_]", "", cell) for cell in cells_of(line, split)]
            if not (columns := _named_columns(names, number, width)):
                continue
            if max(columns) < 3 or len(names) == width:
                return number, columns
            if split != delimiter or width == 3:  # a title that mentions the axes
                break
            if delimiter and len(names) > width > max(columns):  # the last columns are empty
                return number, columns
            raise PcmError(
                f"line {number} names {len(names)} columns, but the points have {width}. "
                "Give each column one name, without spaces."
            )
    return None


def _named_columns(names: list[str], line: int, width: int) -> list[int] | None:
    for patterns in AXIS_NAMES:
        found = [[n for n, name in enumerate(names) if re.fullmatch(p, name)] for p in patterns]
        if all(found):
            if max(map(len, found)) > 1:
                raise PcmError(f"line {line} names a coordinate twice. {ADD_HEADER}")
            return [columns[0] for columns in found]
    if {"lat", "latitude"} & {*names} and {"lon", "long", "longitude"} & {*names}:
        raise PcmError(f"line {line} names latitude and longitude. Export x, y and z as lengths.")
    if len({*"xyz"} & {*names}) == 2 and 2 < len(names) == width:
        raise PcmError(f"line {line} names only two of x, y and z. {ADD_HEADER}")
    return None


def _guess_columns(numbers: dict[int, list[str]]) -> list[int]:
    """Without a header: the first three columns of numbers, after any column of point numbers."""
    columns = list(numbers)
    if len(columns) < 3:
        raise PcmError(f"its lines do not have their numbers in the same columns. {ADD_HEADER}")
    whole = [all(cell.isdecimal() for cell in cells) for cells in numbers.values()]
    first = numbers[columns[0]]
    if len(columns) > 3 and whole[0] and len(set(first)) > 1:
        counting = all(float(a) < float(b) for a, b in pairwise(first))
        if counting and not any(whole[1:4]):
            return columns[1:4]
        # Whole numbers before fractions are more likely colours or intensities than coordinates.
        fractions = any(not any(whole[n : n + 3]) for n in range(1, len(columns) - 2))
        if fractions or (counting and len(first) > 10):
            raise PcmError(f"it is not clear which columns are the coordinates. {ADD_HEADER}")
    return columns[:3]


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
