"""Where a command's files go."""

import csv
import io
from pathlib import Path
from typing import Any

from pcmamba.datasets.sources.cells import as_text
from pcmamba.progress import log
from pcmamba.report.console import as_json, plain
from pcmamba.runs import free_folder
from pcmamba.storage import write_text


def new_folder(stem: str) -> Path:
    folder = free_folder(stem)
    folder.mkdir(parents=True)
    return folder


def write_json(path: Path, document: Any) -> Path:
    write_text(path, as_json(document))
    return path


def as_csv(rows: list[dict[str, Any]]) -> str:
    """Text stays text in a spreadsheet."""
    table = csv.DictWriter(text := io.StringIO(), [*{key: 0 for row in rows for key in row}])
    table.writeheader()
    table.writerows(
        {key: as_text(plain(cell)) if isinstance(cell, str) else cell for key, cell in row.items()}
        for row in rows
    )
    return text.getvalue()


def announce(written: list[Path]) -> None:
    """Name the files, which share a folder."""
    log.info(f"Wrote {', '.join(path.name for path in written)} in {written[0].parent}.")
