"""Users' text in a CSV file, kept from becoming a formula, a number or a date."""

import re
from pathlib import Path

# What a spreadsheet would take for a formula, a number, a date or a truth value, even in quotes.
NOT_TAKEN_AS_TEXT = re.compile(r"[\s=+\-@＝＋－＠]|(?=.*\d)[\d\We]+$|(true|false)$", re.IGNORECASE)


def as_text(text: str | None, guard: str = "'") -> str | None:
    return guard + text if text and NOT_TAKEN_AS_TEXT.match(text) else text


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and NOT_TAKEN_AS_TEXT.match(cell[1:]) else cell


def as_path(file: str) -> str | None:
    """With `./` before it, a name is text and still leads to its file."""
    return as_text(file, "" if Path(file).anchor else "./")
