"""Where a command's files go."""

from pathlib import Path
from typing import Any

from pcmamba.progress import log
from pcmamba.report.console import as_json
from pcmamba.runs import free_folder
from pcmamba.storage import write_text


def new_folder(stem: str) -> Path:
    folder = free_folder(stem)
    folder.mkdir(parents=True)
    return folder


def write_json(path: Path, document: Any) -> Path:
    write_text(path, as_json(document))
    return path


def announce(written: list[Path]) -> None:
    """Name the files, which share a folder."""
    log.info(f"Wrote {', '.join(path.name for path in written)} in {written[0].parent}.")
