"""Results as a CSV file that Excel opens as it should."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pcmamba.inference.result import Result
from pcmamba.scans.own_files import sealed
from pcmamba.storage import atomic_write

# What a spreadsheet would take for a formula, a number, a date or a truth value, even in quotes.
NOT_TAKEN_AS_TEXT = re.compile(r"[\s=+\-@＝＋－＠]|(?=.*\d)[\d\We]+$|(true|false)$", re.IGNORECASE)
SIZES = "length", "width", "depth", "area", "thickness"


def write_csv(path: Path, results: Iterable[Result], classes: Sequence[str]) -> None:
    """The columns of release 0.1 come first. The last cell is a digest of all the others."""
    table = csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_NONNUMERIC)
    table.writerow(
        [
            *("file", "label", "confidence", "verdict"),
            *(f"P({name})" for name in classes),
            *(
                "dropped",
                "error",
                "piece",
                "reason",
                "removed",
                "shares",
                *SIZES,
                "output",
                "check",
            ),
        ]
    )
    for result in results:
        table.writerow(
            [
                _as_path(result.file or ""),
                as_text(result.answer),
                _figure(result.confidence if result.answer else None),
                result.verdict,
                *(_figure((result.probabilities or {}).get(name)) for name in classes),
                result.dropped,
                as_text(result.cause),
                result.piece,
                result.reason,
                ", ".join(result.removed),
                result.surface if result.answer else None,
                *(_size(result[name]) for name in SIZES),
                _as_path(result.output or ""),
                None,
            ]
        )
    with atomic_write(path) as draft:  # the byte-order mark tells Excel that the text is UTF-8
        draft.write_bytes(sealed(text.getvalue().encode("utf-8-sig", "backslashreplace")))


def _as_path(file: str) -> str | None:
    """With `./` before it, a name is text and still leads to its file."""
    return as_text(file, "" if Path(file).anchor else "./")


def as_text(text: str | None, guard: str = "'") -> str | None:
    return guard + text if text and NOT_TAKEN_AS_TEXT.match(text) else text


def _figure(probability: float | None) -> float | None:
    return None if probability is None else round(probability, 4)


def _size(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
