"""Results as a CSV file that Excel opens as it should, or as a workbook."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pcmamba.datasets.sources.cells import as_path, as_text
from pcmamba.inference.labels import path_from
from pcmamba.inference.result import Result
from pcmamba.report.console import plain
from pcmamba.scans.own_files import sealed, sealed_workbook
from pcmamba.storage import atomic_write, is_stream

SIZES = "length", "width", "depth", "area", "thickness"
PATHS = "file", "output"


def write_table(
    path: Path,
    results: Iterable[Result],
    classes: Sequence[str],
    model: str = "",
    theirs: Sequence[str] | None = None,
) -> None:
    """A workbook if `path` ends in .xlsx. `theirs` are the other headings of a catalogue."""
    folder = None if is_stream(path) else Path(os.path.realpath(path)).parent

    def cells(result: Result) -> dict[str, Any]:
        return _cells(result, classes, model, theirs, folder)

    rows = [list(cells(Result(None))), *(list(cells(result).values()) for result in results)]
    data = _workbook(rows) if path.suffix.lower() == ".xlsx" else _csv(rows)
    with atomic_write(path) as draft:
        draft.write_bytes(data)


def _cells(
    result: Result,
    classes: Sequence[str],
    model: str,
    theirs: Sequence[str] | None,
    folder: Path | None,
) -> dict[str, Any]:
    """The columns of release 0.1 come first."""
    cells = {
        "file": _seen_from(folder, result.file),
        "label": result.answer,
        "confidence": _figure(result.confidence if result.answer else None),
        "verdict": result.verdict,
        **{f"P({name})": _figure((result.probabilities or {}).get(name)) for name in classes},
        "dropped": result.dropped,
        "error": result.cause,
        "piece": result.piece,
        "reason": result.reason,
        "removed": ", ".join(result.removed),
        "shares": result.surface if result.answer else None,
        **{name: _size(result[name]) for name in SIZES},
        "output": _seen_from(folder, result.output),
        "model": model,
    }
    if theirs is not None:
        cells["your label"] = result.your_label
        taken = {*cells, "check"}
        for heading, cell in zip(theirs, result.your_cells or [""] * len(theirs)):
            while heading.casefold() in taken:
                heading = f"your {heading}"
            taken.add(heading.casefold())
            cells[heading] = cell
    return cells


def _seen_from(folder: Path | None, file: str | None) -> str | None:
    """A relative path leads from the table to the file."""
    if not (folder and file) or Path(file).anchor or folder == Path.cwd():
        return file
    return path_from(folder, Path(file))


def _csv(rows: list[list[Any]]) -> bytes:
    """The last cell is a digest of all the others."""
    table = csv.writer(text := io.StringIO(newline=""), quoting=csv.QUOTE_NONNUMERIC)
    table.writerow([*map(as_text, rows[0]), "check"])
    for row in rows[1:]:
        table.writerow([*map(_guarded, rows[0], row), None])
    # The byte-order mark tells Excel that the text is UTF-8.
    return sealed(text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _guarded(heading: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return as_path(value) if heading in PATHS else as_text(value)


def _workbook(rows: list[list[Any]]) -> bytes:
    from openpyxl import Workbook
    from openpyxl.styles import Font

    workbook = Workbook()
    sheet = workbook.active
    sheet.title, sheet.freeze_panes = "results", "B2"
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            if isinstance(value, str) and value:
                text = "\n".join(map(plain, value.splitlines()))
                sheet.cell(number, column, text).data_type = "s"  # and never a formula
            elif value != "":
                sheet.cell(number, column, value)
    for cell, values in zip(sheet[1], zip(*rows)):
        cell.font = Font(bold=True)
        widest = max(len(str(value or "")) for value in values)
        sheet.column_dimensions[cell.column_letter].width = min(widest + 4, 50)
    sheet.auto_filter.ref = sheet.dimensions
    workbook.save(data := io.BytesIO())
    return sealed_workbook(data.getvalue())


def _figure(probability: float | None) -> float | None:
    return None if probability is None else round(probability, 4)


def _size(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
