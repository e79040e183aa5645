"""Recognise the results that `classify` wrote, and whether anyone has changed them since."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

# With or without the quotes and the byte-order mark, which a spreadsheet may drop.
RESULT_HEADINGS = re.compile(rb'(\xef\xbb\xbf)?"?file\W+label\W+confidence\W+verdict\W')
SEAL_LENGTH = len("pcm-0123456789abcdef\r\n")


def sealed(table: bytes) -> bytes:
    """A CSV whose last cell is empty, with a digest of all the rest in that cell."""
    if not table.endswith(b'""\r\n'):  # headings alone
        return table
    body = table.removesuffix(b'""\r\n')
    return body + _seal(body)


def sealed_workbook(archive: bytes) -> bytes:
    """With a digest as the ZIP archive's comment, which no program keeps when it saves."""
    body = archive[:-2] + SEAL_LENGTH.to_bytes(2, "little")
    return body + _seal(body)


def is_results_csv(path: Path) -> bool:
    """Whether `path` began as the output of `classify --csv`. It may have been corrected since."""
    return bool(RESULT_HEADINGS.match(first_bytes(path, 100)))


def is_untouched_csv(path: Path) -> bool:
    """Whether `path` is, to the byte, what `classify --csv` wrote: it holds nobody's work."""
    is_workbook = path.suffix.lower() == ".xlsx" and first_bytes(path, 2) == b"PK"
    if not (is_workbook or is_results_csv(path)):
        return False
    table = path.read_bytes()
    return table[-SEAL_LENGTH:] == _seal(table[:-SEAL_LENGTH])


def first_bytes(path: Path, count: int) -> bytes:
    """Nothing for what is no readable file."""
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait for ever
            with path.open("rb") as file:
                return file.read(count)
    return b""


def _seal(body: bytes) -> bytes:
    return f"pcm-{hashlib.sha256(body).hexdigest()[:16]}\r\n".encode()
