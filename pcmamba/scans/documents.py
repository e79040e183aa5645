"""Tell catalogues and notes from point tables, which end in .csv and .txt too."""

import re
from pathlib import Path

from pcmamba.scans.own_files import first_bytes
from pcmamba.scans.read import SCAN_SUFFIXES

LOOKED_AT = 32_768  # bytes
NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d*)?(?:e[-+]?\d+)?(?!\w)|(?<![\w.])\.\d+|\bnan\b")
WORD = re.compile(r"[^\W\d_]|\ufffd")  # a letter, also of another encoding
COORDINATE = re.compile(r"(?<![a-z])(x|easting|east|lon|longitude)(?![a-z])")
SCAN_NAME = re.compile(rf"\w({'|'.join(map(re.escape, SCAN_SUFFIXES))})\b")


def is_document(path: Path) -> bool:
    """Whether `path` is a text that holds no points. An empty or damaged table is none."""
    if path.suffix.lower() not in (".csv", ".txt"):
        return False
    # Without its mark and its zero bytes, the digits of UTF-16 read as any others.
    start = first_bytes(path, LOOKED_AT).lstrip(b"\xff\xfe").replace(b"\0", b"")
    text = start.decode(errors="replace")
    lines = [line for line in text.lower().splitlines() if re.search(r"[\w\ufffd]", line)]
    if not lines:
        return False
    rows = lines[len(lines) // 2 :]  # past any heading

    def mostly(flags: list[bool]) -> bool:
        return sum(flags) > len(flags) / 2

    if not mostly([len(NUMBER.findall(row)) >= 3 for row in rows]):
        return True
    if mostly([bool(SCAN_NAME.search(row)) for row in rows]):
        return True
    # Surveyors' points have names too, but their headings name the coordinates.
    headings = " ".join(line for line in lines if not NUMBER.search(line))
    has_words = mostly([bool(WORD.search(NUMBER.sub("", row))) for row in rows])
    return has_words and bool(headings) and not COORDINATE.search(headings)
