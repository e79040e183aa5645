"""The files in and below a folder, for `prepare` and `classify` alike."""

import os
import re
from pathlib import Path

from pcmamba.progress import log

CLUTTER = (".", "~$", "__MACOSX")  # hidden files, and what Office and archivers leave


def files_below(root: Path) -> list[Path]:
    """Every file but clutter, in natural order. Links are followed, but not in circles."""
    found: list[Path] = []

    def visit(folder: Path, ancestors: frozenset[Path]) -> None:
        if (real := folder.resolve()) in ancestors:
            return
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: _natural_key(entry.name))
        except PermissionError:
            log.warning(f"{folder}: no permission to look inside, so left out.")
            return
        if any(entry.name == "set.json" for entry in entries):  # one of our prepared sets
            return
        for entry in entries:
            path = folder / entry.name
            if entry.name.startswith(CLUTTER):
                continue
            if is_folder(path):
                visit(path, ancestors | {real})
            else:
                found.append(path)

    if is_folder(root):
        visit(root, frozenset())
    return found


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (`Path.is_dir` raises where access is denied)


def _natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts scan_2 before scan_10."""
    runs = re.split(r"([0-9]+)", name.casefold())
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name
