"""The cells in a line of a point table, and what counts as a number."""

import csv
import re

from pcmamba.scans.formats.numerals import WINDOWS_NANS

DELIMITERS = (";", "\t", "|", ",", None)  # None is any white space; the first wins a tie
COMMENT_MARKS = ("#", "//", "%")
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|[A-Z/0]+[!?])")
WINDOWS_NAN = re.compile(f"[-+]?(?:{b'|'.join(WINDOWS_NANS).decode()})")
DIGITS = r"[.,]?\d(?:[.,'’\xa0\u202f]?\d)*\.?"  # with any decimal mark and thousands separators
NUMBER = re.compile(rf"(?i)[-+−]?(?:{DIGITS}(?:e[-+]?\d+)?|nan|inf)|{WINDOWS_NAN.pattern}")


def cells_of(line: str, delimiter: str | None) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    line = line if delimiter else " ".join(line.split())
    row = next(csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True))
    return [cell.strip() for cell in row]


def is_comment(line: str) -> bool:
    return line.lstrip().startswith(COMMENT_MARKS) and not SPREADSHEET_ERROR.match(line)
