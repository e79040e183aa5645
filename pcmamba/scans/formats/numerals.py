"""Numbers in text formats, as C programs print them on Windows or with a decimal comma."""

import codecs
import re

import numpy as np

from pcmamba.scans.formats.checks import damaged

# Microsoft's C library prints 1.#QNAN0, -1.#IND and 1.#INF, or more lately -nan(ind).
WINDOWS_NANS = (rb"1[.,]#[A-Z]+\d*", rb"nan\(\w*\)")


def plain_numbers(text: bytes) -> bytes:
    """For formats whose numbers stand between spaces, so that a comma can only mark decimals."""
    if b"#" in text or b"(" in text:
        for pattern in WINDOWS_NANS:
            text = re.sub(pattern, b"nan", text)
    return text.removeprefix(codecs.BOM_UTF8).replace(b",", b".")


def parse_numbers(text: bytes) -> np.ndarray:
    """All the numbers in `text`, end to end."""
    try:
        return np.fromstring(text.strip(b"\0\x1a\r\n\t "), sep=" ")
    except ValueError:
        raise damaged("its data holds text that is not a number") from None


def parse_rows(lines: list[bytes], columns: range) -> np.ndarray:
    """Some columns of lines that may have more."""
    if not lines:
        return np.empty((0, len(columns)))
    return np.loadtxt(lines, usecols=columns, ndmin=2, comments=None, encoding="latin-1")


def optional_rows(lines: list[bytes], columns: range) -> np.ndarray | None:
    """For colours and normals, which need not be there and cannot spoil a file."""
    try:
        return parse_rows(lines, columns) if lines else None
    except ValueError:
        return None
