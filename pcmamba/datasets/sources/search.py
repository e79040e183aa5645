"""Find a source's files in the folder that the user named, or somewhere below it."""

import os
import re
from collections.abc import Container
from fnmatch import fnmatchcase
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
            entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
        except PermissionError:
            log.warning(f"{folder}: no permission to look inside, so left out.")
            return
        if any(entry.name == "set.json" for entry in entries):  # one of our prepared sets
            return
        for entry in entries:
            path = folder / entry.name
            if entry.name.startswith(CLUTTER):
                continue
            if entry.is_dir():
                visit(path, ancestors | {real})
            else:
                found.append(path)

    if root.is_dir():
        visit(root, frozenset())
    return found


def matching(files: list[Path], pattern: str) -> list[Path]:
    """The files whose name, in lower case, fits `pattern`."""
    return [file for file in files if fnmatchcase(file.name.lower(), pattern)]


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts scan_2 before scan_10."""
    runs = re.split(r"([0-9]+)", name.casefold())
    return [int(run) if place % 2 else run for place, run in enumerate(runs)], name


def inside_wrappers(root: Path, files: list[Path], meaningful: Container[str] = ()) -> Path:
    """Step down through folders that hold one folder and no more, as archives often do."""
    while len(tops := {file.relative_to(root).parts[0] for file in files}) == 1:
        inner = root / tops.pop()
        if inner.name.casefold() in meaningful or not inner.is_dir():
            break
        root = inner
    return root


def listed_names(file: Path) -> list[str]:
    """The names in a benchmark's list file, one to a line."""
    return file.read_text(encoding="utf-8-sig", errors="replace").split()
