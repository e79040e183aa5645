"""The files in and below a folder, for `prepare` and `classify` alike."""

import os
import re
from pathlib import Path

from pcmamba.progress import log

CLUTTER = (".", "~$", "__MACOSX")  # hidden files, and what Office and archivers leave
HIDDEN, PREPARED, UNREADABLE = "hidden", "a prepared set", "a folder that cannot be read"


def files_below(root: Path) -> list[Path]:
    """The files of `walk`, with a warning for each folder that cannot be read."""
    files, passed_over = walk(root)
    for path, reason in passed_over.items():
        if reason == UNREADABLE:
            log.warning(f"{path}: no permission to look inside, so left out.")
    return files


def walk(root: Path) -> tuple[list[Path], dict[Path, str]]:
    """Every file in natural order, and why each other entry was passed over.

    Links are followed, but not in circles.
    """
    files: list[Path] = []
    passed_over: dict[Path, str] = {}

    def visit(folder: Path, ancestors: frozenset[Path]) -> None:
        if (real := folder.resolve()) in ancestors:
            return
        try:
            names = sorted((entry.name for entry in os.scandir(folder)), key=_natural_key)
        except OSError:
            passed_over[folder] = UNREADABLE
            return
        if "set.json" in names and "points.npy" in names:
            passed_over[folder] = PREPARED
            return
        for name in names:
            path = folder / name
            if name.startswith(CLUTTER):
                passed_over[path] = HIDDEN
            elif path.is_dir():
                visit(path, ancestors | {real})
            else:
                files.append(path)

    if root.is_dir():
        visit(root, frozenset())
    return files, passed_over


def _natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts scan_2 before scan_10."""
    runs = re.split(r"([0-9]+)", name.casefold())
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name
