"""Results as a CSV file that Excel opens as it should."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pcmamba.inference.result import Result
from pcmamba.storage import atomic_write

# What a spreadsheet would take for a formula, a number, a date or a truth value, even in quotes.
NOT_TAKEN_AS_TEXT = re.compile(r"[\s=+\-@＝＋－＠]|(?=.*\d)[\d\We]+$|(true|false)$", re.IGNORECASE)


def write_csv(path: Path, results: Iterable[Result], classes: Sequence[str]) -> None:
    """The byte-order mark tells Excel that the text is UTF-8."""
    with (
        atomic_write(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        chances = [f"P({name})" for name in classes]
        table.writerow(["file", "label", "confidence", "verdict", *chances, "dropped", "error"])
        for result in results:
            table.writerow(
                [
                    _as_path(result.file or ""),
                    as_text(result.label),
                    _figure(result.confidence),
                    result.verdict,
                    *(_figure((result.probabilities or {}).get(name)) for name in classes),
                    result.dropped,
                    as_text(result.cause),
                ]
            )


def _as_path(file: str) -> str | None:
    """With `./` before it, a name is text and still leads to its file."""
    return as_text(file, "" if Path(file).anchor else "./")


def as_text(text: str | None, guard: str = "'") -> str | None:
    return guard + text if text and NOT_TAKEN_AS_TEXT.match(text) else text


def _figure(probability: float | None) -> float | None:
    return None if probability is None else round(probability, 4)
